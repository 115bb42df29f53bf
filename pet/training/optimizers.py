"""The optimizers, over groups that differ in learning rate and weight decay."""

from typing import Any

import torch

from pet.config.schema import OptimizerConfig
from pet.hardware.sharding import by_kind
from pet.methods import Phase
from pet.models.model import Model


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
        case "adafactor":
            # torch's version scales each step by the size of the weights, which stalls those that start at 0.
            from transformers.optimization import Adafactor

            return Adafactor(groups, lr=config.lr, relative_step=False, scale_parameter=False)
