"""The figures of a report: the differences behind each verdict, and each table's scores, curves and costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from pet.study.across import size_series
from pet.study.choice import shared_seeds
from pet.study.comparison import Comparison
from pet.study.records import RunRecord
from pet.study.renderers import drawing
from pet.study.renderers.confidence import confidence_plots
from pet.study.renderers.drawing import GREY, Plot, Styles, axes_with_rows, log_x, look, new_axes
from pet.study.renderers.tables import density
from pet.study.result_row import ResultRow, by_lr
from pet.study.results_table import ResultsTable
from pet.study.verdict import Verdict
from pet.study.wording import TOO_LITTLE

_NOTE: dict[str, Any] = {"size": 7.5, "color": "#596274"}

Plots = Mapping[str, Sequence[Plot]]
"""Plots are keyed by the title of their verdict."""


def plots_of(comparison: Comparison) -> Plots:
    styles = drawing.styles_of(comparison)
    with drawing.styled():
        plots = {verdict.title: [*_differences(verdict, {}, styles)] for verdict in comparison.overall}
        for table, verdict in zip(comparison.contests, comparison.verdicts, strict=True):
            own, merit = {entry.label: styles[entry.label] for entry in table.entries}, table.scale.merit
            best, score = table.best_baseline, table.recommended.test.mean
            gaps = {best.name: merit(best.test.mean) - merit(score)} if best else {}
            plots[verdict.title] = [*_differences(verdict, gaps, own)]
            for draw in (
                _seeds,
                _curves,
                _against_size,
                _against_time,
                _forgetting,
                _learning_rates,
                _densities,
                confidence_plots,
            ):
                plots[verdict.title] += draw(table, own)
    return plots


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (cost, merit) points that no cheaper or equally cheap one beats."""
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front


def _unit(table: ResultsTable) -> str:
    return "fold" if table.result.folds else "seed"


def _differences(verdict: Verdict, baselines: Mapping[str, float], styles: Styles) -> Iterator[Plot]:
    if not verdict.leads:
        return
    margin = next(iter(verdict.leads.values())).margin
    figure, axes = axes_with_rows("points against the choice", [*verdict.leads, *baselines], 1.6)
    axes.axvspan(-margin, margin, color=GREY, alpha=0.15, lw=0)
    axes.axvline(0, color="#333", lw=1)
    for row, (label, lead) in enumerate(verdict.leads.items()):
        if (interval := (-lead).interval) and not lead.is_vague:
            axes.plot(interval, [row] * 2, color=styles[label].colour, lw=2.5, solid_capstyle="butt")
        else:
            axes.text(0.02, row - 0.3, TOO_LITTLE, va="center", transform=axes.get_yaxis_transform(), **_NOTE)
        axes.plot([-lead.mean], [row], **look(styles[label], markersize=9))
    _baseline_rows(axes, [(gap, f"{gap:+.1f}") for gap in baselines.values()], len(verdict.leads))
    caption = (
        f"Each rival's test score against that of {verdict.method}. A rival whose interval lies left of the "
        "line is shown to be worse. The band is the margin."
    )
    yield Plot("differences", f"Against {verdict.method}", caption, figure, {})


def _baseline_rows(axes: Axes, baselines: Sequence[tuple[float, str]], first_row: int) -> None:
    """Mark the baselines. One far from the methods becomes an arrow, so as not to squeeze them together."""
    low, high = axes.get_xlim()
    at_edge = {"va": "center", "transform": axes.get_yaxis_transform(), **_NOTE}
    for row, (value, shown) in enumerate(baselines, start=first_row):
        if value < low - (high - low):
            axes.text(0.02, row, f"← {shown}", **at_edge)
        elif value > high + (high - low):
            axes.text(0.98, row, f"{shown} →", ha="right", **at_edge)
        else:
            axes.plot([value], [row], "o", color=GREY, fillstyle="none")


