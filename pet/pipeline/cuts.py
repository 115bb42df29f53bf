"""Cuts that are given and not searched for: by hand, or in a `partition.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from pet.config.schema import HardwareConfig
from pet.errors import UserError, did_you_mean, first_line
from pet.pipeline.costs import Costs

FILE, FORMAT = "partition.json", 2


def partition_record(costs: Costs, cuts: Sequence[int], planned_for: dict[str, Any]) -> dict[str, Any]:
    profile, stages, step_ms = costs.profile, costs.stages(cuts), costs.step_ms(cuts)
    blocks = [
        asdict(block) | {"parameters": own.parameters, "trained": own.trained}
        for number, block in enumerate(profile.blocks)
        for own in [costs.stage(range(number, number + 1), 1)]
    ]
    return {
        "format": FORMAT,
        "planned_for": planned_for,
        "cuts": [profile.blocks[cut].name for cut in cuts],
        "virtual_stages": costs.virtual,
        "micro_batches": profile.micro_batches,
        "step_ms": step_ms,
        "alone_ms": costs.alone_ms,
        "speedup": costs.alone_ms / step_ms,
        "bubble": max(0.0, 1 - sum(stage.total_ms for stage in stages) / len(stages) / step_ms),
        "bubble_free_speedup": costs.alone_ms / max(stage.total_ms for stage in stages),
        "stages": [asdict(stage) | {"total_ms": stage.total_ms} for stage in stages],
        "blocks": blocks,
    }


def read_partition(place: str) -> dict[str, Any]:
    """Read the file, or the one in that folder. Of its keys, only `cuts` must be there."""
    path = Path(place).expanduser()
    path = path / FILE if path.is_dir() else path
    hint = "`pet partition` writes one; or drop hardware.partition."
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Can't read the plan {path} ({first_line(error)}). {hint}") from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise UserError(f"{path} is no plan of pipeline stages. {hint}")
    if record["format"] > FORMAT:
        raise UserError(
            f"{path} has format {record['format']}, from a newer pet. Upgrade pet, or plan again."
        )
    if not isinstance(cuts := record.get("cuts"), list) or not all(isinstance(cut, str) for cut in cuts):
        raise UserError(f"{path} lacks its `cuts`, a list of the names of blocks. {hint}")
    virtual = record.setdefault("virtual_stages", 1)  # Format 1 has one stage for each process.
    if not isinstance(virtual, int) or virtual < 1:
        raise UserError(f"{path} has virtual_stages={virtual!r}, which must be 1 or more. {hint}")
    return record


def given_virtual(asked: HardwareConfig) -> int | None:
    """Return each process's number of stages, unless the planner is to choose it."""
    if asked.partition:
        planned = read_partition(asked.partition)["virtual_stages"]
        if asked.virtual_stages not in ("auto", planned):
            raise UserError(f"{asked.partition} has virtual_stages={planned}. Drop hardware.virtual_stages.")
        return planned
    if asked.virtual_stages == "auto":
        return None if asked.cuts is None else 1
    return asked.virtual_stages


def given_cuts(asked: HardwareConfig) -> list[str] | None:
    """Return the name of the first block of each stage but the first."""
    if asked.partition:
        return read_partition(asked.partition)["cuts"]
    if asked.cuts is None:
        return None
    cuts = asked.cuts if isinstance(asked.cuts, list) else [asked.cuts]
    return [
        f"layer.{cut}" if isinstance(cut, int) else {"decoder": "decoder.embeddings"}.get(cut, cut)
        for cut in cuts
    ]


def numbered(asked: HardwareConfig, blocks: Sequence[str], processes: int) -> list[int] | None:
    """Check the given cuts against the model's blocks, or return None if they are to be searched for."""
    if (cuts := given_cuts(asked)) is None:
        virtual = given_virtual(asked) or 1
        if (stages := processes * virtual) > len(blocks):
            key, most = (
                ("processes", len(blocks))
                if processes > len(blocks)
                else ("virtual_stages", len(blocks) // processes)
            )
            raise UserError(
                f"{stages} stages are more than this model's {len(blocks)} blocks ({spelt(blocks)}). "
                f"Use hardware.{key}={most} or fewer."
            )
        return None
    source = f"The plan {asked.partition}" if asked.partition else "hardware.cuts"
    for cut in cuts:
        if cut not in blocks:
            raise UserError(
                f"{source} names the block '{cut}', which this model lacks.{did_you_mean(cut, blocks)} "
                f"Its blocks are {spelt(blocks)}."
            )
    numbers = [*map(blocks.index, cuts)]
    if any(earlier >= later for earlier, later in pairwise([0, *numbers])):
        raise UserError(
            f"{source} leaves a stage empty. Name the first block of each stage but the first, in the "
            f"model's order: {spelt(blocks)}."
        )
    return numbers


def spelt(blocks: Sequence[str]) -> str:
    """Abbreviate the blocks, as in `embeddings, layer.0-5`."""
    runs: list[list[str]] = []
    for name in blocks:
        stack, _, number = name.rpartition(".")
        if runs and number.isdigit() and runs[-1][-1] == f"{stack}.{int(number) - 1}":
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(f"{run[0]}-{run[-1].rpartition('.')[2]}" if run[1:] else run[0] for run in runs)


def given_processes(asked: HardwareConfig) -> int | None:
    if (cuts := given_cuts(asked)) is None:
        return None
    processes, left = divmod(len(cuts) + 1, virtual := given_virtual(asked) or 1)
    if left or (processes == 1 and virtual > 1):
        raise UserError(
            f"{asked.partition or 'hardware.cuts'} makes {len(cuts) + 1} stages, which can't be dealt "
            f"to two or more processes as {virtual} each. Give {2 * virtual - 1} cuts for two."
        )
    return processes
