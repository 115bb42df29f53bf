"""The export for ONNX Runtime: one graph from token ids to logits, whatever the method and the head."""

import logging
import shutil
import warnings
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import torch

from pet.data.batches import Batch
from pet.data.rows import Row
from pet.errors import UserError, first_line
from pet.models.loading import silent_transformers
from pet.models.tracing import Traceable
from pet.shipping.card import model_card
from pet.shipping.destination import drafted_folder
from pet.shipping.exportable import Destination, other_way
from pet.shipping.onnx_model import OnnxModel, padded, seconds_per_batch
from pet.shipping.onnx_usage import onnx_usage
from pet.shipping.opening import OpenedRun
from pet.shipping.plain import Reference, check_rows
from pet.shipping.trained import TrainedModel
from pet.system.files import write_atomically, write_json
from pet.system.logs import quiet

_GRAPH = "model.onnx"
_OPSET = 17
_TIMED_ROWS = 32
_CPU = torch.device("cpu")


class Quantized(NamedTuple):
    """Each pair has the figure in fp32, and then that in int8."""

    metric: str
    rows: int
    scores: Sequence[float]
    seconds: Sequence[float]

    def __str__(self) -> str:
        (before, after), (slow, fast) = self.scores, self.seconds
        return (
            f"In int8, {self.metric} on {self.rows:,} validation rows goes from {before:.4f} to {after:.4f} "
            f"({after - before:+.4f}). On the exporting machine it is {slow / fast:.2f} times as fast: "
            f"{1000 * fast:.1f} ms against {1000 * slow:.1f} ms for a row on its own."
        )


@torch.no_grad()
def export_onnx(
    run: OpenedRun, destination: Destination, task_index: int, validation: Sequence[Row] | None
) -> tuple[float, Quantized | None]:
    """Write the folder, and return how far its logits are from pet's. With `validation`, quantize it."""
    trained, task = TrainedModel(run, device="cpu", exact=True), run.tasks[task_index]
    model, rows = trained.model, check_rows(run, task_index)
    refusal = f"Nothing was written. {other_way(run, 'onnx')}"
    layers = [
        layer
        for name, layer in model.head_layers().items()
        if not run.tasks.several or name.startswith(f"heads.{task_index}.")
    ]
    task.in_label_units(layers[-1].weight, layers[-1].bias)
    examples = trained.encode(rows, task_index)
    # The graph is traced on one shape, and checked on others.
    sample, *batches = (examples.batch(places, _CPU) for places in ([0, 2], range(len(rows)), [0]))
    ours = Reference(torch.cat([*map(model, batches)]))
    with (
        drafted_folder(destination.folder) as draft,
        silent_transformers(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            _trace(trained, sample, draft / _GRAPH)
            graph = OnnxModel(draft / _GRAPH, model)
            theirs = torch.cat([*map(graph, batches)])
        except (OSError, MemoryError):
            raise
        except Exception as error:  # The exporter's and the runtime's errors share no base class.
            raise UserError(f"ONNX can't run this model ({first_line(error)}). {refusal}") from error
        if fault := ours.fault_of(theirs):
            raise UserError(f"In ONNX Runtime, this model's {fault}. {refusal}")
        quantized = None if validation is None else _quantize(trained, graph, draft, validation, task_index)

        tokenizer = deepcopy(trained.loader.tokenizer.backend_tokenizer)
        tokenizer.enable_truncation(model.max_length)
        tokenizer.enable_padding(pad_id=model.network.config.pad_token_id)
        tokenizer.save(str(draft / "tokenizer.json"))
        head = run.tasks.heads[task_index]
        settings = {"id2label": head.settings["id2label"], "max_length": model.max_length}
        write_json(
            draft / "config.json",
            settings | {key: task.fitted[key] for key in {*task.fitted} & {"thresholds"}},
        )
        code = onnx_usage(head, destination, graph.input_names)
        card = model_card(run, "onnx", code, task_index=task_index, remark=str(quantized or ""))
        write_atomically(draft / "README.md", card)
    return ours.difference(theirs), quantized


def _trace(trained: TrainedModel, sample: Batch, path: Path) -> None:
    model = trained.model
    if trained.method.merges:
        trained.method.merge(model)
    if model.added_rows:
        model.added_rows.merge()
    module = Traceable(model, sample.task_index).eval()
    inputs = tuple(padded(sample, module.input_names, model.network.config.pad_token_id).values())
    axes = {0: "sequences", 1: "tokens"}
    of_logits = axes if module(*inputs).dim() == 3 else {0: axes[0]}
    torch.onnx.export(
        module,
        inputs,
        path,
        input_names=module.input_names,
        output_names=["logits"],
        dynamic_axes={"logits": of_logits, **dict.fromkeys(module.input_names, axes)},
        opset_version=_OPSET,
        dynamo=False,
    )


def _quantize(
    trained: TrainedModel, exact: OnnxModel, folder: Path, validation: Sequence[Row], task_index: int
) -> Quantized:
    """Replace the graph by one whose matmuls are in int8, and measure both."""
    from onnxruntime.quantization import quantize_dynamic

    is_split = len([*folder.iterdir()]) > 1  # The weights of a graph beyond 2 GB lie in further files.
    (aside := folder / "int8").mkdir()
    with quiet(logging.getLogger().name):
        # Without VNNI, x86 processors overflow on weights that use all eight bits.
        quantize_dynamic(
            folder / _GRAPH,
            aside / _GRAPH,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            use_external_data_format=is_split,
        )
    graphs, metric = (
        [exact, OnnxModel(aside / _GRAPH, trained.model)],
        trained.run.tasks[task_index].config.metric,
    )
    task = trained.run.tasks[task_index]
    # `in_label_units` has moved these into the graph.
    task.fitted = {
        key: value for key, value in task.fitted.items() if key not in ("temperature", "mean", "sd")
    }
    scores = [trained.metrics(validation, task_index, graph)[metric] for graph in graphs]
    timed = trained.encode(validation[:: 1 + len(validation) // _TIMED_ROWS], task_index)
    seconds = seconds_per_batch(graphs, [timed.batch([row], _CPU) for row in range(len(timed))])
    for path in {*folder.iterdir()} - {aside}:
        path.unlink()
    for path in aside.iterdir():
        shutil.move(path, folder)
    aside.rmdir()
    return Quantized(metric, len(validation), scores, seconds)
