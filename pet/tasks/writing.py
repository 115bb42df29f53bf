"""What the generative kinds share: a label is a text, and counts by its tokens."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import PositiveInt

from pet.config.task import TaskConfig
from pet.config.values import Probability, Text
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.errors import UserError
from pet.metrics.answers import is_right
from pet.metrics.own import is_own
from pet.tasks.final_answers import extractor
from pet.tasks.task import Inference, KindOptions, Task

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch
    from pet.models.generation import Generated
    from pet.models.model import Model

PROMPT_SLOT = "{text}"
# These metrics need generated text, which takes a pass for each token. The others take one in all.
_OF_TEXTS = ["bleu", "chrf", "rouge_l", "exact_match"]
_OF_ANSWERS = ["answer_accuracy", "unanswered"]
_TOKENS_AT_ONCE = 128
_SAMPLE_TOKENS = 48


@dataclass(frozen=True)
class GenerationOptions(KindOptions):
    label_smoothing: Probability = 0.0
    beams: PositiveInt = 1
    length_penalty: float = 1.0
    max_new_tokens: PositiveInt | None = None


@dataclass(frozen=True)
class AnswerOptions(KindOptions):
    """These are the keys of a pretrained language model that answers a prompt."""

    prompt: Text | None = None
    answer: Text | None = None
    retain: Text | None = None

    outside_identity: ClassVar[Collection[str]] = ["retain"]

    def __post_init__(self) -> None:
        if self.prompt is not None and PROMPT_SLOT not in self.prompt:
            raise UserError(
                f"task.prompt={self.prompt!r} has no place for the text. Put {PROMPT_SLOT} where it goes."
            )


@dataclass(frozen=True)
class PromptOptions(GenerationOptions, AnswerOptions): ...


class RowOutput(NamedTuple):
    """This scores the label's tokens, each predicted from the true ones before it, and has any text."""

    tokens: int
    correct: int
    loss: float  # This is their sum, without smoothing.
    generated: Generated | None
    special_tokens: Sequence[str]  # No prediction has these, and a label may.


@dataclass
class _WithTexts(Sequence[RowOutput]):
    """These rows finish their texts when they are first read, so that later batches can join the search."""

    scored: list[RowOutput]
    finish: Callable[[], list[Generated]]

    @cached_property
    def _rows(self) -> list[RowOutput]:
        return [row._replace(generated=text) for row, text in zip(self.scored, self.finish(), strict=True)]

    def __len__(self) -> int:
        return len(self.scored)

    def __getitem__(self, place: Any) -> Any:
        return self._rows[place]


