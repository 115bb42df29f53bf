"""Exports that need no pet: a peft adapter, or a plain transformers model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForMultipleChoice, AutoTokenizer

from pet.artifacts import peft_folder
from pet.artifacts.earlier import task_identity
from pet.data.rows import Row
from pet.errors import UserError, first_line
from pet.files import write_atomically, write_json
from pet.models.loading import silent_transformers
from pet.shipping.card import model_card
from pet.shipping.forms import other_way
from pet.shipping.opening import OpenedRun
from pet.shipping.trained import TrainedModel
from pet.tensors import share_like_folder, write_tensors

# An artifact has no texts, and the run's data may be on another machine.
_CHECK_TEXTS = [
    "Yes.",
    "The ferry left the harbour an hour late, and nobody on board seemed to mind.",
    "Is it true that 17 of the 40 shops have closed since May?",
    "no, she said: it was a small, dull, badly lit room with one chair in it and no window at all",
]
_TOLERANCE = 1e-3


@torch.no_grad()
def export(run: OpenedRun, folder: Path, merge: bool) -> float:
    """Write `folder` if the plain library reproduces pet's logits. Returns the largest difference."""
    trained = TrainedModel(run, device="cpu", exact=True)
    task, auto_class = run.tasks[0], trained.blueprint.auto_class
    shape, rows = task.head_shape(), []
    for number, (text, other) in enumerate(zip(_CHECK_TEXTS, reversed(_CHECK_TEXTS), strict=True)):
        choices = (other, text) if shape.choices else ()
        rows.append(Row(number, text, other if shape.pairs and not choices else None, None, choices))

    library = "transformers" if merge else "peft"
    refusal = f"Nothing was written. {other_way(run, merge)}"
    with _drafted(folder) as draft, silent_transformers():
        try:
            last = [*trained.model.head_layers().values()][-1]
            task.in_label_units(last.weight, last.bias)
            ours = trained.logits(trained.encode(rows))[:, : 2 if shape.choices else None]
            trained.model.network.config.update(
                {key: task.fitted[key] for key in {*task.fitted} & {"thresholds"}}
            )
            (_write_merged if merge else _write_adapter)(trained, draft)
            _write_tokenizer(trained, draft)
            del trained
            theirs = _plain_logits(run, auto_class, draft, merge, rows)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Whatever the library raises here, it would raise for the user.
            raise UserError(
                f"Plain {library} can't run this model ({first_line(error)}). {refusal}"
            ) from error
        difference = float((theirs - ours).abs().max())
        if not difference <= _TOLERANCE * max(1.0, float(ours.abs().max())):
            raise UserError(
                f"In plain {library}, this model's logits differ from pet's by {difference:.2g}. {refusal}"
            )
        write_atomically(draft / "README.md", model_card(run, auto_class.__name__, merge, str(folder)))
    return difference


def _write_merged(trained: TrainedModel, folder: Path) -> None:
    trained.method.merge(trained.model)
    trained.model.network.save_pretrained(folder)
    for path in folder.glob("*.safetensors"):
        share_like_folder(path)


def _write_adapter(trained: TrainedModel, folder: Path) -> None:
    model, manifest = trained.model, trained.run.artifact.manifest
    adapter = trained.method.peft_adapter(model)
    assert adapter
    config: Any = adapter.config
    config.task_type, config.inference_mode = "SEQ_CLS", True
    config.base_model_name_or_path, config.revision = (
        trained.run.checkpoint.name,
        trained.run.checkpoint.revision,
    )
    head = model.head_parameters()
    config.modules_to_save = model.architecture.head_modules
    # peft wraps a model with virtual tokens once, and one with adapted layers twice.
    prefix = "base_model." if config.is_prompt_learning else peft_folder.PREFIX
    config.save_pretrained(folder)
    write_tensors(
        folder / peft_folder.WEIGHTS, adapter.tensors | {prefix + name: p for name, p in head.items()}
    )
    # The adapter's own config has no place for the label names.
    model.network.config.save_pretrained(folder)
    notes = {"task": task_identity(manifest.task), "backbone_fingerprint": manifest.backbone.fingerprint}
    write_json(folder / peft_folder.NOTES, {"format": peft_folder.NOTES_FORMAT, **notes})


def _write_tokenizer(trained: TrainedModel, folder: Path) -> None:
    """With the run's length, so that `truncation=True` cuts where pet does."""
    tokenizer = deepcopy(trained.blueprint.tokenizer)
    tokenizer.model_max_length = trained.model.max_length
    tokenizer.save_pretrained(folder)


def _plain_logits(run: OpenedRun, auto_class: Any, folder: Path, merge: bool, rows: list[Row]) -> Tensor:
    """Loads the export as its model card says to."""
    if merge:
        model = auto_class.from_pretrained(folder)
    else:
        from peft import PeftModel

        config = AutoConfig.from_pretrained(folder)
        base = auto_class.from_pretrained(run.checkpoint.folder, config=config, ignore_mismatched_sizes=True)
        model = PeftModel.from_pretrained(base, folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = []
    for row in rows:
        for pair in row.choices or [row.text_pair]:
            inputs = tokenizer(row.text, pair, truncation=True, return_tensors="pt")
            if auto_class is AutoModelForMultipleChoice:
                inputs = {name: tensor[None] for name, tensor in inputs.items()}
            logits.append(model.eval()(**inputs).logits)
    return torch.cat(logits).reshape(len(rows), -1)


@contextmanager
def _drafted(folder: Path) -> Iterator[Path]:
    """A folder that takes the place of `folder`, which is absent or empty, once it is whole."""
    draft = folder.resolve().with_name(f".pet-export-{uuid4().hex}")
    try:
        draft.mkdir(parents=True)
        yield draft
        if folder.is_dir():  # It may be someone's working directory, and so must stay the same one.
            for path in draft.iterdir():
                shutil.move(path, folder)
        else:
            draft.rename(folder)
    except OSError as error:
        raise UserError(
            f"Can't write {folder}: {error.strerror or first_line(error)}. Choose another folder."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
