"""What the kinds share in which the model writes: a label is a text, and counts by its tokens."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pet.config.task import PROMPT_SLOT
from pet.data.cells import Cells
from pet.data.tokens import Sizes
from pet.errors import UserError
from pet.models.head_shape import GenerationSettings, HeadShape, Writing
from pet.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from pet.config.task import TaskConfig
    from pet.data.batches import Batch
    from pet.models.model import Model
    from pet.models.writers.writer import Generated

# These read the text that the model writes, which takes a pass for each token. The others take one in all.
_OF_TEXTS = ["bleu", "chrf", "exact_match"]
_TOKENS_AT_ONCE = 128


class Answer(NamedTuple):
    """The first three are of the label's tokens, each predicted from the true ones before it."""

    tokens: int
    correct: int
    loss: float  # Their sum, without smoothing.
    written: Generated | None
    unwritten: Sequence[str]  # The special tokens, which no prediction has, and a label may.


class WritingTask(Task):
    own_keys: ClassVar[Sequence[str]] = ["label_smoothing", "beams", "length_penalty", "max_new_tokens"]

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        for key in ("labels", "text_pair"):
            if getattr(config, key):
                hint = "Join columns with task.text=[a,b]" if key == "text_pair" else "Drop it"
                raise UserError(f"task.{key} means nothing to task.kind={config.kind}. {hint}.")

    @property
    @abstractmethod
    def writing(self) -> Writing: ...

    @property
    def search(self) -> GenerationSettings:
        return GenerationSettings(self.config.beams, self.config.length_penalty, self.config.max_new_tokens)

    def possible_metrics(self) -> list[str]:
        return ["perplexity", "token_accuracy", *_OF_TEXTS]

    def find_label(self, cells: Cells) -> str | None:
        return None if (value := cells.label()) is None else cells.text(value, cells.label_column)

    def read_label(self, value: str) -> str:
        return value

    def strata(self, labels: Sequence[Any]) -> Sequence[int]:
        return [0] * len(labels)

    def prompted(self, text: str) -> str:
        return (self.config.prompt or PROMPT_SLOT).replace(PROMPT_SLOT, text)

    def head(self) -> dict[str, Any]:
        return {}

    def head_shape(self) -> HeadShape:
        return HeadShape(self.head(), writing=self.writing)

    def labels_in(self, batch: Batch) -> Tensor:
        return batch.ids[batch.target_places]

    def count_labels(self, rows: Sequence[Sizes]) -> int:
        return sum(row.targets for row in rows)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels, reduction="sum", label_smoothing=self.config.label_smoothing)

    def answers(self, model: Model, batch: Batch, metrics: Collection[str] | None) -> list[Answer]:
        import torch
        from torch.nn.functional import cross_entropy

        from pet.models.writers import Writer

        assert isinstance(model, Writer)
        logits, labels = model(batch).float(), self.labels_in(batch)
        # A few tokens at a time, because each pass makes a copy of its logits.
        scored = [
            (some.argmax(-1) == theirs, cross_entropy(some, theirs, reduction="none"))
            for some, theirs in zip(logits.split(_TOKENS_AT_ONCE), labels.split(_TOKENS_AT_ONCE), strict=True)
        ]
        hits, losses = (torch.cat(each).cpu().split([*batch.targets]) for each in zip(*scored, strict=True))
        del logits
        writes = metrics is None or any(name in metrics for name in _OF_TEXTS)
        texts = model.write(batch, self.search) if writes else [None] * len(hits)
        return [
            Answer(len(hit), int(hit.sum()), float(loss.double().sum()), text, model.special_tokens)
            for hit, loss, text in zip(hits, losses, texts, strict=True)
        ]

    def metrics_while_training(self, chosen_by: str) -> list[str]:
        return [name for name in self.metrics if chosen_by in _OF_TEXTS or name not in _OF_TEXTS]

    def total_loss(self, answers: Sequence[Answer], labels: Sequence[Any]) -> tuple[float, int]:
        return sum(answer.loss for answer in answers), sum(answer.tokens for answer in answers)

    def prediction(self, answer: Answer, label: str | None) -> dict[str, Any]:
        written = answer.written
        for token in answer.unwritten:
            label = label and label.replace(token, "")
        line: dict[str, Any] = {"prediction": written and written.text, "label": label and label.strip()}
        if label is not None:
            line |= {"tokens": answer.tokens, "correct": answer.correct, "loss": answer.loss}
        return line | ({"cut_off": True} if written and not written.ended else {})

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        is_right = prediction["prediction"] == prediction["label"]
        return None if is_right else prediction["loss"] / prediction["tokens"]