class WritingTask(Task):
    """This is the base of the kinds that generate text."""

    settings_class: ClassVar[type[KindOptions]] = PromptOptions
    # These keys are refused, each with its hint.
    unread_keys: ClassVar[dict[str, str]] = {
        "labels": "Drop it",
        "text_pair": "Join columns with task.text=[a,b]",
    }

    def __init__(self, config: TaskConfig) -> None:
        answer = getattr(self.settings_class.of(config), "answer", None)
        self.extract = extractor(answer) if answer else None
        super().__init__(config)
        self.metrics = [*dict.fromkeys([*self.metrics, *(_OF_ANSWERS if answer else [])])]
        self.table_columns = ["answer"] if answer else []
        self.prompt: str = getattr(self.settings, "prompt", None) or PROMPT_SLOT
        for key, hint in self.unread_keys.items():
            if getattr(config, key):
                raise UserError(f"task.{key} means nothing to task.kind={config.kind}. {hint}.")

    def search(self, max_length: int) -> dict[str, Any]:
        """Return the settings of generation, under transformers' names."""
        own = self.settings
        beams = {"num_beams": own.beams, "length_penalty": own.length_penalty} if own.beams > 1 else {}
        return beams | {"max_new_tokens": own.max_new_tokens or max_length}

    @classmethod
    def metrics_for(cls, config: TaskConfig) -> Sequence[str]:
        return [*_OF_ANSWERS, "perplexity"] if config.settings.get("answer") else cls.usual_metrics

    def possible_metrics(self) -> list[str]:
        return ["perplexity", "token_accuracy", *_OF_TEXTS, *(_OF_ANSWERS if self.extract else [])]

    def warnings(self) -> Iterator[str]:
        if "\\n" in self.prompt:
            yield "task.prompt has a backslash and an n. For a line break, bash has $'task.prompt=...\\n'."

    def find_label(self, cells: Cells) -> str | None:
        return None if (value := cells.label()) is None else cells.text(value, cells.label_column)

    def read_label(self, value: str) -> str:
        if self.extract and self.extract(value) is None:
            raise ValueError(
                f"task.answer={self.settings.answer!r} finds nothing in the label that ends {value[-60:]!r}. "
                "Fix the label, or set that key to number, choice or a pattern that matches."
            )
        return value

    def prompted(self, text: str) -> str:
        return self.prompt.replace(PROMPT_SLOT, text)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from pet.models.fast.cross_entropy import summed_cross_entropy

        return summed_cross_entropy(logits, labels, self.settings.label_smoothing)

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.loss(logits, batch.ids[batch.target_places])

    def training_loss(self, model: Model, batch: Batch) -> Tensor:
        if type(self).batch_loss is not WritingTask.batch_loss:  # Another may need all the logits at once.
            return super().training_loss(model, batch)
        return model(batch, self.loss)

    def infer(
        self, model: Model, batch: Batch, metrics: Collection[str] | None, **sampling: Any
    ) -> Inference:
        import torch
        from torch.nn.functional import cross_entropy

        labels, generate = batch.ids[batch.target_places], None
        if metrics is None or any(map(_needs_texts, metrics)):
            logits, generate = model.logits_and_search(batch, **self.search(model.max_length) | sampling)
        else:
            logits = model(batch)
        # This takes a few tokens at a time, because each pass makes a copy of its logits.
        scored = [
            (some.argmax(-1) == theirs, cross_entropy(some, theirs, reduction="none"))
            for some, theirs in zip(logits.split(_TOKENS_AT_ONCE), labels.split(_TOKENS_AT_ONCE), strict=True)
        ]
        hits, losses = (torch.cat(each).cpu().split([*batch.targets]) for each in zip(*scored, strict=True))
        del logits
        special = model.generator.special_tokens
        rows = [
            RowOutput(len(hit), int(hit.sum()), float(loss.double().sum()), None, special)
            for hit, loss in zip(hits, losses, strict=True)
        ]
        return Inference(_WithTexts(rows, generate) if generate else rows, sum(row.loss for row in rows))

    def sample(self, model: Model, batch: Batch) -> Inference:
        """Generate the beginning of each row's text, for a person to follow the training by."""
        search = self.search(model.max_length)
        search["max_new_tokens"] = min(search["max_new_tokens"], _SAMPLE_TOKENS)
        return Inference([text + "…" * (not ended) for text, ended in model.generate(batch, **search)])

    def metrics_while_training(self, chosen_by: str) -> list[str]:
        return [name for name in self.metrics if _needs_texts(chosen_by) or not _needs_texts(name)]

    def prediction(self, output: RowOutput, label: str | None) -> dict[str, Any]:
        generated = output.generated
        for token in output.special_tokens:
            label = label and label.replace(token, "")
        line: dict[str, Any] = {"prediction": generated and generated.text, "label": label and label.strip()}
        if label is not None:
            line |= {"tokens": output.tokens, "correct": output.correct, "loss": output.loss}
        if self.extract and generated:
            line |= {"answer": self.extract(generated.text), "right_answer": label and self.extract(label)}
        return line | ({"cut_off": True} if generated and not generated.ended else {})

    def example_row(self, text: str, other: str) -> Row:
        return Row({"text": text}, other)

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        return None if is_right(prediction) else prediction["loss"] / prediction["tokens"]


def _needs_texts(metric: str) -> bool:
    return metric in (*_OF_TEXTS, *_OF_ANSWERS) or is_own(metric)
