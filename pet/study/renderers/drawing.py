"""How every figure looks. It is narrow enough for a phone or for one column of a paper."""

import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from pet.study.comparison import Comparison

# These are Okabe and Ito's colours for colour-blind readers, without their yellow, which is faint on white.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
GREY = "#8a919c"
_WIDTH, _HEIGHT = 4.6, 3.0  # These are in inches.
_LONGEST_LABEL, _LONGEST_LINE = 39, 19
_SETTINGS: Any = {
    **{"font.size": 9.5, "font.family": "sans-serif", "text.parse_math": False, "svg.fonttype": "none"},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": GREY, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "#e8eaee", "xtick.color": GREY, "ytick.color": GREY},
    **{"xtick.labelcolor": "#333", "ytick.labelcolor": "#333", "axes.formatter.useoffset": False},
    **{"svg.hashsalt": "pet", "axes.xmargin": 0.08, "axes.ymargin": 0.1},
    "pdf.fonttype": 42,  # Publishers refuse matplotlib's usual Type 3 fonts.
}


class Style(NamedTuple):
    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        return _MARKERS[self.marker]


Styles = Mapping[str, Style]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure
    legend: Styles


def styles_of(comparison: Comparison) -> Styles:
    """Give each row a style, so that it looks the same in every figure."""
    labels = sorted({entry.label for table in comparison.contests for entry in table.entries})
    markers = list(_MARKERS)
    return {
        label: Style(_COLOURS[number % len(_COLOURS)], markers[number % len(markers)])
        for number, label in enumerate(labels)
    }


def new_axes(x: str, y: str, left: float = 0.62, height: float = _HEIGHT) -> tuple[Figure, Axes]:
    """Make axes with fixed margins in inches. A layout engine would take most of a large report's time."""
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((left / _WIDTH, 0.5 / height, 1 - (left + 0.15) / _WIDTH, 1 - 0.58 / height))
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    return figure, axes


def log_x(axes: Axes, values: Sequence[float], name: Callable[[float, Any], str]) -> None:
    low, high = min(values), max(values)
    axes.set_xscale("log")
    room = 1.6 if high > 2 * low else 2.3  # This leaves room for at least two ticks.
    axes.set_xlim(low / room, high * room)
    ticks = (1, 2, 5) if high < 15 * low else (1, 3) if high < 150 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=ticks, numticks=10))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(name))


def look(style: Style, **more: Any) -> dict[str, Any]:
    return {"color": style.colour, "marker": style.marker, "markeredgecolor": "white", "markersize": 7} | more


def _inches(text: str) -> float:
    """Return the width in matplotlib's own font, which is wider than the usual ones of browsers."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0] / 72


def axes_with_rows(x: str, labels: Sequence[str], least_height: float = _HEIGHT) -> tuple[Figure, Axes]:
    """Make axes with a row for each label. The first label is at the top, at 0."""
    names = [t if len(t) <= _LONGEST_LABEL else f"{t[:12]}…{t[13 - _LONGEST_LABEL :]}" for t in labels]
    lines = [textwrap.wrap(name, _LONGEST_LINE, break_long_words=False) for name in names]
    left = 0.25 + max(_inches(line) for own in lines for line in own)
    figure, axes = new_axes(x, "", left, max(least_height, 0.7 + 0.32 * len(names)))
    axes.set_yticks(range(len(names)), [*map("\n".join, lines)], linespacing=1)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    return figure, axes


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style while figures are drawn and saved, and silence warnings of letters the font lacks."""
    with rc_context(_SETTINGS), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
