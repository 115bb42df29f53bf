"""Where the recommended run goes wrong: by class, by pair of classes, and row by row."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pet.metrics.totals import classes_in
from pet.runs.mistakes import read_mistakes
from pet.study.records import FAULTS, read_predictions
from pet.study.renderers.table import NONE, ReportTable
from pet.study.results_table import ResultsTable

# With more classes, a matrix is too wide to read, and a list of its largest cells takes its place.
_WIDEST_MATRIX = 15
_MOST_ROWS = 50
_MOST_MISTAKES = 10
_MOST_CHARACTERS = 300

Predictions = Sequence[Mapping[str, Any]]


class Diagnosis(NamedTuple):
    """Of one task. Each is None where its kind of task has no such thing."""

    classes: ReportTable | None
    confusions: ReportTable | None
    mistakes: ReportTable | None


def diagnoses(contest: ResultsTable, texts: bool = True) -> Iterator[Diagnosis]:
    """Without `texts` they have no mistakes, which quote rows."""
    run = contest.recommended_run
    for part in run.result.parts:
        subject = f"{contest.recommended.label} ({run.result.repeat}) on {part.name}"
        classes = confusions = mistakes = None
        # A user's own kind may have other lines, and a run may have been copied in part.
        with suppress(*FAULTS):
            rows = read_predictions(run.folder, part.split)
            if "scores" in rows[0]:
                classes = _classes(rows, subject)
                confusions = None if isinstance(rows[0]["label"], list) else _confusions(rows, subject)
        with suppress(*FAULTS):
            mistakes = _mistakes(read_mistakes(run.folder, part.split), subject) if texts else None
        yield Diagnosis(classes, confusions, mistakes)


def _classes(rows: Predictions, subject: str) -> ReportTable:
    labels, answers, hits = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        label, answer = (
            {*value} if isinstance(value, list) else {value} for value in (row["label"], row["prediction"])
        )
        labels.update(label)
        answers.update(answer)
        hits.update(label & answer)
    names = [name for name in classes_in(rows) if labels[name] or answers[name]]
    note = "On its test rows, in points."
    if len(names) > _MOST_ROWS:
        note += f" These are the {_MOST_ROWS} of {len(names):,} classes with the most errors."
        names = sorted(names, key=lambda name: 2 * hits[name] - labels[name] - answers[name])[:_MOST_ROWS]
    cells = [
        [
            name,
            _share(hits[name], answers[name]),
            _share(hits[name], labels[name]),
            _share(2 * hits[name], labels[name] + answers[name]),
            f"{labels[name]:,}",
        ]
        for name in names
    ]
    return ReportTable(
        f"Each class: {subject}", note, ["class", "precision", "recall", "F1", "rows"], "lrrrr", cells
    )


def _confusions(rows: Predictions, subject: str) -> ReportTable | None:
    pairs = Counter((row["label"], row["prediction"]) for row in rows)
    seen = {name for pair in pairs for name in pair}
    names = [name for name in classes_in(rows) if name in seen]
    if len(names) <= _WIDEST_MATRIX:
        cells = [[label, *(f"{pairs[label, answer]:,}" for answer in names)] for label in names]
        note = "Test rows by their label, down the side, and by their prediction, along the top."
        return ReportTable(
            f"Confusion matrix: {subject}", note, ["label", *names], "l" + "r" * len(names), cells
        )
    cells = [
        [label, answer, f"{count:,}"] for (label, answer), count in pairs.most_common() if label != answer
    ]
    note = f"The largest cells of the confusion matrix of {len(names):,} classes, without its diagonal."
    header = ["label", "prediction", "rows"]
    return ReportTable(f"Commonest confusions: {subject}", note, header, "llr", cells[:20]) if cells else None


def _mistakes(mistakes: Predictions, subject: str) -> ReportTable | None:
    if not mistakes:
        return None
    if "tokens" in mistakes[0]:
        return _hardest(mistakes, subject)
    is_number = isinstance(mistakes[0]["label"], int | float)
    cells = [
        [
            _answer(mistake["label"]),
            _answer(mistake["prediction"]),
            f"{mistake['wrongness']:.4g}" if is_number else f"{mistake['wrongness']:.0%}",
            _texts(mistake),
        ]
        for mistake in mistakes[:_MOST_MISTAKES]
    ]
    title, measure = ("Largest errors", "off by") if is_number else ("Most confident errors", "confidence")
    note = "From its test rows. Some of these may be mistakes in the labels."
    return ReportTable(f"{title}: {subject}", note, ["label", "prediction", measure, "text"], "llrl", cells)


def _hardest(mistakes: Predictions, subject: str) -> ReportTable:
    """Of a model that writes. Plain text and an autoencoder have the text for its label."""
    shown = mistakes[:_MOST_MISTAKES]
    keys = ["text"] * any(row["text"].strip() != row["label"] for row in shown)
    keys += ["label", *["prediction"] * (shown[0]["prediction"] is not None)]
    cells = [[f"{row['wrongness']:.2f}", *(_texts({"text": row[key]}) for key in keys)] for row in shown]
    note = "The test rows with the highest loss per token. Some of these may be mistakes in the labels."
    return ReportTable(f"Hardest rows: {subject}", note, ["loss", *keys], "r" + "l" * len(keys), cells)


def _texts(mistake: Mapping[str, Any]) -> str:
    texts = [mistake.get("text", ""), mistake.get("text_pair", ""), *mistake.get("choices", [])]
    shown = (
        text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…" for text in texts if text
    )
    joined = " / ".join(shown) + "".join(f" [{span}]" for span in mistake.get("spans", []))
    return "".join(letter if letter.isprintable() else " " for letter in joined)


def _answer(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return value if isinstance(value, str) else f"{value:.4g}"


def _share(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}" if whole else NONE