def _draw_baselines(axes: Axes, table: ResultsTable, split: str) -> None:
    """Draw the baselines. One far below the methods is only named, so as not to squeeze them together."""
    low, high = axes.get_ylim()
    far = []
    for baseline in table.baseline_rows:
        score = getattr(baseline, split).mean
        if table.sign * ((low + high) / 2 - score) > 2 * (high - low):
            far.append(f"{baseline.name}: {table.shown(score)}")
        else:
            axes.axhline(score, color=GREY, lw=1, linestyle=":")
            along = axes.get_yaxis_transform()
            axes.text(0.99, score, baseline.name, transform=along, ha="right", va="bottom", **_NOTE)
    if far:
        place, side = (0.01, "bottom") if table.sign > 0 else (0.99, "top")
        axes.text(0.99, place, "\n".join(far), transform=axes.transAxes, ha="right", va=side, **_NOTE)


def _seeds(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    labels = [*styles, *(baseline.name for baseline in table.baseline_rows)]
    figure, axes = axes_with_rows(f"test {table.result.metric}", labels)
    for row, entry in enumerate(table.entries):
        style, scores = styles[entry.label], [run.result.score("test") for run in entry.runs.values()]
        if entry.interval:
            axes.plot(entry.interval, [row] * 2, color=style.colour, lw=13, alpha=0.2, solid_capstyle="butt")
        axes.plot([entry.test.mean], [row], "|", color=style.colour, markersize=18, markeredgewidth=2)
        # The dots are fanned out a little, so that equal scores don't hide each other.
        fan = np.linspace(-0.1, 0.1, len(scores)) if len(scores) > 1 else np.zeros(1)
        axes.plot(scores, row + fan, **look(style, marker="o", markersize=6.5, linestyle=""))
    means = [baseline.test.mean for baseline in table.baseline_rows]
    _baseline_rows(axes, [(mean, table.shown(mean)) for mean in means], len(styles))
    caption = "A dot is a seed, the line their mean, and the band its 95% interval, over seeds and test rows."
    if table.result.folds:
        caption = "A dot is a run on one fold, the line their mean, and the band its 95% interval."
    yield Plot("seeds", f"Every {_unit(table)}", caption, figure, {})


def _against_size(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    figure, axes = new_axes("trainable parameters", f"test {table.result.metric}")
    sizes = [entry.trainable for entry in table.entries if entry.trainable] or [1]
    # A logarithmic axis has no zero, so a method that trains nothing stands a decade to the left.
    zero = 10 ** math.floor(math.log10(min(sizes)) - 0.5)
    costs = {entry: entry.trainable or zero for entry in table.entries}
    is_zero, short = len(sizes) < len(costs), EngFormatter(sep="")
    log_x(axes, [*costs.values()], lambda x, _: short(x))
    if is_zero:
        ticks = [zero, *(x for x in axes.get_xticks() if 2.9 * zero < x <= axes.get_xlim()[1])]
        axes.set_xticks(ticks, ["0", *map(short, ticks[1:])])
    _with_front(axes, table, costs, styles)
    caption = "The dashed line is the Pareto front: no smaller method scored better."
    yield Plot("size", "Score against size", caption, figure, styles)


def _against_time(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    if costs := {entry: entry.seconds for entry in table.entries if entry.seconds is not None}:
        figure, axes = new_axes("seconds of training", f"test {table.result.metric}")
        _with_front(axes, table, costs, styles)
        axes.set_xlim(0, 1.1 * max(costs.values()) or 1)
        caption = "The dashed line is the Pareto front: no faster method scored better. Any burn-in counts."
        yield Plot("time", "Score against time", caption, figure, {e.label: styles[e.label] for e in costs})


def _forgetting(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    if costs := table.forgetting:
        figure, axes = new_axes("rise in the loss on retained text", f"test {table.result.metric}")
        axes.axvline(0, color=GREY, lw=1)
        _with_front(axes, table, costs, styles)
        caption = "The dashed line is the Pareto front: no method that forgot less scored better."
        legend = {entry.label: styles[entry.label] for entry in costs}
        yield Plot("forgetting", "Score against forgetting", caption, figure, legend)


def _with_front(axes: Axes, table: ResultsTable, costs: Mapping[ResultRow, float], styles: Styles) -> None:
    front = pareto_front([(cost, table.sign * entry.test.mean) for entry, cost in costs.items()])
    front.append((max(costs.values()), front[-1][1]))
    xs, merits = np.array(front).T
    axes.plot(xs, table.sign * merits, "--", drawstyle="steps-post", color=GREY, lw=1.2)
    for entry, cost in costs.items():
        style = styles[entry.label]
        if entry.interval:
            axes.plot([cost] * 2, entry.interval, color=style.colour, lw=1.5, alpha=0.45)
        axes.plot([cost], [entry.test.mean], **look(style, markersize=9, zorder=3))
    _draw_baselines(axes, table, "test")


def _curves(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    # A run that chose its checkpoint by the loss may have no other curve.
    watched = table.recommended.result.watched
    figure, axes = new_axes("step", f"validation {watched}", left=0.72)
    unit = [1, table.result.scale_of(watched).points if watched != table.result.metric else 1]
    for entry in (entry for entry in table.entries if entry.result.watched == watched):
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
        if watched == table.result.metric:
            _draw_baselines(axes, table, "validation")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        caption = f"The mean over {_unit(table)}s, and each {_unit(table)} faintly."
        yield Plot("curves", "Learning curves", caption, figure, styles)


def _learning_rates(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    """Plot score against learning rate. If the sweep has tuned, plot its trials at their cut."""
    is_tuned = any(entry.trials for entry in table.entries)
    tried = {entry: by_lr(entry.trials) if is_tuned else entry.tried for entry in table.entries}
    if not (tried := {entry: own for entry, own in tried.items() if len(own) > 1 and min(own) > 0}):
        return

    def score(run: RunRecord) -> float | None:
        if is_tuned:
            return run.last_validation.score if run.last_validation else None
        return run.result.score("validation") if run.result.finished else None

    metric = table.result.watched if is_tuned else table.result.metric
    figure, axes = new_axes("learning rate", f"validation {metric}")
    log_x(axes, [lr for own in tried.values() for lr in own], lambda x, _: f"{x:g}")
    for entry, own in tried.items():
        style = styles[entry.label]
        scores = {
            lr: {run.result.repeat: value for run in runs if (value := score(run)) is not None}
            for lr, runs in own.items()
        }
        seeds = shared_seeds(filter(None, scores.values()))
        means = {r: fmean(by[seed] for seed in seeds) for r, by in scores.items() if by and seeds <= {*by}}
        axes.plot([*means], [*means.values()], **look(style, lw=1.5))
        for lr in means.keys() & entry.lr_by_fold.values():
            axes.plot([lr], [means[lr]], "o", markersize=14, fillstyle="none", color=style.colour)
        lost = [lr for lr in scores if not scores[lr]]
        axes.plot(lost, [0.04] * len(lost), "x", color=style.colour, transform=axes.get_xaxis_transform())
    shown = "trials at the step where they are compared" if is_tuned else "means over the shared seeds"
    caption = f"These are the {shown}. A ring marks the chosen learning rate, and a cross a failure."
    legend = {entry.label: styles[entry.label] for entry in tried}
    yield Plot("rates", "Score against learning rate", caption, figure, legend)


def _densities(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    series = {name: row for name, row in size_series(table).items() if row[0].trainable}
    legend = {name: styles[row[0].label] for name, row in series.items()}
    for word, statistic, prefix in [("Score", "mean", ""), ("Spread", "sd", "sd of ")]:
        values = {name: [getattr(entry.test, statistic) for entry in row] for name, row in series.items()}
        if any(value is not None for own in values.values() for value in own):
            y_label = f"{prefix}test {table.result.metric}"
            figure, axes = new_axes("share of the backbone that trains", y_label)
            log_x(axes, [density(e) for row in series.values() for e in row], lambda x, _: f"{100 * x:.3g}%")
            for name, row in series.items():
                axes.plot([*map(density, row)], np.array(values[name], float), **look(legend[name], lw=1.5))
            caption = f"Each point is over {_unit(table)}s."
            yield Plot(f"density_{word.lower()}", f"{word} against density", caption, figure, legend)
