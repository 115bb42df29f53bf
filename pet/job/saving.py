"""Writing a trained model's artifact."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save

from pet.artifacts.manifest import ADDED, BPE, DELTA, HEAD, INIT, SEEN, Backbone, Manifest, Predicting
from pet.config.typed import as_plain
from pet.data.copies import keys_of
from pet.job.preparation import Preparation
from pet.system.files import size_of, write_atomically
from pet.system.tensors import write_tensors
from pet.training.strategies import Strategy


def save_artifact(prepared: Preparation, strategy: Strategy, run: Path | None) -> int:
    """Return its size in bytes. The processes without a folder only hand over their parts."""
    plan, model, initial = prepared.plan, strategy.model, prepared.recipe.initial
    with torch.no_grad():
        parts = {
            DELTA: plan.method.delta(model),
            HEAD: model.head_parameters(),
            ADDED: model.added_parameters(),
        }
        files = {file: strategy.state(tensors) for file, tensors in parts.items()}
    if run is None:
        return 0
    (folder := run / "artifact").mkdir(exist_ok=True)
    for file, tensors in files.items():
        if tensors or file != ADDED:
            write_tensors(folder / file, tensors)
    if initial:
        initial.saved.copy_to(folder / INIT, merged=not initial.continues)
    if plan.model.bpe:
        write_atomically(folder / BPE, plan.model.bpe)
    own = keys_of(row for examples in prepared.of_each_task("train") for row in examples.rows)
    seen = {"own": own, "earlier": initial.saved.seen() if initial else own[:0]}
    write_atomically(folder / SEEN, save({part: np.unique(keys) for part, keys in seen.items()}))
    hardware, limits = plan.hardware, strategy.micro_batches
    Manifest(
        backbone=Backbone.of(plan.model.pretrained),
        build=plan.model.options,
        method={"_target_": plan.config.peft["_target_"], **as_plain(plan.method)},
        task=plan.config.task,
        fitted=plan.tasks.fitted,
        max_length=plan.config.data.length,
        seed=plan.config.seed,
        predicting=Predicting(
            hardware.gpu, hardware.precision, model.passes.packed, limits.rows, limits.tokens
        ),
        sources=plan.spec["sources"],
    ).write(folder)
    return size_of(folder)
