"""A plan of pipeline stages."""

from collections.abc import Mapping
from typing import Any

from pet.config.schema import HardwareConfig
from pet.pipeline.costs import MB
from pet.pipeline.cuts import spelt
from pet.terminal.console import columns, out


def show_partition(record: Mapping[str, Any], asked: HardwareConfig, hardware: str) -> None:
    planned, stages = record["planned_for"], record["stages"]
    out.print(f"{planned['model']} with {planned['method']['name']} on {planned['task']}; {hardware}")
    out.print(f"Times and transfers are for a step of {planned['batch_size']} rows.\n")
    rows = [["block", "parameters", "trained", "forward ms", "backward ms", "activations MB", "hands on MB"]]
    rows += [
        [
            *(block["name"], f"{block['parameters']:,}", f"{block['trained']:,}"),
            *(f"{block[key]:,.1f}" for key in ("forward_ms", "backward_ms")),
            *(f"{block[key] / MB:,.2f}" for key in ("activation_bytes", "sent_bytes")),
        ]
        for block in record["blocks"]
    ]
    columns(out, rows, "lrrrrrr")
    out.print()
    if (virtual := record["virtual_stages"]) > 1:
        out.print(f"Each device has {virtual} virtual stages.")
    rows = [
        ["device", "blocks", "forward ms", "backward ms", "transfer ms", "total ms", "sends MB", "memory MB"]
    ]
    rows += [
        [
            *(str(number), spelt(stage["blocks"])),
            *(f"{stage[f'{key}_ms']:,.1f}" for key in ("forward", "backward", "transfer", "total")),
            *(f"{stage['sent_mb']:,.2f}", f"{stage['memory_mb']:,.0f}"),
        ]
        for number, stage in enumerate(stages)
    ]
    columns(out, rows, "llrrrrrr")
    out.print(f"Transfers are at {asked.bandwidth:g} GB/s, and memory is besides the libraries'.\n")
    count = record["micro_batches"]
    out.print(
        f"Expected speed-up over one device: {record['speedup']:.2f} "
        f"({record['step_ms']:,.0f} ms a step against {record['alone_ms']:,.0f}), "
        f"with {count} micro-batch{'es' if count > 1 else ''} under {asked.schedule}. "
        f"The bubble is {record['bubble']:.0%} of the stages' time.",
        style="bold",
    )
    out.print(
        f"Without a bubble, as in an asynchronous pipeline, it would be {record['bubble_free_speedup']:.2f}. "
        "pet's training is synchronous, and so exact."
    )
