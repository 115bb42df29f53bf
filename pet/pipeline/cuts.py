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

FILE, FORMAT = "partition.json", 1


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
        "micro_batches": profile.micro_batches,
        "step_ms": step_ms,
        "alone_ms": costs.alone_ms,
        "speedup": costs.alone_ms / step_ms,
        "bubble": max(0.0, 1 - sum(stage.total_ms for stage in stages) / len(stages) / step_ms),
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
    return record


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


def numbered(asked: HardwareConfig, blocks: Sequence[str], stages: int) -> list[int] | None:
    """Check the given cuts against the model's blocks, or return None if they are to be searched for."""
    if (cuts := given_cuts(asked)) is None:
        if stages > len(blocks):
            raise UserError(
                f"{stages} stages are more than this model's {len(blocks)} blocks ({spelt(blocks)}). "
                f"Use hardware.processes={len(blocks)} or fewer."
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
        if runs and name[-1].isdigit() and runs[-1][-1][-1].isdigit():
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(f"{run[0]}-{run[-1].rpartition('.')[2]}" if run[1:] else run[0] for run in runs)


def given_stages(asked: HardwareConfig) -> int | None:
    return None if (cuts := given_cuts(asked)) is None else len(cuts) + 1
