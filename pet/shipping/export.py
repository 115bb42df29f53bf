"""Exports that need no pet: a peft adapter, or a plain transformers model."""

import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pet.errors import UserError, first_line
from pet.models.heads import LinearHead
from pet.models.loading import silent_transformers
from pet.shipping.adapter_folder import add_shortcuts, needs_backbone, write_adapter, write_backbone
from pet.shipping.averaging import add_averaging_block, can_add_block
from pet.shipping.card import model_card, usage
from pet.shipping.destination import drafted_folder
from pet.shipping.exportable import Destination, Form, other_way
from pet.shipping.opening import OpenedRun
from pet.shipping.plain import Reference, check_rows, plain_backbone, plain_logits, plain_model
from pet.shipping.sentence_model import write_sentence_modules
from pet.shipping.trained import TrainedModel
from pet.system.files import write_atomically
from pet.system.tensors import share_like_folder
from pet.tasks import WritingTask


class Exported(NamedTuple):
    form: Form
    difference: float  # Its logits differ from pet's by this much at most.
    calls: list[str]  # Each of these loads an adapter in one line.


@torch.no_grad()
def export(run: OpenedRun, destination: Destination, merge: bool, bf16: bool, adapter_only: bool) -> Exported:
    """Write the folder, if the plain library reproduces pet's logits."""
    trained, rows = TrainedModel(run, device="cpu", exact=True), check_rows(run)
    task, model, loader = run.tasks[0], trained.model, trained.loader
    refusal = f"Nothing was written. {other_way(run, 'merged' if merge else 'adapter')}"
    form: Form = "transformers" if merge else "peft"
    dtype = torch.bfloat16 if bf16 else torch.float32
    averages = isinstance(model.heads[0], LinearHead)
    if averages and not merge and not can_add_block(model, trained.method):
        kind, pooling = model.network.config.model_type, loader.options.pooling
        raise UserError(
            f"An adapter of peft={trained.method.name} can't give {kind} {pooling} pooling, which "
            f"transformers' classifier lacks; a run under model.pooling=null has no such limit. {refusal}"
        )
    if averages and not (loader.options.pooling == "mean" and model.architecture.can_average):
        form, averages = "sentence-transformers", False
    with (
        drafted_folder(destination.folder) as draft,
        silent_transformers(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            for last in [*model.head_layers().values()][-1:]:
                task.in_label_units(last.weight, last.bias)
            ours = Reference(model(trained.encode(rows).batch(range(len(rows)), torch.device("cpu"))), bf16)
            model.network.config.update({key: task.fitted[key] for key in {*task.fitted} & {"thresholds"}})
            if isinstance(task, WritingTask):
                search = task.search(model.max_length) | {"max_new_tokens": trained.longest_reply}
                model.network.generation_config = model.generator.config(**search)
            block = add_averaging_block(model) if averages else None
            if merge:
                _write_merged(trained, draft, form, dtype)
            else:
                write_adapter(trained, draft, block, dtype)
            _write_tokenizer(trained, draft)
            del trained, model
            if not merge and not adapter_only and needs_backbone(run):
                write_backbone(plain_backbone(run, loader, draft), draft, dtype)
            theirs = plain_logits(run, plain_model(run, loader, draft, form), draft, rows)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Whatever the library raises here, it would raise for the user.
            raise UserError(f"Plain {form} can't run this model ({first_line(error)}). {refusal}") from error
        if fault := ours.fault_of(theirs):
            raise UserError(f"In plain {form}, this model's {fault}. {refusal}")

        def fault_of(loaded: Any) -> str | None:
            return (fault := ours.fault_of(plain_logits(run, loaded, draft, rows))) and f"its {fault}"

        calls = [] if merge or adapter_only else add_shortcuts(run, loader, draft, destination, fault_of)
        code = usage(
            run, loader.auto_class.__name__, form, destination, {path.name for path in draft.iterdir()}
        )
        write_atomically(draft / "README.md", model_card(run, form, code, calls))
    return Exported(form, ours.difference(theirs), calls)


def _write_merged(trained: TrainedModel, folder: Path, form: Form, dtype: torch.dtype) -> None:
    model = trained.model
    trained.method.merge(model)
    if model.added_rows:
        model.added_rows.merge()
    if form == "sentence-transformers":
        model.architecture.base.to(dtype).save_pretrained(folder)
        write_sentence_modules(model, folder)
    else:
        model.network.to(dtype).save_pretrained(folder)
    for path in folder.glob("*.safetensors"):
        share_like_folder(path)


def _write_tokenizer(trained: TrainedModel, folder: Path) -> None:
    """Save it with the run's length, so that `truncation=True` cuts where pet does."""
    tokenizer = deepcopy(trained.loader.tokenizer)
    tokenizer.model_max_length = trained.model.max_length
    tokenizer.save_pretrained(folder, save_jinja_files=False)  # Ollama finds no chat template in such a file.
