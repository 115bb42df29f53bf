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
from pet.models.heads import LinearHead
from pet.models.heads.modules import ABSENT_CHOICE
from pet.models.loading import silent_transformers
from pet.shipping.averaging import add_averaging_block, can_add_block
from pet.shipping.card import model_card
from pet.shipping.exportable import Form, other_way
from pet.shipping.opening import OpenedRun
from pet.shipping.plain import check_rows, plain_logits
from pet.shipping.sentence_model import write_sentence_modules
from pet.shipping.trained import TrainedModel
from pet.system.files import write_atomically, write_json
from pet.system.tensors import share_like_folder, write_tensors
from pet.tasks import WritingTask

_TOLERANCE = 1e-3


@torch.no_grad()
def export(run: OpenedRun, folder: Path, merge: bool) -> tuple[Form, float]:
    """Write `folder` if the plain library reproduces pet's logits, and return by how much it differs."""
    trained = TrainedModel(run, device="cpu", exact=True)
    task, model, loader = run.tasks[0], trained.model, trained.loader
    rows = check_rows(run)

    refusal = f"Nothing was written. {other_way(run, merge)}"
    library: Form = "transformers" if merge else "peft"
    averages = isinstance(model.heads[0], LinearHead)
    if averages and not merge and not can_add_block(model, trained.method):
        kind, pooling = model.network.config.model_type, loader.options.pooling
        raise UserError(
            f"An adapter of peft={trained.method.name} can't give {kind} {pooling} pooling, which "
            f"transformers' classifier lacks; a run under model.pooling=null has no such limit. {refusal}"
        )
    if averages and not (loader.options.pooling == "mean" and model.architecture.can_average):
        library, averages = "sentence-transformers", False
    with _drafted(folder) as draft, silent_transformers():
        try:
            for last in [*model.head_layers().values()][-1:]:
                task.in_label_units(last.weight, last.bias)
            ours = model(trained.encode(rows).batch(range(len(rows)), torch.device("cpu")))
            model.network.config.update({key: task.fitted[key] for key in {*task.fitted} & {"thresholds"}})
            if isinstance(task, WritingTask):
                model.network.generation_config = model.generator.config(**task.search(model.max_length))
            block = add_averaging_block(model) if averages else None
            if merge:
                _write_merged(trained, draft, library)
            else:
                _write_adapter(trained, draft, block)
            _write_tokenizer(trained, draft)
            del trained, model
            theirs = plain_logits(run, loader, draft, library, rows)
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
        card = model_card(run, loader.auto_class.__name__, library, str(folder))
        write_atomically(draft / "README.md", card)
    return library, difference


def _write_merged(trained: TrainedModel, folder: Path, form: Form) -> None:
    model = trained.model
    trained.method.merge(model)
    if model.added_rows:
        model.added_rows.merge()
    if form == "sentence-transformers":
        model.architecture.base.save_pretrained(folder)
        write_sentence_modules(model, folder)
    else:
        model.network.save_pretrained(folder)
    for path in folder.glob("*.safetensors"):
        share_like_folder(path)


def _write_adapter(trained: TrainedModel, folder: Path, averaging_block: str | None) -> None:
    model, manifest, pretrained = trained.model, trained.run.artifact.manifest, trained.run.pretrained
    adapter, head = trained.method.peft_adapter(model), trained.run.tasks.heads[0]
    assert adapter
    config: Any = adapter.config
    config.task_type, config.inference_mode = head.peft_task_type, True
    if config.task_type == "QUESTION_ANS" and model.passes.takes_types and not config.is_prompt_learning:
        # peft's class for that task drops the token types, and its plain one does not.
        config.task_type = None
    config.base_model_name_or_path, config.revision = pretrained.name, pretrained.revision
    whole = model.head_parameters()
    if model.added_rows:
        # Of peft's methods, LoRA alone can carry single rows. All load whole tables.
        model.added_rows.merge()
        tables = {*model.architecture.word_weights}
        whole |= {name: p for name, p in model.network.named_parameters() if p in tables}
    config.modules_to_save = model.architecture.head_modules or None
    if averaging_block:
        # peft adds the block as a copy of the first, however the backbone was loaded, and then replaces it.
        model.network.config.num_hidden_layers -= 1
        config.layer_replication = [(0, model.network.config.num_hidden_layers), (0, 1)]
        config.modules_to_save.append(averaging_block)
        whole |= dict(model.network.get_submodule(averaging_block).named_parameters(averaging_block))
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
    notes |= {"pooling": manifest.build.pooling} if manifest.build.pooling else {}
    if averaging_block:
        notes["averaging"] = {"block": averaging_block, "head": [*model.head_layers()]}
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
