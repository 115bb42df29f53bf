"""Whether the recommended run's confidence can be trusted, and where it should abstain."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pet.metrics.confidence import Outcomes
from pet.runs.result import TaskPart
from pet.study.records import FAULTS, RunRecord, read_predictions
from pet.study.renderers.drawing import GREY, Plot, Styles, look, new_axes
from pet.study.renderers.tables import NONE, ReportTable
from pet.study.results_table import ResultsTable

_THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_POINTS = 100
_FEWEST_DECIDED = 10  # The accuracy of fewer rows would only stretch the axis.


def abstention_table(run: RunRecord, part: TaskPart, subject: str) -> ReportTable | None:
    validation, test = (_outcomes(run, part.split_for(role)) for role in ("validation", "test"))
    if validation is None or test is None:
        return None
    cells: dict[tuple[str, ...], str] = {}
    for threshold in _THRESHOLDS:
        cells.setdefault((*_shares(validation, threshold), *_shares(test, threshold)), f"{threshold:g}")
    header = ["min. confidence", "validation: decided", "right", "test: decided", "right"]
    note = (
        "These are percentages of all rows, and of the decided ones. Choose a threshold by validation, and "
        "give it to pet predict as --min-confidence."
    )
    rows = [[threshold, *shares] for shares, threshold in cells.items()]
    return ReportTable(f"Abstaining when unsure: {subject}", note, header, rows)


def confidence_plots(table: ResultsTable, styles: Styles) -> Iterator[Plot]:
    run, label = table.recommended_run, table.recommended.label
    style = styles[label]
    for number, part in enumerate(run.result.parts):
        if (test := _outcomes(run, part.split)) is None:
            continue
        suffix, on = (f"_{number + 1}", f" on {part.name}") if len(run.result.parts) > 1 else ("", "")
        subject = f"{label} ({run.result.repeat})"

        figure, axes = new_axes("confidence, %", "right, %")
        points = 100 * test.bins()
        axes.plot([points.min(), 100], [points.min(), 100], ":", color=GREY, lw=1)
        axes.plot(*points.T, **look(style, lw=1.5))
        fitted = run.result.fitted[number] if number < len(run.result.fitted) else {}
        caption = (
            f"Each point has an equal share of the test rows of {subject}. On the dotted line, a confidence "
            f"is the chance of being right. The mean gap is {100 * test.calibration_error():.1f} points"
            + (", after calibration on validation." if "temperature" in fitted else ", without calibration.")
        )
        yield Plot(f"calibration{suffix}", f"Calibration{on}", caption, figure, {})

        figure, axes = new_axes("decided, %", "right among the decided, %")
        rows = len(test.hits)
        counts = np.unique(np.linspace(min(_FEWEST_DECIDED, rows), rows, _MOST_POINTS).astype(int))
        axes.plot(
            100 * counts / rows, 100 * test.hits.cumsum()[counts - 1] / counts, color=style.colour, lw=2
        )
        axes.set_xlim(0, 102)
        caption = f"The accuracy of {subject} on the test rows of which it is surest."
        yield Plot(f"coverage{suffix}", f"Accuracy against coverage{on}", caption, figure, {})


def _outcomes(run: RunRecord, split: str) -> Outcomes | None:
    with suppress(*FAULTS):  # Only classes have scores.
        return Outcomes.of(read_predictions(run.folder, split))
    return None


def _shares(outcomes: Outcomes, threshold: float) -> tuple[str, str]:
    decided, right = outcomes.at(threshold)
    return f"{100 * decided / len(outcomes.hits):.1f}", f"{100 * right / decided:.1f}" if decided else NONE
