"""The figures of a report: the differences behind each verdict, and each table's scores, curves and costs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from pet.metrics import scale_of
from pet.study.across import size_series
from pet.study.choice import shared_seeds
from pet.study.comparison import Comparison
from pet.study.records import RunRecord
from pet.study.renderers.drawing import (
    GREY,
    Plot,
    Styles,
    axes_with_rows,
    log_x,
    look,
    new_axes,
    styled,
    styles_of,
)
from pet.study.renderers.tables import density
from pet.study.result_row import ResultRow, by_rate
from pet.study.results_table import ResultsTable
from pet.study.verdict import Verdict
from pet.study.wording import TOO_LITTLE

_NOTE: dict[str, Any] = {"size": 7.5, "color": "#596274"}

Plots = Mapping[str, Sequence[Plot]]
"""By the title of their verdict."""


def plots_of(comparison: Comparison) -> Plots:
    styles = styles_of(comparison)
    with styled():
        plots = {verdict.title: [*_differences(verdict, {}, styles)] for verdict in comparison.overall}
        for contest, verdict in zip(comparison.contests, comparison.verdicts, strict=True):
            own, merit = {entry.label: styles[entry.label] for entry in contest.entries}, contest.scale.merit
            best, score = contest.best_baseline, contest.recommended.test.mean
            gaps = {best.name: merit(best.test.mean) - merit(score)} if best else {}
            plots[verdict.title] = [*_differences(verdict, gaps, own)]
            for draw in (_seeds, _curves, _against_size, _against_time, _rates, _densities):
                plots[verdict.title] += draw(contest, own)
    return plots


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, merit) points: those that no cheaper or equally cheap one beats."""
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front


def _unit(contest: ResultsTable) -> str:
    return "fold" if contest.result.folds else "seed"


def _differences(verdict: Verdict, baselines: Mapping[str, float], styles: Styles) -> Iterator[Plot]:
    if not verdict.is_main:
        return
    margin = next(iter(verdict.is_main.values())).margin
    figure, axes = axes_with_rows("points against the choice", [*verdict.is_main, *baselines], 1.6)
    axes.axvspan(-margin, margin, color=GREY, alpha=0.15, lw=0)
    axes.axvline(0, color="#333", lw=1)
    for row, (label, lead) in enumerate(verdict.is_main.items()):
        if (interval := (-lead).interval) and not lead.is_vague:
            axes.plot(interval, [row] * 2, color=styles[label].colour, lw=2.5, solid_capstyle="butt")
        else:
            axes.text(0.02, row - 0.3, TOO_LITTLE, va="center", transform=axes.get_yaxis_transform(), **_NOTE)
        axes.plot([-lead.mean], [row], **look(styles[label], markersize=9))
    _baseline_rows(axes, [(gap, f"{gap:+.1f}") for gap in baselines.values()], len(verdict.is_main))
    caption = (
        f"Each rival's test score against that of {verdict.method}. A rival whose interval lies left of the "
        "line is shown to be worse. The band is the margin."
    )
    yield Plot("differences", f"Against {verdict.method}", caption, figure, {})


def _baseline_rows(axes: Axes, baselines: Sequence[tuple[float, str]], first_row: int) -> None:
    """One that is far from the methods is an arrow at the edge, because it would squeeze them together."""
    low, high = axes.get_xlim()
    at_edge = {"va": "center", "transform": axes.get_yaxis_transform(), **_NOTE}
    for row, (value, shown) in enumerate(baselines, start=first_row):
        if value < low - (high - low):
            axes.text(0.02, row, f"← {shown}", **at_edge)
        elif value > high + (high - low):
            axes.text(0.98, row, f"{shown} →", ha="right", **at_edge)
        else:
            axes.plot([value], [row], "o", color=GREY, fillstyle="none")


