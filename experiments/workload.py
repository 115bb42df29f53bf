"""The rows that all contenders of a benchmark get, and the batches that they come in."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from turns import Clock, Record

if TYPE_CHECKING:
    from pet.data.tokens import Tokens
    from pet.job.plan import Plan

Row = tuple[str, str | None, Any]  # Text, second text and label.

RANK = 16
# With these keys pet has the Trainer's head, and so does the same work.
PLAIN_HEAD = ["model.head_init=null", "model.pooling=null"]
LORA = ["peft=lora", "peft.targets=all", f"peft.r={RANK}"]
WARM_UP_STEPS = 3
TURNS_PER_ROUND = 4
# A GPU's step takes milliseconds, and each turn begins and ends by waiting for it.
_STEPS_PER_TURN_ON_A_GPU = 16


@dataclass(frozen=True)
class Workload:
    """Plain values, so that a peer's process has no need to import pet."""

    overrides: list[str]  # pet's keys for the task, the model and the hardware
    model: str  # A folder.
    head: dict[str, Any]
    hardware: str
    gpu: bool
    counts_operations: bool
    precision: str
    max_length: int
    rows: list[Row]  # The training set.
    lengths: list[int]  # In tokens.
    # For a model that writes, each row's tokens and their labels. Its prediction is not timed.
    written: list[dict[str, list[int]]]
    has_sources: bool  # If so, it is an encoder-decoder, whose labels are apart from its tokens.
    steps_per_turn: int
    # Positions in `rows`: the warm-up's batches, then each round's. A round has the same rows in both.
    shuffled: list[list[int]]
    grouped: list[list[int]]

    def stepped(self, step: int, clock: Clock) -> None:
        """A contender calls this after each step, from 1. The second step's operations are counted."""
        if self.counts_operations and step in (1, 2):
            (clock.start_counting if step == 1 else clock.stop_counting)()
        if step >= WARM_UP_STEPS and (step - WARM_UP_STEPS) % self.steps_per_turn == 0:
            if step > WARM_UP_STEPS:
                clock.stop("training")
            if step < len(self.shuffled):
                clock.start()

    def time_prediction(self, predict: Callable[[list[Row]], Any], clock: Clock) -> None:
        """After a warm-up, a turn for each round's rows."""
        if self.written:
            return
        predict([self.rows[position] for position in self.shuffled[0]])
        for batches in self.rounds:
            clock.start()
            predict([self.rows[position] for position in chain(*batches)])
            clock.stop("prediction")

    @property
    def rounds(self) -> list[list[list[int]]]:
        return chunks(self.shuffled[WARM_UP_STEPS:], self.steps_per_turn * TURNS_PER_ROUND)

    def tokens(self, batches: list[list[int]]) -> int:
        return sum(self.lengths[position] for position in chain(*batches))


@patch.dict(os.environ)  # pet sets variables for oneDNN, which the peers must not inherit.
def workload_of(
    overrides: list[str], steps_on_a_cpu: int, rounds: int, steps_per_turn: int | None = None
) -> Workload:
    """Grouping by length works far better on a whole training set than on a sample of it.

    So the sample is made of batches that transformers' own sampler forms from the whole set, spread evenly
    from the shortest to the longest. Contenders that don't group get each round's rows shuffled.
    """
    import torch
    from transformers.trainer_pt_utils import get_length_grouped_indices

    from pet.job.preparation import prepare

    overrides = [*PLAIN_HEAD, *overrides]
    plan = plan_of(overrides)
    steps_per_turn = steps_per_turn or (_STEPS_PER_TURN_ON_A_GPU if plan.hardware.gpu else steps_on_a_cpu)
    train, size = prepare(plan).examples["train"], plan.schedule.sampling.batch_size
    lengths = train.tokens.lengths.tolist()
    order = get_length_grouped_indices(lengths, size, generator=torch.Generator().manual_seed(0))
    whole = [batch for batch in chunks(order, size) if len(batch) == size]
    whole.sort(key=lambda batch: sum(lengths[position] for position in batch))

    count, chance = rounds * TURNS_PER_ROUND * steps_per_turn, random.Random(0)
    sample = [whole[int((number + 0.5) * len(whole) / count)] for number in range(count)]
    # Three lengths, after which torch.compile has made its graph for all.
    grouped = [whole[len(whole) // 2], whole[len(whole) // 4], whole[0]]
    shuffled = list(grouped)
    for number in range(rounds):
        batches = sample[number::rounds]
        grouped += chance.sample(batches, len(batches))
        shuffled += chunks(chance.sample(list(chain(*batches)), len(batches) * size), size)
    has_sources = bool(plan.model.pretrained.settings.get("is_encoder_decoder"))
    return Workload(
        overrides=overrides,
        model=str(plan.model.pretrained.folder),
        head=dict(plan.tasks.heads[0].settings),
        hardware=f"{plan.hardware.name}, {plan.hardware.threads} threads, {plan.hardware.precision}",
        gpu=plan.hardware.gpu,
        counts_operations=plan.hardware.gpu and not plan.config.hardware.compile,
        precision=plan.hardware.precision,
        max_length=plan.config.data.length,
        rows=[(row.text, row.text_pair, row.label) for row in train.rows],
        lengths=lengths,
        written=_written(train.tokens, has_sources) if train.tokens.has_targets else [],
        has_sources=has_sources,
        steps_per_turn=steps_per_turn,
        shuffled=shuffled,
        grouped=grouped,
    )


def _written(tokens: Tokens, has_sources: bool) -> list[dict[str, list[int]]]:
    import numpy as np

    rows = ((row["input_ids"], row["is_target"] > 0) for row in map(tokens.row, range(len(tokens.lengths))))
    pairs = (
        (ids[~targets], ids[targets]) if has_sources else (ids, np.where(targets, ids, -100))
        for ids, targets in rows
    )
    return [{"input_ids": ids.tolist(), "labels": labels.tolist()} for ids, labels in pairs]


def plan_of(overrides: list[str]) -> Plan:
    from pet import UserError
    from pet.config.command import tidy
    from pet.config.compose import compose
    from pet.job.plan import plan_job

    try:
        return plan_job(compose(tidy(overrides)))
    except UserError as error:
        raise SystemExit(str(error)) from None


def peers_job(plan: Plan, folder: Path) -> dict[str, Any]:
    """Describe a plan in plain values, from which a peer trains the same model on the same rows."""
    return {
        "model": str(plan.model.pretrained.folder),
        "output_dir": str(folder),
        "head": dict(plan.tasks.heads[0].settings),
        "rank": plan.method.options().get("r"),
        "all_layers": plan.method.options().get("targets") == ["all"],
        "gpu": plan.hardware.gpu,
        "precision": plan.hardware.precision,
        "seed": plan.config.seed,
        "epochs": plan.schedule.epochs,
        "batch_size": plan.schedule.sampling.batch_size,
        "lr": plan.schedule.optimizer.lr,
        "max_length": plan.config.data.length,
        "rows": {
            name: [(row.text, row.text_pair, row.label) for row in split.rows]
            for name, split in plan.dataset.splits.items()
        },
    }


def round_seconds(record: Record) -> list[float]:
    return [sum(turns) for turns in chunks(record.seconds["training"], TURNS_PER_ROUND)]


def chunks(items: list[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
