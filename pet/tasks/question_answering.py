"""The answer to a question is a span of its context, or there is none.

One softmax covers all windows of a context, so that their scores can be compared (Clark and Gardner 2018).
The row's first token stands for no answer.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, chain, cycle, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from pet.config.task import TaskConfig, column_names
from pet.data.cells import Cells
from pet.data.copies import copy_key
from pet.data.rows import Row
from pet.data.spelling import is_blank, readings, structured
from pet.data.tokens import Encoding, as_columns
from pet.data.windows import in_windows
from pet.errors import UserError
from pet.metrics.answers import is_exact
from pet.models.heads import AnswerHead, TaskHead
from pet.tasks.task import Inference, Task

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch
    from pet.models.model import Model

_USUAL_TOKENS = 30  # An answer may be so long, or longer if the training set has longer ones.
_CHARACTERS_PER_TOKEN = 4
_SHOWN_AROUND = 120  # A report quotes so many characters on each side of an answer.
_NEVER = -10_000.0


class Extracted(NamedTuple):
    start: int  # This and the next count characters of the context. They are equal if there is no answer.
    end: int
    chance: float
    loss: float


class QuestionAnswering(Task):
    """A row's text is its question, and a label has the start and the end of each right answer."""

    usual_metrics: ClassVar[Sequence[str]] = ["answer_f1", "exact_match"]
    table_columns = ("start", "end", "score")

    def __init__(self, config: TaskConfig) -> None:
        if len(column_names(config.text_pair)) != 1 or config.labels:
            raise UserError(
                "task.kind=question_answering takes the question from task.text and the context from one "
                "column, task.text_pair. It has no task.labels."
            )
        super().__init__(config)

    def possible_metrics(self) -> list[str]:
        return [*self.usual_metrics]

    def read_inputs(self, cells: Cells) -> Row:
        question, context = cells.texts(verbatim=True)
        if not context or is_blank(context) or is_blank(question):
            raise ValueError("the question or its context is empty. Fix or remove the row.")
        return Row.of(question.strip(), context)._replace(group=f"{copy_key(Row.of(context)):x}")

    def find_label(self, cells: Cells) -> list[int] | None:
        context, spans = cells.texts(verbatim=True)[1] or "", []
        if (answers := _answers(cells, column_names(self.config.label)[0])) is None:
            return None
        for text, stated in answers:
            start = context.find(text) if stated is None else stated
            if start < 0 and stated is None:
                raise ValueError(f"the answer {text!r:.60} is not in its context. Copy it from there.")
            if start < 0 or not context.startswith(text, start):
                there = context[start : start + len(text)]
                raise ValueError(
                    f"the answer {text!r:.60} is not at {start}, where {there!r:.60} is. Fix its start."
                )
            start += len(text) - len(text.lstrip())
            spans.append((start, start + len(text.strip())))
        return [*chain(*dict.fromkeys(spans))]

    def read_label(self, value: Sequence[int]) -> tuple[int, ...]:
        return tuple(value)

    def fit(self, labels: Sequence[Sequence[int]]) -> None:
        lengths = [end - start for label in labels for start, end in _spans(label)] or [0]
        usual = int(np.quantile(lengths, 0.99)) // _CHARACTERS_PER_TOKEN
        self.fitted = {"abstains": not all(labels), "longest": max(_USUAL_TOKENS, usual)}

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        encoded = []
        for row in rows:
            windows = in_windows(tokenizer, row.inputs["text_pair"], max_length, row.text)
            starts, ends = windows.offsets.T
            spans, places = np.array(_spans(row.label or ()), int).reshape(-1, 2), np.arange(len(starts))
            firsts = np.searchsorted(ends, spans[:, 0], "right").clip(max=places[-1])
            lasts = np.maximum(firsts, np.searchsorted(starts, spans[:, 1]) - 1)
            own = {
                "is_candidate": windows.is_read.copy(),
                "is_start": windows.spread(np.isin(places, firsts)),
                "is_end": windows.spread(np.isin(places, lasts)),
            }
            own["is_candidate"][0], own["is_start"][0], own["is_end"][0] = True, not row.label, not row.label
            encoded.append(
                windows.columns | own | {"from": windows.spread(starts), "to": windows.spread(ends)}
            )
        return as_columns(encoded)

    def head(self) -> TaskHead:
        return AnswerHead(
            settings={"id2label": {0: "start", 1: "end"}, "label2id": {"start": 0, "end": 1}}, pairs=True
        )

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Take [rows, tokens, 2] of both. Any of the right starts will do, and any of the right ends."""
        return -logits.log_softmax(1).masked_fill(labels == 0, _NEVER).logsumexp(1).mean(-1).sum()

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.loss(*_by_row(logits, batch))

    def infer(self, model: Model, batch: Batch, metrics: Collection[str] | None) -> Inference:
        import torch

        logits, labels = (each.cpu() for each in _by_row(model(batch), batch))
        offsets = torch.stack([batch.per_token[name] for name in ("is_candidate", "from", "to")], dim=1).cpu()
        rows = []
        for scores, right, own in zip(logits, labels, offsets.split(_row_lengths(batch)), strict=True):
            places = own[:, 0].nonzero()[:, 0]
            first, last, chance = self._best_span(scores[places].log_softmax(0))
            loss = float(self.loss(scores[None], right[None]))
            rows.append(Extracted(int(own[places[first], 1]), int(own[places[last], 2]), chance, loss))
        return Inference(rows, sum(row.loss for row in rows))

    def _best_span(self, logs: Tensor) -> tuple[int, int, float]:
        """Return the first and last of [candidates, 2] and their chance. The candidate 0 is no answer."""
        from torch.nn.functional import pad

        longest = self.fitted["longest"]
        ends = pad(logs[1:, 1], (0, longest - 1), value=_NEVER).unfold(0, longest, 1)
        spans = logs[1:, :1] + ends
        if self.fitted["abstains"] and logs[0].sum() > spans.max():
            return 0, 0, float(logs[0].sum().exp())
        first, further = divmod(int(spans.argmax()), longest)
        return first + 1, first + 1 + further, float(spans.max().exp())

    def prediction(self, output: Extracted, label: Sequence[int] | None) -> dict[str, Any]:
        return {"score": output.chance} | ({} if label is None else {"loss": output.loss})

    def prediction_for(self, row: Row, output: Extracted) -> dict[str, Any]:
        marked = row.inputs["text_pair"][output.start : output.end]
        answer, start = marked.strip(), output.start + len(marked) - len(marked.lstrip())
        place = {"start": start, "end": start + len(answer)} if answer else {"start": None, "end": None}
        return {
            "prediction": answer,
            "label": _right_answers(row),
            **place,
            **self.prediction(output, row.label),
        }

    def perfect_prediction(self, row: Row) -> dict[str, Any]:
        answers = _right_answers(row) or []
        return {"prediction": "".join(answers[:1]), "label": answers}

    def example_row(self, text: str, other: str) -> Row:
        return Row.of(text, other)

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        return None if is_exact(prediction) else prediction["score"]

    def quote(self, row: Row) -> dict[str, Any]:
        start = max(0, row.label[0] - _SHOWN_AROUND) if row.label else 0
        return {"text": row.text, "text_pair": "…" * bool(start) + row.inputs["text_pair"][start:]}


def _answers(cells: Cells, column: str) -> list[tuple[str, int | None]] | None:
    """Return each answer's text with its start, if that is given. A row to predict for may have no label."""

    def start_in(name: str) -> Any:
        return cells.value(name, "task.label") if cells.find(name) else None

    given: Any
    if cells.find(f"{column}.text"):  # The hub has an object with two lists.
        given = {
            "text": cells.value(f"{column}.text", "task.label"),
            "start": start_in(f"{column}.answer_start"),
        }
    elif (value := cells.label()) is None:
        return None if cells.is_new else []
    elif not isinstance(given := structured(value), list | dict):
        given = {"text": value, "start": start_in("answer_start")}
    pairs = [pair for answer in (given if isinstance(given, list) else [given]) for pair in _pairs(answer)]
    return [(cells.text(text, column, True), _offset(start)) for text, start in pairs if not is_blank(text)]


