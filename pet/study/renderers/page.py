"""`report.html`: one file with no script, which asks the network for nothing."""

import re
from io import StringIO

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from matplotlib.figure import Figure

from pet.study import wording
from pet.study.comparison import Comparison
from pet.study.renderers import tables
from pet.study.renderers.diagnosis import diagnoses
from pet.study.renderers.drawing import styled, styles_of
from pet.study.renderers.plots import Plots


def render(comparison: Comparison, plots: Plots, texts: bool = True) -> str:
    """Render the page. Without `texts`, it quotes no row of the data."""
    template = _template("page.html")
    return template.render(comparison=comparison, styles=styles_of(comparison), plots=plots, texts=texts)


def render_for_a_notebook(comparison: Comparison) -> str:
    """Render the verdicts and the scores, with no style sheet that could reach the rest of a notebook."""
    shown = [*map(tables.scores, comparison.contests), *filter(None, [tables.failures(comparison)])]
    sides = {"l": "left", "r": "right"}
    return _template("notebook.html").render(comparison=comparison, shown=shown, sides=sides)


def _template(name: str) -> Template:
    loader = PackageLoader("pet.study.renderers", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(tables=tables, wording=wording, diagnoses=diagnoses, svg=_svg)
    return environment.get_template(name)


def _svg(figure: Figure) -> Markup:
    """Return a figure as inline SVG, less what only a separate file needs. matplotlib escapes the text."""
    output = StringIO()
    with styled():
        figure.savefig(output, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    source = output.getvalue().partition("<svg")[2]
    opening, _, body = source.partition(">")
    view = re.findall(r'viewBox="[^"]*"', opening)[0]
    body = re.sub(r'(?<=<g) id="[^"]*"', "", body)
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body)
    return Markup(f'<svg {view} role="img">') + Markup(re.sub(r"\s*\n\s*", " ", body))
