"""The figures of one table. They are narrow enough for a phone, and a wide page sets them side by side."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from pet.metrics import scale_of
from pet.study.across import size_series
from pet.study.choice import shared_seeds
from pet.study.comparison import Comparison
from pet.study.contest import Contest, Entry
from pet.study.forms.tables import density

# Okabe and Ito's colours for colour-blind readers, without their yellow, which is faint on white.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_GREY = "#8a919c"
_WIDTH, _HEIGHT = 4.6, 3.0  # Inches.
_LONGEST_LABEL = 26
_SETTINGS: Any = {
    **{"font.size": 9.5, "font.family": "sans-serif", "text.parse_math": False, "svg.fonttype": "none"},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": _GREY, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "#e8eaee", "xtick.color": _GREY, "ytick.color": _GREY},
    **{"xtick.labelcolor": "#333", "ytick.labelcolor": "#333", "axes.formatter.useoffset": False},
    **{"svg.hashsalt": "pet", "axes.xmargin": 0.08, "axes.ymargin": 0.1},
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
    """A row looks the same in every figure."""
    labels = sorted({entry.label for contest in comparison.contests for entry in contest.entries})
    markers = list(_MARKERS)
    return {
        label: Style(_COLOURS[number % len(_COLOURS)], markers[number % len(markers)])
        for number, label in enumerate(labels)
    }


def plots(contest: Contest, styles: Styles) -> Iterator[Plot]:
    """Save each before asking for the next, because the settings hold only inside this generator."""
    own = {entry.label: styles[entry.label] for entry in contest.entries}
    with rc_context(_SETTINGS):
        for draw in (_seeds, _curves, _against_size, _against_time, _rates, _densities):
            yield from draw(contest, own)


def with_legend(plot: Plot) -> Figure:
    """For use outside the page, which has legends of its own."""
    if plot.legend:
        marks = [Line2D([], [], **_look(style, linestyle="")) for style in plot.legend.values()]
        plot.figure.legend(marks, [*plot.legend], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return plot.figure


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, merit) points: those that no cheaper or equally cheap one beats."""
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front


def _axes(x: str, y: str, left: float = 0.62, height: float = _HEIGHT) -> tuple[Figure, Axes]:
    """With fixed margins, in inches: a layout engine would take most of a large report's time."""
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((left / _WIDTH, 0.5 / height, 1 - (left + 0.15) / _WIDTH, 1 - 0.58 / height))
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    return figure, axes


def _log_x(axes: Axes, values: Sequence[float], name: Callable[[float, Any], str]) -> None:
    low, high = min(values), max(values)
    axes.set_xscale("log")
    axes.set_xlim(low / 1.6, high * 1.6)
    ticks = (1, 2, 5) if high < 15 * low else (1, 3) if high < 150 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=ticks, numticks=10))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(name))


def _look(style: Style, **more: Any) -> dict[str, Any]:
    return {"color": style.colour, "marker": style.marker, "markeredgecolor": "white", "markersize": 7} | more


def _unit(contest: Contest) -> str:
    return "fold" if contest.result.folds else "seed"


