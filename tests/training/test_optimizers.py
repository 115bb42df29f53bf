import pytest
import torch

from pet.config.command import CONF
from pet.methods import Phase
from pet.training.optimizers import make_optimizer
from tests.samples import PACKABLE, losses, model_of

OPTIMIZERS = sorted(path.stem for path in CONF.glob("optimizer/*.yaml"))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_lowers_the_loss(run, name):
    # RAdam's rectification keeps its first hundreds of steps short.
    rate = ["optimizer.lr=0.05"] if name in ("sgd", "radam") else []
    curve = losses(run(f"optimizer={name}", "train.epochs=8", "model.dropout=0", *rate))
    assert sum(curve[-6:]) < 0.9 * sum(curve[:6])


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("architecture", [PACKABLE[0], *PACKABLE[3:]])
def test_weight_decay_spares_biases_and_norms(job, model_folder, name, architecture):
    settings = [f"optimizer={name}", "optimizer.lr=0.01", "optimizer.weight_decay=0.5", "peft=full"]
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", *settings)
    optimizer = make_optimizer(
        prepared.plan.schedule.optimizer, model, Phase("", model.backbone_parameters(), 1)
    )
    assert type(optimizer).__name__.lower().removesuffix("withadamw") == name
    for parameter in model.parameters():
        torch.nn.init.ones_(parameter)
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    for key, parameter in model.named_parameters():
        assert (parameter == 1).all() if parameter.dim() == 1 else (parameter < 1).all(), key


def test_options_reach_the_optimizer(job):
    prepared, model = model_of(*job, "optimizer=radam", "optimizer.betas=[0.8,0.9]", "optimizer.eps=1e-4")
    group = make_optimizer(prepared.plan.schedule.optimizer, model, Phase("", {}, 1)).param_groups[0]
    assert (group["betas"], group["eps"]) == ((0.8, 0.9), 1e-4)


def test_muon_is_torchs_for_the_backbones_matrices_and_adamw_for_all_else(job):
    prepared, model = model_of(*job, "optimizer=muon", "peft=full", "optimizer.weight_decay=0")
    config, copies = prepared.plan.schedule.optimizer, {}
    ours = make_optimizer(config, model, Phase("", model.backbone_parameters(), 1))
    for name, parameter in model.network.named_parameters():
        copies[name] = parameter.detach().clone()
        parameter.grad = torch.randn_like(parameter)
        copies[name].grad = parameter.grad.clone()
    ours.step()
    for name, copy in copies.items():
        if ".encoder." in name and copy.dim() == 2:
            torch.optim.Muon([copy], config.lr, weight_decay=0, adjust_lr_fn="match_rms_adamw").step()
        else:
            torch.optim.AdamW(
                [copy], config.head_lr if name in model.head_parameters() else config.lr, weight_decay=0
            ).step()
        torch.testing.assert_close(model.network.get_parameter(name).detach(), copy, msg=name)
