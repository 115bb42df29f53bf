"""The benchmark's rows for training, in which pet and its peers take turns on the same batches."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import own
import peers
from limit import necessary_operations, product_rates
from tables import Line, ratios, summary
from turns import Contender, Record, in_turns
from workload import LORA, Workload, plan_of, round_seconds, workload_of

PET, DEFAULT = "pet", "the default Trainer"
_LIMITS = "torch.mm", "oneDNN"


class Training(NamedTuple):
    name: str
    keys: list[str]
    steps_per_turn: int = 1  # These take about a second on two cores.
    is_large: bool = False  # If so, pet meets one peer at a time, since all would not fit in 24 GB.
    lora: bool = True


class _Meeting(NamedTuple):
    pet: Record
    other: Record

    def seconds(self, kind: str) -> tuple[list[float], list[float]]:
        theirs, ours = (
            round_seconds(r) if kind == "training" else r.seconds[kind] for r in (self.other, self.pet)
        )
        return theirs, ours

    def lead(self, kind: str) -> float:
        return median(theirs / ours for theirs, ours in zip(*self.seconds(kind), strict=True))

    @property
    def share(self) -> str:
        return f"{self.pet.peak_mb['training'] / self.other.peak_mb['training']:.2f}"


def compare_training(job: Training, asked: Namespace) -> Iterator[Line]:
    work = workload_of([*job.keys, *asked.overrides], job.steps_per_turn, asked.rounds, asked.steps_per_turn)
    ours = partial(own.contend, work, method=LORA if job.lora else ["peft=full"])
    rivals, limits = _peers(work, job.lora, asked.trainers_only), _limits(work) if job.lora else {}
    heats = [{name: rival} for name, rival in rivals.items()] if job.is_large else [rivals]
    met: dict[str, _Meeting] = {}
    for number, heat in enumerate(heats):
        records = in_turns({PET: ours, **heat, **({} if number else limits)})
        met |= {name: _Meeting(records[PET], record) for name, record in records.items() if name != PET}
    line = _line(job.name, "training", work, met)
    notes = [*line.notes]
    notes += [
        f"A step's {kind}: pet {count:,}, the default Trainer {met[DEFAULT].other.operations[kind]:,}"
        for kind, count in met[DEFAULT].pet.operations.items()
    ]
    if limits:
        name = max(limits, key=lambda name: max(met[name].other.answer))
        rate, rounds = (
            max(met[name].other.answer),
            zip(work.rounds, round_seconds(met[name].pet), strict=True),
        )
        shares = [necessary_operations(work, batches) / seconds / rate for batches, seconds in rounds]
        line = line._replace(limit=summary(shares, ".0%"))
        notes.append(f"The limit is at {rate / 1e9:,.0f} GFLOPS, by {name} on {work.hardware}")
    yield line._replace(notes=notes)
    if job.lora and not work.written:
        line = _line(f"{job.name}, predicting", "prediction", work, met)
        yield line._replace(memory="", share="", share_of_default="", notes=[])


def compare_chats(asked: Namespace) -> Iterator[Line]:
    """Train on chats of two or three of GSM8K's problems, four to a batch."""
    problems = plan_of(["task=gsm8k", "model=smollm2", *asked.overrides]).dataset.splits["train"].rows
    rows = iter(problems)
    chats = [
        [
            {"role": role, "content": content}
            for row in islice(rows, count)
            for role, content in (("user", row.text), ("assistant", row.label))
        ]
        for count in islice(cycle([2, 3, 3]), len(problems) // 3)
    ]
    with TemporaryDirectory() as folder:
        path = Path(folder, "chats.jsonl")
        path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
        keys = [
            "model=smollm2",
            "task=custom",
            f"task.train={path}",
            "task.metric=perplexity",
            "task.metrics=[]",
        ]
        keys += ["data.max_length=1024", "train.batch_size=4"]
        yield from compare_training(Training("smollm2, chats", keys, is_large=True), asked)


def _peers(work: Workload, lora: bool, trainers_only: bool) -> dict[str, Contender]:
    trainer = partial(peers.contend, work, lora=lora)
    found: dict[str, Contender] = {DEFAULT: trainer, "Trainer, grouped": partial(trainer, grouped=True)}
    if trainers_only or not lora:
        return found
    if not work.written:
        return found | {"Trainer, grouped and compiled": partial(trainer, grouped=True, compiled=True)}
    return found if work.has_sources else found | {"TRL": partial(peers.contend_by_trl, work)}


def _limits(work: Workload) -> dict[str, Contender]:
    import torch

    has_onednn = not work.gpu and work.precision == "fp32" and torch.backends.mkldnn.is_available()
    return {name: partial(product_rates, work, onednn=name == "oneDNN") for name in _LIMITS[: 1 + has_onednn]}


def _line(name: str, kind: str, work: Workload, met: dict[str, _Meeting]) -> Line:
    rivals = {name: meeting for name, meeting in met.items() if kind in meeting.other.seconds}
    best = min(rivals, key=lambda name: rivals[name].lead(kind))
    tokens: Sequence[float] = [*map(work.tokens, work.rounds)]
    others = (
        f"{ratios(*each.seconds(kind))} over {name}, at {each.other.peak_mb['training']:,.0f} MB"
        for name, each in rivals.items()
    )
    return Line(
        work=name,
        speed=f"{ratios(tokens, rivals[best].seconds(kind)[1], ',.0f')} tokens/s",
        peer=best,
        lead=ratios(*rivals[best].seconds(kind)),
        lead_over_default=f"{rivals[DEFAULT].lead(kind):.2f}",
        memory=f"{rivals[best].pet.peak_mb['training']:,.0f}",
        share=rivals[best].share,
        share_of_default=rivals[DEFAULT].share,
        notes=["; ".join(others)],
    )