def _inches(text: str) -> float:
    """The width in matplotlib's own font, which is wider than the usual ones of browsers."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0] / 72


def _seeds(contest: Contest, styles: Styles) -> Iterator[Plot]:
    names = [
        label if len(label) <= _LONGEST_LABEL else f"{label[:12]}…{label[13 - _LONGEST_LABEL :]}"
        for label in styles
    ]
    left, height = 0.25 + max(map(_inches, names)), max(_HEIGHT, 0.7 + 0.28 * len(names))
    figure, axes = _axes(f"test {contest.result.metric}", "", left, height)
    for row, entry in enumerate(contest.entries):
        style, scores = styles[entry.label], [run.result.score("test") for run in entry.runs.values()]
        if entry.test.interval:
            axes.plot(
                entry.test.interval, [row] * 2, color=style.colour, lw=13, alpha=0.2, solid_capstyle="butt"
            )
        axes.plot([entry.test.mean], [row], "|", color=style.colour, markersize=18, markeredgewidth=2)
        # Fanned out a little, so that equal scores don't hide each other.
        fan = np.linspace(-0.1, 0.1, len(scores)) if len(scores) > 1 else np.zeros(1)
        axes.plot(scores, row + fan, **_look(style, marker="o", markersize=6.5, linestyle=""))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    caption = "A dot is a seed, the line their mean, and the band its 95% interval on these test rows."
    if contest.result.folds:
        caption = "A dot is a run on one fold, the line their mean, and the band its 95% interval."
    yield Plot("seeds", f"Every {_unit(contest)}", caption, figure, {})


def _against_size(contest: Contest, styles: Styles) -> Iterator[Plot]:
    figure, axes = _axes("trainable values", f"test {contest.result.metric}")
    sizes = [entry.trainable for entry in contest.entries if entry.trainable] or [1]
    # A logarithmic axis has no zero, so a method that trains nothing stands a decade to the left.
    zero = 10 ** math.floor(math.log10(min(sizes)) - 0.5)
    costs = {entry: entry.trainable or zero for entry in contest.entries}
    is_zero, short = len(sizes) < len(costs), EngFormatter(sep="")
    _log_x(axes, [*costs.values()], lambda x, _: short(x))
    if is_zero:
        ticks = [zero, *(x for x in axes.get_xticks() if 2.9 * zero < x <= axes.get_xlim()[1])]
        axes.set_xticks(ticks, ["0", *map(short, ticks[1:])])
    _with_front(axes, contest, costs, styles)
    caption = "The dashed line is the Pareto front: no smaller method scored better."
    yield Plot("size", "Score against size", caption, figure, styles)


def _against_time(contest: Contest, styles: Styles) -> Iterator[Plot]:
    if costs := {entry: entry.seconds for entry in contest.entries if entry.seconds is not None}:
        figure, axes = _axes("seconds of training", f"test {contest.result.metric}")
        _with_front(axes, contest, costs, styles)
        axes.set_xlim(0, 1.1 * max(costs.values()) or 1)
        caption = "The dashed line is the Pareto front: no faster method scored better. Any burn-in counts."
        yield Plot("time", "Score against time", caption, figure, {e.label: styles[e.label] for e in costs})


def _with_front(axes: Axes, contest: Contest, costs: Mapping[Entry, float], styles: Styles) -> None:
    front = pareto_front([(cost, contest.sign * entry.test.mean) for entry, cost in costs.items()])
    front.append((max(costs.values()), front[-1][1]))
    xs, merits = np.array(front).T
    axes.plot(xs, contest.sign * merits, "--", drawstyle="steps-post", color=_GREY, lw=1.2)
    for entry, cost in costs.items():
        style = styles[entry.label]
        if entry.test.interval:
            axes.plot([cost] * 2, entry.test.interval, color=style.colour, lw=1.5, alpha=0.45)
        axes.plot([cost], [entry.test.mean], **_look(style, markersize=9, zorder=3))


def _curves(contest: Contest, styles: Styles) -> Iterator[Plot]:
    # A run that chose its checkpoint by the loss may have no other curve.
    watched = contest.recommended.result.watched
    figure, axes = _axes("step", f"validation {watched}", left=0.72)
    unit = [1, scale_of(watched).points if watched != contest.result.metric else 1]
    for entry in (entry for entry in contest.entries if entry.result.watched == watched):
        style = styles[entry.label]
        curves = [run.curve / unit for run in entry.runs.values() if run.curve is not None and len(run.curve)]
        if curves:
            # One line with gaps draws much faster than a line for each seed.
            apart = np.concatenate([part for curve in curves for part in (curve, [[np.nan] * 2])])
            axes.plot(*apart.T, color=style.colour, lw=0.8, alpha=0.3)
            # Runs that stopped early end the mean, which would otherwise jump.
            mean = np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)
            axes.plot(*mean.T, **_look(style, lw=2, markevery=max(1, len(mean) // 8), zorder=3))
    if axes.lines:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        caption = f"The mean over {_unit(contest)}s, and each {_unit(contest)} faintly."
        yield Plot("curves", "Learning curves", caption, figure, styles)


def _rates(contest: Contest, styles: Styles) -> Iterator[Plot]:
    if not (tuned := [entry for entry in contest.entries if len(entry.trials) > 1 and min(entry.trials) > 0]):
        return
    figure, axes = _axes("learning rate", f"validation {contest.result.metric}")
    _log_x(axes, [rate for entry in tuned for rate in entry.trials], lambda x, _: f"{x:g}")
    for entry in tuned:
        style = styles[entry.label]
        scores = {
            rate: {run.result.repeat: run.result.score("validation") for run in runs if run.result.finished}
            for rate, runs in entry.trials.items()
        }
        seeds = shared_seeds(filter(None, scores.values()))
        means = {rate: fmean(by[seed] for seed in seeds) for rate, by in scores.items() if seeds <= {*by}}
        axes.plot([*means], [*means.values()], **_look(style, lw=1.5))
        if entry.lr in means:
            axes.plot([entry.lr], [means[entry.lr]], "o", markersize=14, fillstyle="none", color=style.colour)
        lost = [rate for rate in scores if not scores[rate]]
        axes.plot(lost, [0.04] * len(lost), "x", color=style.colour, transform=axes.get_xaxis_transform())
    caption = (
        "On the seeds that all of a method's rates have. A ring marks the rate chosen, and a cross a failure."
    )
    yield Plot(
        "rates", "Score against learning rate", caption, figure, {e.label: styles[e.label] for e in tuned}
    )


def _densities(contest: Contest, styles: Styles) -> Iterator[Plot]:
    series = {name: row for name, row in size_series(contest).items() if row[0].trainable}
    legend = {name: styles[row[0].label] for name, row in series.items()}
    quantities: dict[str, Callable[[Entry], float | None]] = {
        "Score": lambda entry: entry.test.mean,
        "Spread": lambda entry: entry.test.sd,
    }
    for word, quantity in quantities.items():
        if any(quantity(entry) is not None for row in series.values() for entry in row):
            what = f"{'sd of ' * (word == 'Spread')}test {contest.result.metric}"
            figure, axes = _axes("share of the backbone that trains", what)
            _log_x(axes, [density(e) for row in series.values() for e in row], lambda x, _: f"{100 * x:.3g}%")
            for name, row in series.items():
                values = np.array([*map(quantity, row)], dtype=float)
                axes.plot([*map(density, row)], values, **_look(legend[name], lw=1.5))
            yield Plot(
                f"density_{word.lower()}",
                f"{word} against density",
                f"Over {_unit(contest)}s.",
                figure,
                legend,
            )
