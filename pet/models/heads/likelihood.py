"""A decoder that scores each choice of a row by the likelihood of its tokens."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pet.config.schema import Config
from pet.errors import UserError
from pet.models.heads.generative import CausalHead
from pet.models.heads.modules import by_choice

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch, Examples
    from pet.models.forward_pass import ForwardPass

_CHOOSING = """\
import torch

scores, question = {{}}, tokenizer({question!r})["input_ids"]
for choice in ["A first answer.", "A second answer."]:
    answer = tokenizer({space!r} + choice, add_special_tokens=False)["input_ids"]
    ids = torch.tensor([question + answer])
    logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, -len(answer) - 1 : -1]
    scores[choice] = -torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).item()
print(max(scores, key=scores.get))"""


@dataclass(frozen=True, kw_only=True)
class LikelihoodHead(CausalHead):
    """Its logits are [rows, choices]. A batch with target tokens gets theirs, as from any decoder."""

    choices: int

    def check(self, config: Config) -> None:
        if config.model.head_init:
            raise UserError(
                "model.head_init has no effect: task.answer=likelihood needs no new head. Drop it."
            )

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        if batch.targets:
            return super().logits(passes, batch)
        answers = _with_targets(batch)
        return self._by_choice(super().logits(passes, answers), answers)

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        answers = _with_targets(examples.batch(range(len(examples)), model.device))
        return self._by_choice(self._plain_logits_of(model, answers), answers)

    def _by_choice(self, logits: Tensor, answers: Batch) -> Tensor:
        from torch.nn.functional import cross_entropy

        places, layout = answers.read_targets()
        logs = -cross_entropy(logits.float(), answers.ids[places], reduction="none")
        return by_choice(layout.mean(logs[:, None]), answers, self.choices)

    def usage(self, auto_class: str) -> str:
        return _CHOOSING.format(question=self.example, space="" if self.example[-1].isspace() else " ")


def _with_targets(batch: Batch) -> Batch:
    """Make the choices' tokens the targets, and count them for each sequence."""
    flags = batch.per_token["is_answer"]
    counts = batch.layout.pad(flags).sum(1).tolist()
    return replace(batch, per_token={**batch.per_token, "is_target": flags}, targets=counts)
