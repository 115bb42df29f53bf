"""Figures outside the page: as files under `figures/` for a paper, and as pictures for wandb."""

import re
from collections import Counter
from io import BytesIO
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from pet.study.renderers.drawing import Plot, look, styled
from pet.study.renderers.plots import Plots

# Without a date, the same runs give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_LONGEST_STEM = 60


def files_of(plots: Plots) -> dict[str, bytes]:
    """Return each figure's bytes by its file name, such as `rte-with-roberta-base-curves.pdf`."""
    files: dict[str, bytes] = {}
    uses = Counter[str]()
    for title, own in plots.items():
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:_LONGEST_STEM].strip("-")
        uses[stem] += 1
        stem += f"-{uses[stem]}" if uses[stem] > 1 else ""
        for plot in own:
            files |= {f"{stem}-{plot.name}.{suffix}": saved(plot, suffix) for suffix in ("pdf", "svg")}
    return files


def saved(plot: Plot, suffix: str) -> bytes:
    """Save a figure with its legend beneath. The page has no use for this, as it sets its own legends."""
    figure, output = plot.figure, BytesIO()
    with styled():
        boxes = [figure.bbox_inches]
        if plot.legend:
            marks = [Line2D([], [], **look(style, linestyle="")) for style in plot.legend.values()]
            columns = max(1, 52 // (max(map(len, plot.legend)) + 8))
            beneath: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
            legend = figure.legend(marks, [*plot.legend], ncols=columns, frameon=False, **beneath)
            boxes.append(legend.get_window_extent().transformed(figure.dpi_scale_trans.inverted()))
        box = Bbox.union(boxes)
        figure.savefig(output, format=suffix, dpi=150, bbox_inches=box, metadata=_METADATA[suffix])
    figure.legends.clear()
    return output.getvalue()
