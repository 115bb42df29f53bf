"""What a job will do in vain, or can't do, that is no reason to refuse it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pet.data.batches import Examples
from pet.data.tokens import TARGET
from pet.errors import UserError
from pet.job.plan import Plan
from pet.models.loading import ModelLoader

# Shares of the tokens that are unknown ones.
_NOTABLE, _MOSTLY = 0.01, 0.5


def idle_keys(plan: Plan, loader: ModelLoader) -> Iterator[str]:
    schedule = plan.schedule
    if schedule.duplicates > 1 and not (
        loader.has_dropout or plan.config.task.noise or plan.method.options().get("dropout")
    ):
        yield "train.duplicates only repeats work here: the model has no dropout. Set model.dropout."
    if "\\n" in (plan.config.task.prompt or ""):
        yield "task.prompt has a backslash and an n. For a line break, bash has $'task.prompt=...\\n'."
    for segment in schedule.segments[1:]:
        if 0 < schedule.steps <= segment.after:
            yield f"train.regime changes after step {segment.after:,}, and the run ends at {schedule.steps:,}."


def lost_in_tokens(plan: Plan, tokenizer: Any, trains: Sequence[Examples]) -> Iterator[str]:
    """What the tokenizer can't represent. Where that is most of the text, this stops the run."""
    writes = bool(plan.tasks.head_shapes[0].writing)
    for train in trains:
        tokens = train.tokens
        # GPT-2 has no unknown token, and names its end token in that place.
        unknown = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id
        is_target = tokens.marks & TARGET > 0 if writes else np.zeros(len(tokens.ids), bool)
        is_unknown, is_special = tokens.ids == unknown, np.isin(tokens.ids, tokenizer.all_special_ids)
        for side, is_own in {"texts": ~is_target, "labels": is_target}.items():
            places = np.flatnonzero(is_unknown & is_own)
            share = len(places) / max(1, len(places) + int((is_own & ~is_special).sum()))
            # The demo also serves to try pet out on a toy model.
            if share > _MOSTLY and not plan.tasks[train.part].config.source.generated:
                model = "smollm2 or bart-base" if writes else "roberta-base"
                raise UserError(
                    f"The tokenizer of {plan.pretrained.name} has no token for {share:.0%} of the "
                    f"training {side}. "
                    f"Take a model that reads any text, such as model={model}."
                )
            if share > (_NOTABLE if side == "texts" else 0):
                rows = np.unique(tokens.offsets.searchsorted(places, "right") - 1)
                example, verb = (
                    (train.rows[rows[0]].text, "read")
                    if side == "texts"
                    else (train.rows[rows[0]].label, "write")
                )
                yield (
                    f"The tokenizer lacks characters in {len(rows):,} of {len(train):,} training {side}, "
                    f"such as {example!r:.80}. The model can't {verb} those."
                )
    if writes and "\n" not in tokenizer.decode(tokenizer.encode("a\nb")):
        breaks = Counter(
            side
            for row in trains[0].rows
            for side, text in {"texts": row.text, "labels": row.label}.items()
            if "\n" in text.strip()
        )
        for side, count in breaks.items():
            yield (
                f"The tokenizer drops the line breaks in {count:,} training {side}. "
                "model=bart-base keeps them."
            )