def _pairs(answer: Any) -> Iterable[tuple[Any, Any]]:
    """Read a text alone, an object with a text and its start, or one with a list of each."""
    own = answer if isinstance(answer, dict) else {"text": answer}
    values = own.get("text"), own.get("answer_start", own.get("start"))
    texts, starts = (value if isinstance(value, list) else [value] for value in values)
    if "text" not in own or (starts != [None] and len(texts) != len(starts)):
        raise ValueError('an answer lacks its text or its start. Write {"text": "...", "answer_start": 0}.')
    return zip(texts, cycle(starts))


def _offset(value: Any) -> int | None:
    if is_blank(value):
        return None
    if not (number := readings(value).get("point", 0.5)).is_integer():
        raise ValueError(f"an answer's start is {value!r:.40}. Make it a number of characters.")
    return int(number)


def _spans(label: Sequence[int]) -> list[tuple[int, int]]:
    return [*zip(label[::2], label[1::2], strict=True)]


def _right_answers(row: Row) -> list[str] | None:
    context = row.inputs["text_pair"]
    return None if row.label is None else [*dict.fromkeys(context[a:b] for a, b in _spans(row.label))]


def _row_lengths(batch: Batch) -> list[int]:
    return [sum(batch.lengths[a:b]) for a, b in pairwise(accumulate(batch.counts, initial=0))]


def _by_row(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the candidates' logits and the flags of the right ones, both as [rows, tokens, 2]."""
    import torch

    from pet.data.layout import Layout

    rows, flags = Layout(_row_lengths(batch), logits.device), batch.per_token
    logits = logits.masked_fill(flags["is_candidate"][:, None] == 0, _NEVER)
    return rows.pad(logits, int(_NEVER)), rows.pad(torch.stack([flags["is_start"], flags["is_end"]], dim=1))
