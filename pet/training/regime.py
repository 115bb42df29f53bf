"""`train.regime`: the segments of a run that differ in their optimizer, learning rates or schedule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pet.config.compose import optimizer_defaults
from pet.config.schema import Config, LrSchedule, OptimizerConfig, RegimeEntry
from pet.errors import UserError


@dataclass(frozen=True)
class Segment:
    after: int  # So many steps come before it.
    optimizer: OptimizerConfig  # Both learning rates are filled in.
    schedule: LrSchedule
    warmup: float
    since: int  # So many steps come before its schedule, which may have begun in an earlier segment.


def segments_of(
    config: Config, steps_in: Callable[[float], int], with_lrs: Callable[[OptimizerConfig], OptimizerConfig]
) -> list[Segment]:
    """List the segments. The first has the config's own keys, and any entry for the very start on top."""
    entries = config.train.regime
    starts = [steps_in(entry.epoch) if entry.epoch is not None else entry.step or 0 for entry in entries]
    for number in range(1, len(starts)):
        if starts[number] <= starts[number - 1]:
            raise UserError(
                f"Entry {number + 1} of train.regime holds after step {starts[number]:,}, and the one "
                f"before it after step {starts[number - 1]:,}. List them in order, each at a step of its own."
            )
    first = Segment(0, config.optimizer, config.train.schedule, config.train.warmup, 0)
    if starts[:1] == [0]:
        for key in ("lr", "head_lr"):
            if len({getattr(entries[0], key), getattr(config.optimizer, key)} - {None}) > 1:
                raise UserError(
                    f"train.regime sets {key} from the start, and so does optimizer.{key} or tune. Drop one."
                )
        first = _next(first, entries[0], 0, 1)
    segments = [replace(first, optimizer=with_lrs(first.optimizer))]
    for number, (entry, after) in enumerate(zip(entries, starts, strict=True), start=1):
        if after:
            segments.append(_next(segments[-1], entry, after, number))
    return segments


def _next(before: Segment, entry: RegimeEntry, after: int, number: int) -> Segment:
    old, where = before.optimizer, f"Entry {number} of train.regime"
    name = entry.optimizer or old.name
    own = OptimizerConfig.own_keys(name)
    values: dict[str, Any] = {}
    if name != old.name:
        values = {"name": name, "betas": None, "eps": None, "momentum": None} | optimizer_defaults(name)
        if "sgd" in (name, old.name) and entry.lr is None:
            raise UserError(
                f"{where} goes from {old.name} to {name}, whose learning rates differ. Give it an lr."
            )
    if after and entry.lr and old.lr and old.head_lr:
        # The head keeps its share of the learning rate, which is for Adam alone.
        values["head_lr"] = entry.lr if name == "sgd" else float(f"{old.head_lr * entry.lr / old.lr:.6g}")
    for key in ("lr", "head_lr", "weight_decay", "momentum", "betas", "eps"):
        if (value := getattr(entry, key)) is not None:
            if key in ("momentum", "betas", "eps") and key not in own:
                raise UserError(
                    f"{where} sets {key}, which {name} does not have. Drop it, or set its optimizer."
                )
            values[key] = value
    segment = replace(before, after=after, optimizer=replace(old, **values))
    if entry.schedule is None and entry.warmup is None:
        return segment
    warmup = (0.0 if after else before.warmup) if entry.warmup is None else entry.warmup
    return replace(segment, schedule=entry.schedule or before.schedule, warmup=warmup, since=after)
