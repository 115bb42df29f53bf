"""Where the recommended run goes wrong: by class, by pair of classes, and row by row."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pet.metrics.tags import has_tags
from pet.metrics.totals import Predictions, classes_in
from pet.runs.mistakes import read_mistakes
from pet.study.records import FAULTS, read_predictions
from pet.study.renderers.confidence import abstention_table
from pet.study.renderers.tables import NONE, ReportTable
from pet.study.renderers.tag_diagnosis import in_context, units_in
from pet.study.results_table import ResultsTable

# With more classes, a matrix is too wide to read, and a list of its largest cells takes its place.
_WIDEST_MATRIX = 15
_MOST_ROWS = 50
_MOST_MISTAKES = 10
_MOST_CHARACTERS = 300


class Diagnosis(NamedTuple):
    """This holds one task's tables. Each is None if that kind of task has no such thing."""

    classes: ReportTable | None
    confusions: ReportTable | None
    abstention: ReportTable | None
    mistakes: ReportTable | None


def diagnoses(table: ResultsTable, texts: bool = True) -> Iterator[Diagnosis]:
    """Yield a diagnosis for each task. Without `texts`, leave out the mistakes, which quote rows."""
    run = table.recommended_run
    for part in run.result.parts:
        subject = f"{table.recommended.label} ({run.result.repeat}) on {part.name}"
        classes = confusions = mistakes = None
        # A user's own kind may have other lines, and a run may have been copied in part.
        with suppress(*FAULTS):
            rows = read_predictions(run.folder, part.split)
            if has_tags(rows[0]):
                classes = _types(rows, subject)
            elif "scores" in rows[0]:
                classes = _classes(rows, subject)
                confusions = None if isinstance(rows[0]["label"], list) else _confusions(rows, subject)
        with suppress(*FAULTS):
            mistakes = _mistakes(read_mistakes(run.folder, part.split), subject) if texts else None
        yield Diagnosis(classes, confusions, abstention_table(run, part, subject), mistakes)


def _classes(rows: Predictions, subject: str) -> ReportTable:
    labels, answers, hits = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        label, answer = ({*v} if isinstance(v, list) else {v} for v in (row["label"], row["prediction"]))
        labels.update(label)
        answers.update(answer)
        hits.update(label & answer)
    names = [name for name in classes_in(rows) if labels[name] or answers[name]]
    return _scores_of(names, labels, answers, hits, subject, ("class", "rows"))


def _types(rows: Predictions, subject: str) -> ReportTable:
    labels, answers, hits = Counter[str](), Counter[str](), Counter[str]()
    has_entities = "entities" in rows[0]
    for row in rows:
        label, answer = (units_in(row[key], has_entities) for key in ("label", "prediction"))
        for counts, units in ((labels, label), (answers, answer), (hits, label & answer)):
            counts.update(unit.type for unit in units)
    words = ("type", "entities") if has_entities else ("tag", "words")
    return _scores_of(sorted(labels + answers), labels, answers, hits, subject, words)


def _scores_of(
    names: list[str],
    labels: Counter[str],
    answers: Counter[str],
    hits: Counter[str],
    subject: str,
    words: tuple[str, str],
) -> ReportTable:
    """Tabulate precision and recall. `words` say what has a name, and what is counted."""
    note = "The scores are on its test rows, in points."
    if len(names) > _MOST_ROWS:
        note += f" These are the {_MOST_ROWS} of {len(names):,} classes with the most errors."
        names = sorted(names, key=lambda name: 2 * hits[name] - labels[name] - answers[name])[:_MOST_ROWS]
    cells = []
    for name in names:
        precision, recall = _share(hits[name], answers[name]), _share(hits[name], labels[name])
        f1 = _share(2 * hits[name], labels[name] + answers[name])
        cells.append([name, precision, recall, f1, f"{labels[name]:,}"])
    return ReportTable(
        f"Each {words[0]}: {subject}", note, [words[0], "precision", "recall", "F1", words[1]], cells
    )


def _confusions(rows: Predictions, subject: str) -> ReportTable | None:
    pairs = Counter((row["label"], row["prediction"]) for row in rows)
    seen = {name for pair in pairs for name in pair}
    names = [name for name in classes_in(rows) if name in seen]
    if len(names) <= _WIDEST_MATRIX:
        cells = [[label, *(f"{pairs[label, answer]:,}" for answer in names)] for label in names]
        note = "Test rows are counted by their label, down the side, and by their prediction, along the top."
        return ReportTable(f"Confusion matrix: {subject}", note, ["label", *names], cells)
    cells = [[label, answer, f"{n:,}"] for (label, answer), n in pairs.most_common() if label != answer]
    note = f"These are the largest cells off the diagonal of the confusion matrix of {len(names):,} classes."
    header = ["label", "prediction", "rows"]
    return ReportTable(f"Commonest confusions: {subject}", note, header, cells[:20], "llr") if cells else None


def _mistakes(mistakes: Predictions, subject: str) -> ReportTable | None:
    if not mistakes:
        return None
    if has_tags(mistakes[0]):
        found = [[_texts({"text": cell}) for cell in cells] for row in mistakes for cells in in_context(row)]
        note = "These are from the test rows with the highest loss. Some may be mistakes in the labels."
        header = ["label", "prediction", "in context"]
        return ReportTable(f"Mistakes: {subject}", note, header, found[: 2 * _MOST_MISTAKES], "lll")
    if "tokens" in mistakes[0]:
        return _hardest(mistakes, subject)
    is_number = isinstance(mistakes[0]["label"], int | float)
    spec = ".4g" if is_number else ".0%"
    cells = [
        [_answer(row["label"]), _answer(row["prediction"]), format(row["wrongness"], spec), _texts(row)]
        for row in mistakes[:_MOST_MISTAKES]
    ]
    title, measure = ("Largest errors", "off by") if is_number else ("Most confident errors", "confidence")
    note = "These are from its test rows. Some may be mistakes in the labels."
    return ReportTable(f"{title}: {subject}", note, ["label", "prediction", measure, "text"], cells, "llrl")


def _hardest(mistakes: Predictions, subject: str) -> ReportTable:
    """List a generative model's hardest rows. In plain text and an autoencoder, the text is the label."""
    shown = mistakes[:_MOST_MISTAKES]
    keys = ["text", "label"] if any(row["text"].strip() != row["label"] for row in shown) else ["label"]
    if shown[0]["prediction"] is not None:
        keys.append("prediction")
    cells = [[f"{row['wrongness']:.2f}", *(_texts({"text": row[key]}) for key in keys)] for row in shown]
    note = "These test rows have the highest loss per token. Some may be mistakes in the labels."
    return ReportTable(f"Hardest rows: {subject}", note, ["loss", *keys], cells, "r" + "l" * len(keys))


def _texts(mistake: Mapping[str, Any]) -> str:
    texts = [mistake.get("text", ""), mistake.get("text_pair", ""), *mistake.get("choices", [])]
    shown = (t if len(t) <= _MOST_CHARACTERS else f"{t[:_MOST_CHARACTERS]}…" for t in texts if t)
    joined = " / ".join(shown) + "".join(f" [{span}]" for span in mistake.get("spans", []))
    return "".join(letter if letter.isprintable() else " " for letter in joined)


def _answer(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return (value or "(none)") if isinstance(value, str) else f"{value:.4g}"


def _share(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}" if whole else NONE