def _draw_baselines(axes: Axes, contest: ResultsTable, split: str) -> None:
    """One that is far below the methods is only named, because it would squeeze them together."""
    low, high = axes.get_ylim()
    far = []
    for baseline in contest.context:
        score = getattr(baseline, split).mean
        if contest.sign * ((low + high) / 2 - score) > 2 * (high - low):
            far.append(f"{baseline.name}: {contest.shown(score)}")
        else:
            axes.axhline(score, color=GREY, lw=1, linestyle=":")
            axes.text(0.01, score, baseline.name, transform=axes.get_yaxis_transform(), va="bottom", **_NOTE)
    if far:
        place, side = (0.01, "bottom") if contest.sign > 0 else (0.99, "top")
        axes.text(0.99, place, "\n".join(far), transform=axes.transAxes, ha="right", va=side, **_NOTE)


def _seeds(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    labels = [*styles, *(baseline.name for baseline in contest.context)]
    figure, axes = axes_with_rows(f"test {contest.result.metric}", labels)
    for row, entry in enumerate(contest.entries):
        style, scores = styles[entry.label], [run.result.score("test") for run in entry.runs.values()]
        if entry.interval:
            axes.plot(entry.interval, [row] * 2, color=style.colour, lw=13, alpha=0.2, solid_capstyle="butt")
        axes.plot([entry.test.mean], [row], "|", color=style.colour, markersize=18, markeredgewidth=2)
        # Fanned out a little, so that equal scores don't hide each other.
        fan = np.linspace(-0.1, 0.1, len(scores)) if len(scores) > 1 else np.zeros(1)
        axes.plot(scores, row + fan, **look(style, marker="o", markersize=6.5, linestyle=""))
    _baseline_rows(
        axes, [(row.test.mean, contest.shown(row.test.mean)) for row in contest.context], len(styles)
    )
    caption = "A dot is a seed, the line their mean, and the band its 95% interval, over seeds and test rows."
    if contest.result.folds:
        caption = "A dot is a run on one fold, the line their mean, and the band its 95% interval."
    yield Plot("seeds", f"Every {_unit(contest)}", caption, figure, {})


def _against_size(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    figure, axes = new_axes("trainable parameters", f"test {contest.result.metric}")
    sizes = [entry.trainable for entry in contest.entries if entry.trainable] or [1]
    # A logarithmic axis has no zero, so a method that trains nothing stands a decade to the left.
    zero = 10 ** math.floor(math.log10(min(sizes)) - 0.5)
    costs = {entry: entry.trainable or zero for entry in contest.entries}
    is_zero, short = len(sizes) < len(costs), EngFormatter(sep="")
    log_x(axes, [*costs.values()], lambda x, _: short(x))
    if is_zero:
        ticks = [zero, *(x for x in axes.get_xticks() if 2.9 * zero < x <= axes.get_xlim()[1])]
        axes.set_xticks(ticks, ["0", *map(short, ticks[1:])])
    _with_front(axes, contest, costs, styles)
    caption = "The dashed line is the Pareto front: no smaller method scored better."
    yield Plot("size", "Score against size", caption, figure, styles)


def _against_time(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    if costs := {entry: entry.seconds for entry in contest.entries if entry.seconds is not None}:
        figure, axes = new_axes("seconds of training", f"test {contest.result.metric}")
        _with_front(axes, contest, costs, styles)
        axes.set_xlim(0, 1.1 * max(costs.values()) or 1)
        caption = "The dashed line is the Pareto front: no faster method scored better. Any burn-in counts."
        yield Plot("time", "Score against time", caption, figure, {e.label: styles[e.label] for e in costs})


def _with_front(axes: Axes, contest: ResultsTable, costs: Mapping[ResultRow, float], styles: Styles) -> None:
    front = pareto_front([(cost, contest.sign * entry.test.mean) for entry, cost in costs.items()])
    front.append((max(costs.values()), front[-1][1]))
    xs, merits = np.array(front).T
    axes.plot(xs, contest.sign * merits, "--", drawstyle="steps-post", color=GREY, lw=1.2)
    for entry, cost in costs.items():
        style = styles[entry.label]
        if entry.interval:
            axes.plot([cost] * 2, entry.interval, color=style.colour, lw=1.5, alpha=0.45)
        axes.plot([cost], [entry.test.mean], **look(style, markersize=9, zorder=3))
    _draw_baselines(axes, contest, "test")


def _curves(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    # A run that chose its checkpoint by the loss may have no other curve.
    watched = contest.recommended.result.watched
    figure, axes = new_axes("step", f"validation {watched}", left=0.72)
    unit = [1, scale_of(watched).points if watched != contest.result.metric else 1]
    for entry in (entry for entry in contest.entries if entry.result.watched == watched):
        style = styles[entry.label]
        curves = [r.curve / unit for r in entry.runs.values() if r.curve is not None and len(r.curve)]
        if curves:
            # One line with gaps draws much faster than a line for each seed.
            apart = np.concatenate([part for curve in curves for part in (curve, [[np.nan] * 2])])
            axes.plot(*apart.T, color=style.colour, lw=0.8, alpha=0.3)
            # Runs that stopped early end the mean, which would otherwise jump.
            mean = np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)
            axes.plot(*mean.T, **look(style, lw=2, markevery=max(1, len(mean) // 8), zorder=3))
    if axes.lines:
        if watched == contest.result.metric:
            _draw_baselines(axes, contest, "validation")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        caption = f"The mean over {_unit(contest)}s, and each {_unit(contest)} faintly."
        yield Plot("curves", "Learning curves", caption, figure, styles)


def _rates(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    """Where the sweep has tuned, these are its trials at their cut."""
    is_tuned = any(entry.trials for entry in contest.entries)
    tried = {entry: by_rate(entry.trials) if is_tuned else entry.tried for entry in contest.entries}
    if not (tried := {entry: own for entry, own in tried.items() if len(own) > 1 and min(own) > 0}):
        return

    def score(run: RunRecord) -> float | None:
        if is_tuned:
            return run.at_cut.score if run.at_cut else None
        return run.result.score("validation") if run.result.finished else None

    metric = contest.result.watched if is_tuned else contest.result.metric
    figure, axes = new_axes("learning rate", f"validation {metric}")
    log_x(axes, [rate for own in tried.values() for rate in own], lambda x, _: f"{x:g}")
    for entry, own in tried.items():
        style = styles[entry.label]
        scores = {
            rate: {run.result.repeat: value for run in runs if (value := score(run)) is not None}
            for rate, runs in own.items()
        }
        seeds = shared_seeds(filter(None, scores.values()))
        means = {r: fmean(by[seed] for seed in seeds) for r, by in scores.items() if by and seeds <= {*by}}
        axes.plot([*means], [*means.values()], **look(style, lw=1.5))
        for rate in means.keys() & entry.rates.values():
            axes.plot([rate], [means[rate]], "o", markersize=14, fillstyle="none", color=style.colour)
        lost = [rate for rate in scores if not scores[rate]]
        axes.plot(lost, [0.04] * len(lost), "x", color=style.colour, transform=axes.get_xaxis_transform())
    shown = (
        "The trials at the step where they are compared" if is_tuned else "On the seeds that all rates have"
    )
    caption = f"{shown}. A ring marks the rate that was chosen, and a cross a failure."
    yield Plot(
        "rates", "Score against learning rate", caption, figure, {e.label: styles[e.label] for e in tried}
    )


def _densities(contest: ResultsTable, styles: Styles) -> Iterator[Plot]:
    series = {name: row for name, row in size_series(contest).items() if row[0].trainable}
    legend = {name: styles[row[0].label] for name, row in series.items()}
    quantities: dict[str, Callable[[ResultRow], float | None]] = {
        "Score": lambda entry: entry.test.mean,
        "Spread": lambda entry: entry.test.sd,
    }
    for word, quantity in quantities.items():
        if any(quantity(entry) is not None for row in series.values() for entry in row):
            what = f"{'sd of ' * (word == 'Spread')}test {contest.result.metric}"
            figure, axes = new_axes("share of the backbone that trains", what)
            log_x(axes, [density(e) for row in series.values() for e in row], lambda x, _: f"{100 * x:.3g}%")
            for name, row in series.items():
                values = np.array([*map(quantity, row)], dtype=float)
                axes.plot([*map(density, row)], values, **look(legend[name], lw=1.5))
            yield Plot(
                f"density_{word.lower()}",
                f"{word} against density",
                f"Over {_unit(contest)}s.",
                figure,
                legend,
            )
