"""`report.html`: one file with no script, which asks the network for nothing."""

import re
from io import StringIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from pet.study import wording
from pet.study.comparison import Comparison
from pet.study.renderers import tables
from pet.study.renderers.diagnosis import diagnoses
from pet.study.renderers.drawing import styled, styles_of
from pet.study.renderers.plots import Plots


def render(comparison: Comparison, plots: Plots, texts: bool = True) -> str:
    """Without `texts`, the page quotes no row of the data."""
    environment = Environment(
        loader=PackageLoader("pet.study.renderers", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        comparison=comparison,
        styles=styles_of(comparison),
        tables=tables,
        wording=wording,
        plots=plots,
        diagnoses=diagnoses,
        texts=texts,
        svg=_svg,
    )


def _svg(figure: Figure) -> Markup:
    """matplotlib has escaped the text. What goes is what only a file of its own needs."""
    output = StringIO()
    with styled():
        figure.savefig(output, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    source = output.getvalue().partition("<svg")[2]
    opening, _, body = source.partition(">")
    view = re.findall(r'viewBox="[^"]*"', opening)[0]
    body = re.sub(r'(?<=<g) id="[^"]*"', "", body)
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body)
    return Markup(f'<svg {view} role="img">') + Markup(re.sub(r"\s*\n\s*", " ", body))
