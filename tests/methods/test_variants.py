"""The variants of LoRA and of adapters, each against its defining formula."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.nn.functional import cross_entropy, gelu, linear

import pet
from pet.methods.lora import factors
from pet.methods.other import RANKED
from pet.training.loop import Trainer
from tests.samples import QUERY_AND_VALUE, logits_of, losses, model_of, plan_of, quickly, weights

CPU = torch.device("cpu")
LAYER = "bert.encoder.layer.0.attention.self.value"
EXACT = ["model.dropout=0", "peft.targets=[value]", "train.select=last"]
VARIANTS = ["pissa", "olora", "eva", "lora_ga", "lora_plus", "lora_fa", "oft", "miss"]


@pytest.fixture
def started(run):
    """Give a method's model as it is before its first update, with all training rows as one batch."""

    def start(*overrides):
        seen, train = SimpleNamespace(), Trainer.run

        def watched(trainer, until):
            seen.model, seen.batch = trainer.model, trainer.train[0].batch(range(44), CPU)
            return train(trainer, until)

        with patch.object(Trainer, "run", watched):
            run(*EXACT, "train.epochs=0", "peft.r=2", *overrides)
        seen.layer = seen.model.network.get_submodule(LAYER)
        seen.down, seen.up = (factor.detach() for factor in factors(seen.model, LAYER))
        return seen

    return start


def randomised(*job):
    prepared, model = model_of(*job)
    torch.manual_seed(0)
    for parameter in prepared.plan.method.parameters(model).values():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    return prepared, model.eval()


def assert_same_rows_up_to_sign(ours, theirs):
    torch.testing.assert_close(ours * (ours * theirs).sum(1, keepdim=True).sign(), theirs, atol=2e-4, rtol=0)


@pytest.mark.parametrize("method", ["pissa", "olora"])
def test_the_start_is_that_of_peft_and_the_pretrained_weights_stay(started, job, method):
    from peft import LoraConfig, get_peft_model

    seen, plain = started(f"peft={method}"), model_of(*job, "peft=head")[1].network
    assert torch.equal(seen.layer.base_layer.weight, plain.get_submodule(LAYER).weight)
    get_peft_model(plain, LoraConfig(r=2, lora_alpha=4, init_lora_weights=method, target_modules=[LAYER]))
    theirs = plain.get_submodule(LAYER)
    assert_same_rows_up_to_sign(seen.down, theirs.lora_A.default.weight.detach())
    assert_same_rows_up_to_sign(seen.up.T, theirs.lora_B.default.weight.detach().T)
    frozen = seen.layer.base_layer.weight + seen.layer.get_delta_weight("offset")
    torch.testing.assert_close(frozen, theirs.base_layer.weight)


def test_lora_ga_starts_from_the_singular_vectors_of_the_gradient(started, job):
    seen = started("peft=lora_ga", "peft.burn_in=2", "train.batch_size=22")
    plain = model_of(*job, "peft=full", "model.dropout=0")[1]
    loss = cross_entropy(plain(seen.batch), seen.batch.per_row["labels"])
    left, _, right = torch.linalg.svd(*torch.autograd.grad(loss, plain.network.get_submodule(LAYER).weight))
    length = 32**0.25 / 16**0.5
    assert_same_rows_up_to_sign(seen.down, length * right[:2])
    assert_same_rows_up_to_sign(seen.up.T, length * left[:, 2:4].T)


@pytest.mark.parametrize("packing", ["true", "false"])
def test_eva_starts_from_the_singular_vectors_of_the_inputs_without_padding(started, packing):
    seen, inputs = (
        started("peft=eva", "peft.burn_in=120", "train.batch_size=22", f"hardware.packing={packing}"),
        [],
    )
    with seen.layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0].detach())):
        logits_of(seen.model, seen.batch, packed=True)
    _, values, right = torch.linalg.svd(inputs[0], full_matrices=False)
    torch.testing.assert_close((inputs[0] @ seen.down.T).norm(dim=0), values[:2], rtol=0.005, atol=0)
    assert (seen.down * right[:2]).sum(1).abs().min() > 0.98
    assert not seen.up.any()


def test_lora_plus_moves_b_by_the_ratio_times_as_much(run):
    one_step = [*EXACT, "train.max_steps=1", "optimizer.lr=1e-4"]
    name = f"{LAYER}.lora_B.default.weight"
    plain, plus = (weights(run(*one_step, f"peft={m}"), "delta") for m in ("lora", "lora_plus"))
    torch.testing.assert_close(plus[name], 16 * plain[name])
    assert torch.equal(plus[name.replace("_B", "_A")], plain[name.replace("_B", "_A")])


def test_lora_fa_keeps_an_orthonormal_a(run, started):
    before, after = started("peft=lora_fa").down, weights(run(*EXACT, "peft=lora_fa", "peft.r=2"), "delta")
    torch.testing.assert_close(before @ before.T, torch.eye(2))
    assert torch.equal(after[f"{LAYER}.lora_A.default.weight"], before)
    assert after[f"{LAYER}.lora_B.default.weight"].all()


def test_oft_rotates_the_input_by_cayley_blocks(job):
    layer = randomised(*job, *EXACT, "peft=oft", "peft.block_size=4")[1].network.get_submodule(LAYER)
    skew = torch.zeros(8, 4, 4)
    skew[:, *torch.triu_indices(4, 4, 1)] = layer.oft_R.default.weight.detach().mul_(0.3)
    skew = skew - skew.mT
    rotation = torch.block_diag(*(torch.eye(4) + skew) @ torch.linalg.inv(torch.eye(4) - skew))
    inputs = torch.randn(5, 32)
    torch.testing.assert_close(layer(inputs), layer.base_layer(inputs @ rotation), atol=2e-3, rtol=0)
    assert (layer(inputs) - layer.base_layer(inputs)).abs().max() > 0.1


