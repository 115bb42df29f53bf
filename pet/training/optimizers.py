"""The optimizers, over groups that differ in learning rate and weight decay."""

from collections.abc import Collection
from typing import Any

import torch

from pet.config.schema import OptimizerConfig
from pet.hardware.sharding import by_kind
from pet.methods import Phase
from pet.models.model import Model
from pet.system.logs import log
from pet.training.muon import MuonWithAdamW


def make_optimizer(config: OptimizerConfig, model: Model, phase: Phase) -> torch.optim.Optimizer:
    """Optimize the phase's parameters, the head and added tokens. The schedule scales each `peak_lr`."""
    assert config.lr
    assert config.head_lr
    norms = {id(parameter) for module in model.architecture.norms for parameter in module.parameters()}
    groups: list[dict[str, Any]] = []
    for named, base_lr in (
        (phase.parameters, config.lr * phase.lr_share),
        (model.always_trained(), config.head_lr),
    ):
        alike: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for name, parameter in named.items():
            exempt = name.endswith(".bias") or id(parameter) in norms or name in phase.own_lrs
            factor = model.lr_factors.get(parameter, 1)
            decay = 0.0 if exempt else config.weight_decay / factor
            alike.setdefault((phase.own_lrs.get(name, base_lr * factor), decay), []).append(parameter)
        groups += [
            {"params": kind, "lr": lr, "peak_lr": lr, "weight_decay": decay}
            for (lr, decay), members in alike.items()
            for kind in by_kind(members)
        ]

    adam: dict[str, Any] = {"betas": config.betas, "eps": config.eps}
    match config.name:
        case "adamw":
            return torch.optim.AdamW(groups, fused=True, **adam)
        case "adam":
            return torch.optim.Adam(groups, fused=True, **adam)
        case "radam":
            return torch.optim.RAdam(groups, decoupled_weight_decay=True, **adam)
        case "sgd":
            return torch.optim.SGD(groups, momentum=config.momentum or 0.0)
        case "muon":
            return MuonWithAdamW(groups, _matrices(model, phase), config.momentum or 0.0, **adam)
        case "adafactor":
            # torch's version scales each step by the size of the weights, which stalls those that start at 0.
            from transformers.optimization import Adafactor

            return Adafactor(groups, lr=config.lr, relative_step=False, scale_parameter=False)


def _matrices(model: Model, phase: Phase) -> Collection[torch.Tensor]:
    """Return what Muon suits: the backbone's matrices, other than tables that are read a row at a time."""
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    matrices = {p for name, p in phase.parameters.items() if p.dim() == 2 and name not in phase.own_lrs}
    matrices = {p for p in matrices if min(p.shape) > 1} - {*tables, *model.architecture.word_weights}
    if phase.selectable and not matrices:
        log.warning("This method trains no matrix of the backbone, so optimizer=muon acts as AdamW.")
    return matrices
