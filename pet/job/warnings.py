"""What a job will do in vain, or can't do, that is no reason to refuse it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pet.data.batches import Examples
from pet.data.rows import Row
from pet.errors import UserError
from pet.job.plan import Plan
from pet.models.loading import ModelLoader
from pet.tasks import Task

# These are shares of unknown tokens.
_NOTABLE, _MOSTLY = 0.01, 0.5


def job_warnings(plan: Plan, loader: ModelLoader, train: Sequence[Examples]) -> Iterator[str]:
    yield from plan.dataset.warnings
    yield from plan.retained.warnings if plan.retained else ()
    yield from _idle_keys(plan, loader)
    for task, examples in zip(plan.tasks, train, strict=True):
        yield from task.warnings()
        text_labels = examples.tokens.has_targets and isinstance(examples.rows[0].label, str)
        yield from _unknown_tokens(task, loader, examples, text_labels)
        if text_labels and "\n" not in loader.tokenizer.decode(loader.tokenizer.encode("a\nb")):
            yield from _lost_line_breaks(examples.rows)


def _idle_keys(plan: Plan, loader: ModelLoader) -> Iterator[str]:
    schedule, is_noisy = plan.schedule, plan.config.task.settings.get("noise")
    if schedule.sampling.duplicates > 1 and not (
        loader.has_dropout or is_noisy or plan.method.options().get("dropout")
    ):
        yield "train.duplicates only repeats work here: the model has no dropout. Set model.dropout."
    for step in (segment.after for segment in schedule.segments[1:]):
        if 0 < schedule.steps <= step:
            yield f"train.regime changes after step {step:,}, and the run ends at {schedule.steps:,}."


def _unknown_tokens(task: Task, loader: ModelLoader, train: Examples, text_labels: bool) -> Iterator[str]:
    """Point out what the tokenizer can't represent, and stop the run where that is most of the text."""
    tokenizer, ids = loader.tokenizer, train.tokens.column("input_ids")
    # GPT-2 has no unknown token, and names its end token in that place.
    unknown = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id
    is_label = train.tokens.column("is_target") > 0 if text_labels else np.zeros(len(ids), bool)
    is_unknown, is_special = ids == unknown, np.isin(ids, tokenizer.all_special_ids)
    for side, is_own in {"texts": ~is_label, "labels": is_label}.items():
        places = np.flatnonzero(is_unknown & is_own)
        share = len(places) / max(1, len(places) + int((is_own & ~is_special).sum()))
        # The demo also serves to try pet out on a toy model.
        if share > _MOSTLY and not task.config.source.generated:
            other = "smollm2 or bart-base" if text_labels else "roberta-base"
            raise UserError(
                f"The tokenizer of {loader.pretrained.name} has no token for {share:.0%} of the "
                f"training {side}. Take a model that reads any text, such as model={other}."
            )
        if share > (_NOTABLE if side == "texts" else 0):
            rows = np.unique(train.tokens.lengths.cumsum().searchsorted(places, "right"))
            first = train.rows[rows[0]]
            example, verb = (first.text, "read") if side == "texts" else (first.label, "generate")
            yield (
                f"The tokenizer lacks characters in {len(rows):,} of {len(train):,} training {side}, "
                f"such as {example!r:.80}. The model can't {verb} those."
            )


def _lost_line_breaks(rows: Sequence[Row]) -> Iterator[str]:
    texts = (pair for row in rows for pair in (("texts", row.text), ("labels", row.label)))
    for side, count in Counter(side for side, text in texts if "\n" in text.strip()).items():
        yield f"The tokenizer drops the line breaks in {count:,} training {side}. model=bart-base keeps them."
