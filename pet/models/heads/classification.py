"""transformers' own heads for sequence classification and for multiple choice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pet.models.heads.base import TaskHead
from pet.models.heads.modules import LinearHead, PooledHead, by_choice
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch, Examples
    from pet.models.forward_pass import ForwardPass


_ANSWERS = {
    "regression": "logits.item()",
    "multi_label_classification": (
        "[name for n, name in config.id2label.items() if logits[0, n].sigmoid() > config.thresholds[name]]"
    ),
}
_CHOOSING = """\
scores = {{}}
for choice in ["A first answer.", "A second answer."]:
    inputs = tokenizer("A question.", choice, truncation=True, return_tensors="pt")
    scores[choice] = model(**{inputs}).logits.item()
print(max(scores, key=scores.get))"""


@dataclass(frozen=True, kw_only=True)
class ClassificationHead(TaskHead):
    pipeline_tag = "text-classification"
    peft_task_type = "SEQ_CLS"
    is_traceable = True

    def in_mixture(self) -> TaskHead:
        return PooledHead(settings=self.settings, pairs=self.pairs)

    def repooled(self) -> TaskHead:
        return LinearHead(settings=self.settings, pairs=self.pairs, plain=self)

    @property
    def has_probe(self) -> bool:
        return True

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        from pet.models.architectures import Packable

        with passes.prompted(batch) as batch:
            if not passes.packed:
                return passes.call_network(**for_class(passes.network, passes.padded_inputs(batch))).logits
            stack = passes.architecture
            assert isinstance(stack, Packable)
            read = stack.read_by_head(batch, batch.layout)
            return stack.finish(passes.hidden_states(batch, read), read.layout if read else batch.layout)

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        import torch

        network = model.get_base_model() if hasattr(model, "get_base_model") else model
        inputs = (
            tokenizer(row.text, pair, truncation=True, return_tensors="pt")
            for row in examples.rows
            for pair in row.inputs.get("choices") or [row.text_pair]
        )
        return torch.cat([model(**for_class(network, each)).logits for each in inputs])

    def traced_logits(
        self, passes: ForwardPass, output: Any, inputs: Mapping[str, Tensor], task_index: int
    ) -> Tensor:
        return output.logits

    def pipeline_call(self) -> tuple[str, Any] | None:
        if self.settings.get("problem_type") not in ("single_label_classification", "regression"):
            return None
        return "truncation=True", {
            "text": "A first text.",
            "text_pair": "A second text.",
        } if self.pairs else "A text."

    def usage(self, auto_class: str) -> str:
        texts = "'A first text.', 'A second text.'" if self.pairs else "'A text.'"
        call = f'model(**tokenizer({texts}, truncation=True, return_tensors="pt"))'
        return f"logits = {call}.logits\nprint({answer_code(self.settings)})"


@dataclass(frozen=True, kw_only=True)
class ChoiceHead(ClassificationHead):
    """This scores one sequence for each choice of a row."""

    choices: int  # This is the most that a row may have.

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        """Fall back on a classifier with one output, where there is no class for multiple choice."""
        from transformers import MODEL_FOR_MULTIPLE_CHOICE_MAPPING, AutoModelForMultipleChoice

        has_class = type(config) in MODEL_FOR_MULTIPLE_CHOICE_MAPPING
        return AutoModelForMultipleChoice if has_class else super().auto_class(config, pretrained)

    def in_mixture(self) -> TaskHead:
        return PooledHead(settings=self.settings, pairs=self.pairs, choices=self.choices)

    def repooled(self) -> TaskHead:
        return LinearHead(settings=self.settings, pairs=self.pairs, plain=self, choices=self.choices)

    @property
    def has_probe(self) -> bool:
        return False

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        return by_choice(super().logits(passes, batch), batch, self.choices)

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        logits = super().plain_logits(model, tokenizer, examples)
        return by_choice(logits, examples.batch(range(len(examples)), logits.device), self.choices)

    def from_traced(self, logits: Tensor, batch: Batch) -> Tensor:
        return by_choice(logits, batch, self.choices)

    def usage(self, auto_class: str) -> str:
        nested = "{name: ids[None] for name, ids in inputs.items()}"
        return _CHOOSING.format(inputs=nested if "Choice" in auto_class else "inputs")


def answer_code(settings: Mapping[str, Any]) -> str:
    """Return the model card's expression that turns `logits` into an answer."""
    problem = settings.get("problem_type", "regression")
    return _ANSWERS.get(problem, "config.id2label[logits.argmax().item()]")


def for_class(network: Any, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Give a multiple-choice class rows of one choice each, since rows may differ in how many they have."""
    has_choices = type(network).__name__.endswith("ForMultipleChoice") and not hasattr(network, "heads")
    return {name: tensor[:, None] for name, tensor in inputs.items()} if has_choices else inputs
