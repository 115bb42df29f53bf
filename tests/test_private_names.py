"""Where a private name of a library can't be avoided, one module uses it, and a test here calls it."""

import ast
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from pet.config.command import CONF
from pet.config.hydra_internals import apply_overrides, argument_parser, config_loader
from pet.hardware.accelerator import accelerate
from pet.metrics import texts
from pet.models.fast import matmuls
from pet.models.options import ModelOptions
from pet.models.storage import kept_in_fp32
from pet.system.processes import cuda_started_before_the_fork
from tests.samples import model_of, plan_of

ROOT = Path(__file__).parents[1]
ALLOWED = {
    "config/hydra_internals.py": ("hydra-core", "_internal _apply_overrides_to_config"),
    "hardware/accelerator.py": ("accelerate", "_reset_state"),
    "methods/peft_layers.py": ("peft", "_move_adapter_to_device_of_base_layer"),
    "metrics/texts.py": ("sacrebleu", "_extract_corpus_statistics _compute_score_from_stats"),
    "models/fast/gated.py": ("torch", "_C _autograd _top_saved_tensors_default_hooks _version"),
    "models/fast/matmuls.py": (
        "torch",
        "_forward_hooks _forward_pre_hooks _backward_hooks _linear_pointwise _reorder_linear_weight "
        "_mkl_linear _mkl_reorder_linear_weight",
    ),
    "models/flash.py": ("torch", "_flash_attention_forward"),
    "models/storage.py": ("transformers", "_keep_in_fp32_modules"),
    "system/processes.py": ("torch", "_is_in_bad_fork"),
}


def private_names(tree):
    """Yield those that the module reads from anything but its own instances and named tuples."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "cls"):
            names = [] if node.attr in ("_replace", "_asdict", "_fields", "_target_") else [node.attr]
        elif isinstance(node, ast.ImportFrom):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
        else:
            continue
        yield from (name for name in names if re.match("_[a-zA-Z]", name))


def test_only_the_listed_modules_use_any():
    found = defaultdict(set)
    for path in (ROOT / "pet").rglob("*.py"):
        for name in private_names(ast.parse(path.read_text())):
            found[path.relative_to(ROOT / "pet").as_posix()].add(name)
    assert found == {module: {*names.split()} for module, (_, names) in ALLOWED.items()}


def test_their_libraries_are_bounded_by_a_minor_version():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounded = {match[1] for line in required if (match := re.fullmatch(r"([\w-]+)>=.*,<\d+\.\d+", line))}
    assert {library for library, _ in ALLOWED.values()} <= bounded


def test_hydras():
    from hydra.types import RunMode

    assert argument_parser().parse_args(["-m", "seed=1"]).overrides == ["seed=1"]
    node = config_loader(CONF, None).load_configuration("config", [], RunMode.RUN)
    apply_overrides(node, ["train.batch_size=3"])
    assert node.train.batch_size == 3


def test_accelerates(job):
    for asked, found in {"bf16": "bf16", "fp32": "no"}.items():
        with accelerate(plan_of(*job, f"hardware.precision={asked}").hardware) as accelerator:
            assert accelerator.mixed_precision == found


def test_pefts(job):
    _, model = model_of(*job, "model.dtype=bf16")
    drawn = next(p for name, p in model.named_parameters() if "lora_A" in name)
    assert not torch.equal(drawn, drawn.bfloat16().float())


def test_sacrebleus():
    rows = [{"prediction": "a b c d", "label": "a b c e"}, {"prediction": "x y", "label": "x y z"}]
    assert texts.CHRF.value(texts.CHRF.terms(rows).sum(0)) == pytest.approx(texts.corpus_score("chrf", rows))


def test_transformers(job, writing):
    network = model_of(*job, *writing("t5"))[1].network
    assert kept_in_fp32(network, ModelOptions(dtype="fp16")) == ("wo",)


def test_torchs_hooks_and_forks():
    layer = torch.nn.Linear(2, 2)
    for register in (
        layer.register_forward_hook,
        layer.register_forward_pre_hook,
        layer.register_full_backward_hook,
    ):
        with register(print):
            assert matmuls.is_hooked(layer)
    assert not matmuls.is_hooked(layer)
    assert cuda_started_before_the_fork() is False


def test_torchs_saved_tensors():
    with torch.autograd.graph.save_on_cpu():
        assert torch._C._autograd._top_saved_tensors_default_hooks(True)
    assert not torch._C._autograd._top_saved_tensors_default_hooks(True)
    assert torch.zeros(1).add_(1)._version == 1


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
def test_torchs_matmuls():
    layer, inputs = torch.nn.Linear(128, 128).requires_grad_(False), torch.randn(128, 128)
    for each in (matmuls.PrepackedMkl(layer), matmuls.PrepackedOneDnn(layer, False)):
        torch.testing.assert_close(
            each.forward(inputs, layer.weight, layer.bias), layer(inputs), atol=1e-4, rtol=0
        )