def test_miss_repeats_one_shard_across_the_update(job):
    layer = randomised(*job, *EXACT, "peft=miss", "peft.r=5")[1].network.get_submodule(LAYER)
    inputs, update = torch.randn(5, 32), layer.miss_block["default"].T.tile(7)[:, :32]
    torch.testing.assert_close(layer(inputs), layer.base_layer(inputs) + linear(inputs, update))


def test_no_variant_is_plain_lora(run):
    same = [*EXACT, "optimizer.lr=0.01", "train.max_steps=3"]
    last = [losses(run(*same, f"peft={method}"))[-1] for method in ["lora", *VARIANTS]]
    assert min(abs(own - last[0]) for own in last[1:]) > 1e-4


@pytest.mark.parametrize("method", quickly(["pissa", "eva", "lora_ga"], quick=["pissa"]))
def test_init_from_goes_on_without_a_new_start_and_also_takes_the_export(run, command, tmp_path, method):
    first = run(f"peft={method}", "optimizer.lr=0.01")
    command("export", first.path, tmp_path / "adapter")
    for source in (first.path, tmp_path / "adapter"):
        again = run(f"peft={method}", f"init_from={source}", "train.epochs=0")
        assert again.result["metrics"]["test"] == pytest.approx(first.result["metrics"]["test"], abs=1e-4)


def test_a_parallel_adapter_runs_beside_the_feed_forward_layer(job, model_folder):
    model = randomised(*job, "peft=parallel_adapter", f"model={model_folder('llama')}")[1]
    mlp, inputs = model.network.model.layers[1].mlp, torch.randn(5, 32)
    inner = mlp.act_fn(linear(inputs, mlp.gate_proj.weight)) * linear(inputs, mlp.up_proj.weight)
    own = mlp.down_proj.adapter
    expected = linear(inner, mlp.down_proj.weight) + 4 * own.up(own.down(inputs).relu())
    torch.testing.assert_close(mlp(inputs), expected)


def test_compacter_sums_kronecker_products_with_shared_factors(job):
    prepared, model = randomised(*job, "peft=compacter")
    [shared] = (p for name, p in prepared.plan.method.parameters(model).items() if name.endswith("shared"))
    layer, inputs = model.network.bert.encoder.layer[1].output.dense, torch.randn(5, 48)

    def through(states, own):
        terms = zip(shared, own["s"], own["t"], strict=True)
        return states @ sum(torch.kron(a, torch.outer(s, t)) for a, s, t in terms) + own["bias"]

    plain = linear(inputs, layer.weight, layer.bias)
    expected = plain + through(gelu(through(plain, layer.adapter["down"])), layer.adapter["up"])
    torch.testing.assert_close(layer(inputs), expected)


def test_reft_edits_a_subspace_at_the_first_and_last_positions(job):
    prepared, model = randomised(*job, "peft=reft", "peft.tokens=2", "peft.r=3")
    block, batch, seen = (
        model.network.bert.encoder.layer[0],
        prepared.examples["train"].batch(range(4), CPU),
        [],
    )
    for prepend in (True, False):
        block.register_forward_hook(lambda _, __, output: seen.append(output.detach()), prepend=prepend)
    logits_of(model, batch)
    for before, after, length in zip(*seen, batch.lengths, strict=True):
        places = [0, 1, length - 2, length - 1]
        assert (after != before).any(1).nonzero()[:, 0].tolist() == places
        rows = []
        for row in block.reft["subspace"]:  # This is Gram-Schmidt.
            row = row - sum((row @ other) * other for other in rows)
            rows.append(row / row.norm())
        hidden, subspace = before[places], torch.stack(rows)
        edit = linear(hidden, block.reft["weight"], block.reft["bias"]) - hidden @ subspace.T
        torch.testing.assert_close(after[places], hidden + edit @ subspace)


@pytest.mark.parametrize("kind", quickly(sorted(RANKED), quick=["LOHA", "RANDLORA"]))
def test_other_takes_a_budget_wherever_its_type_has_a_rank(job, run, kind):
    other = ["peft=other", f"peft.type={kind}", QUERY_AND_VALUE]
    if kind == "VBLORA":
        other += ["peft.vector_length=8", "peft.num_vectors=4"]
    small, large = (plan_of(*job, *other, f"budget={budget}").method.settings["r"] for budget in (1, 10**6))
    assert (small > large) if kind == "RANDLORA" else (small < large)
    [budget] = run(*other, "budget=1500", "train.max_steps=1").result["budgets"]
    assert budget["fit"] in ("fits", "at_ceiling")


def test_other_scales_as_lora_does(run, refusal):
    ours, theirs = (
        run(*choice.split(), "budget=3400", "optimizer.lr=0.01")
        for choice in ("peft=lora", "peft=other peft.type=LORA")
    )
    assert ours.result["parameters"] == theirs.result["parameters"]
    assert losses(ours) == pytest.approx(losses(theirs), abs=1e-5)
    assert "both set the size" in refusal("peft=other", "peft.r=2", "budget=900")
    assert pet.load(theirs).method.settings == {"r": 4}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("peft=oft peft.block_size=5", "Use one of 2, 4, 8, 16."),
        ("peft=lora_ga peft.r=17", "a rank of at most 16"),
        ("peft=compacter peft.width=6", "must divide both"),
    ],
)
def test_a_size_that_does_not_fit_is_refused(refusal, overrides, message):
    assert message in refusal(*overrides.split())
