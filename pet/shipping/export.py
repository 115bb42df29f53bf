"""Exports that need no pet: a peft adapter, or a plain transformers model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from pet.artifacts import peft_folder
from pet.artifacts.saved_weights import task_identity
from pet.errors import UserError, first_line
from pet.models.heads.modules import ABSENT_CHOICE
from pet.models.loading import silent_transformers
from pet.shipping.card import model_card
from pet.shipping.exportable import other_way
from pet.shipping.opening import OpenedRun
from pet.shipping.plain import check_rows, plain_logits
from pet.shipping.trained import TrainedModel
from pet.system.files import write_atomically, write_json
from pet.system.tensors import share_like_folder, write_tensors
from pet.tasks import WritingTask

_TOLERANCE = 1e-3


@torch.no_grad()
def export(run: OpenedRun, folder: Path, merge: bool) -> float:
    """Write `folder` if the plain library reproduces pet's logits. Returns the largest difference."""
    trained = TrainedModel(run, device="cpu", exact=True)
    task, model, loader = run.tasks[0], trained.model, trained.loader
    rows = check_rows(run)

    library = "transformers" if merge else "peft"
    refusal = f"Nothing was written. {other_way(run, merge)}"
    with _drafted(folder) as draft, silent_transformers():
        try:
            for last in [*model.head_layers().values()][-1:]:
                task.in_label_units(last.weight, last.bias)
            ours = model(trained.encode(rows).batch(range(len(rows)), torch.device("cpu")))
            model.network.config.update({key: task.fitted[key] for key in {*task.fitted} & {"thresholds"}})
            if isinstance(task, WritingTask):
                model.network.generation_config = model.generator.config(**task.search(model.max_length))
            (_write_merged if merge else _write_adapter)(trained, draft)
            _write_tokenizer(trained, draft)
            del trained, model
            theirs = plain_logits(run, loader, draft, merge, rows)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Whatever the library raises here, it would raise for the user.
            raise UserError(
                f"Plain {library} can't run this model ({first_line(error)}). {refusal}"
            ) from error
        difference = float((theirs - ours).abs().max())
        largest = float(ours[ours != ABSENT_CHOICE].abs().max())
        if not difference <= _TOLERANCE * max(1.0, largest):
            raise UserError(
                f"In plain {library}, this model's logits differ from pet's by {difference:.2g}. {refusal}"
            )
        card = model_card(run, loader.auto_class.__name__, merge, str(folder))
        write_atomically(draft / "README.md", card)
    return difference


def _write_merged(trained: TrainedModel, folder: Path) -> None:
    model = trained.model
    trained.method.merge(model)
    if model.added_rows:
        model.added_rows.merge()
    model.network.save_pretrained(folder)
    for path in folder.glob("*.safetensors"):
        share_like_folder(path)


def _write_adapter(trained: TrainedModel, folder: Path) -> None:
    model, manifest, pretrained = trained.model, trained.run.artifact.manifest, trained.run.pretrained
    adapter, head = trained.method.peft_adapter(model), model.heads[0]
    assert adapter
    config: Any = adapter.config
    config.task_type, config.inference_mode = head.peft_task_type, True
    config.base_model_name_or_path, config.revision = pretrained.name, pretrained.revision
    whole = model.head_parameters()
    if model.added_rows:
        # Of peft's methods, LoRA alone can carry single rows. All load whole tables.
        model.added_rows.merge()
        tables = {*model.architecture.word_weights}
        whole |= {name: p for name, p in model.network.named_parameters() if p in tables}
    config.modules_to_save = model.architecture.head_modules or None
    # peft wraps a model with virtual tokens once, and one with adapted layers twice.
    prefix = "base_model." if config.is_prompt_learning else peft_folder.PREFIX
    config.save_pretrained(folder)
    write_tensors(
        folder / peft_folder.WEIGHTS, adapter.tensors | {prefix + name: p for name, p in whole.items()}
    )
    # The adapter's own config has no place for the label names, or for the way to search.
    model.network.config.save_pretrained(folder)
    if model.network.can_generate():
        model.network.generation_config.save_pretrained(folder)
    notes = {"task": task_identity(manifest.task), "backbone_fingerprint": manifest.backbone.fingerprint}
    notes["split_by"] = manifest.task.split_by
    notes |= {"added_tokens": manifest.build.added_tokens} if model.added_rows else {}
    write_json(folder / peft_folder.NOTES, {"format": peft_folder.NOTES_FORMAT, **notes})


def _write_tokenizer(trained: TrainedModel, folder: Path) -> None:
    """Save it with the run's length, so that `truncation=True` cuts where pet does."""
    tokenizer = deepcopy(trained.loader.tokenizer)
    tokenizer.model_max_length = trained.model.max_length
    tokenizer.save_pretrained(folder)


@contextmanager
def _drafted(folder: Path) -> Iterator[Path]:
    """Give a folder that replaces `folder`, which is absent or empty, once it is whole."""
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
