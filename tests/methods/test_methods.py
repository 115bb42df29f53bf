import re

import pytest
import torch

from pet.methods.full import Full
from tests.samples import METHODS, PACKABLE, losses, model_of, plan_of, read_jsonl, validations, weights

WIDE, INNER, LAYERS = 32, 48, 2
EMBEDDINGS = (50 + 66 + 2 + 2) * WIDE
BACKBONE = EMBEDDINGS + LAYERS * (4 * (WIDE + 1) * WIDE + 2 * WIDE * INNER + INNER + 5 * WIDE)
ELIGIBLE = BACKBONE - 50 * WIDE
# These sum the sizes of the inputs of all linear layers, which are also those of their outputs.
SIDES = LAYERS * (5 * WIDE + INNER)
LORA = 8 * 2 * SIDES
ENCODER = (WIDE + 1) * 128 + 129 * 128 + 129 * WIDE
TRAINS_EVERYTHING = ["child_tuning_free", "full", "l2sp", "mixout"]
SIZES = {
    **dict.fromkeys(TRAINS_EVERYTHING, BACKBONE),
    **dict.fromkeys(["random", "magnitude", "sam", "child_tuning"], int(0.005 * ELIGIBLE)),
    "diff_pruning": (int(0.005 * ELIGIBLE), 2 * ELIGIBLE, int(0.005 * ELIGIBLE)),
    "random peft.embeddings=true peft.density=0.1": int(0.1 * BACKBONE),
    "head": 0,
    "bitfit": WIDE + LAYERS * (7 * WIDE + INNER),
    "layernorm": (1 + 2 * LAYERS) * 2 * WIDE,
    "embeddings": EMBEDDINGS,
    **dict.fromkeys(["lora", "eva", "lora_plus"], LORA),
    **dict.fromkeys(["pissa", "olora", "lora_ga"], (LORA, LORA, 2 * LORA)),
    "lora_fa": (16 * SIDES, 16 * SIDES, 2 * LORA),
    "miss": 16 * SIDES,
    "oft": SIDES * (16 - 1) // 2,
    "reft": LAYERS * 8 * (2 * WIDE + 1),
    "parallel_adapter": LAYERS * (2 * 32 * WIDE + 32 + WIDE),
    "compacter": LAYERS * 2 * 3 * (WIDE + 24) + 4**3,
    "dora": LORA + SIDES,
    # The 96 ranks that stay might be all 48 of the feed-forward layers, and 48 of the others.
    "adalora": (most := 48 * (WIDE + INNER + 1) + 48 * (2 * WIDE + 1), 12 * (2 * SIDES + 6 * LAYERS), most),
    "vera": LAYERS * 6 * 256 + SIDES,
    "ia3": LAYERS * (2 * WIDE + INNER),
    "other": 2 * LORA,
    "adapter": LAYERS * 2 * (2 * 16 * WIDE + 16 + WIDE),
    "adapter peft.placement=pfeiffer": LAYERS * (2 * 16 * WIDE + 16 + WIDE),
    "prompt": 20 * WIDE,
    "prefix": 20 * LAYERS * 2 * WIDE,
    "p_tuning": (20 * WIDE + ENCODER, 20 * WIDE + ENCODER, 20 * WIDE),
}


@pytest.mark.parametrize("choice", sorted({*SIZES, *METHODS}))
def test_sizes_follow_their_closed_forms(run, choice):
    size = SIZES[choice]
    own = (
        dict(zip(["trainable", "trained", "shipped"], size, strict=True))
        if isinstance(size, tuple)
        else {"trainable": size}
    )
    counts = run(*f"peft={choice}".split(), "dry_run=true").result["parameters"]
    assert counts == own | {"head": (WIDE + 1) * (WIDE + 2), "backbone": BACKBONE}


@pytest.mark.thorough
def test_one_seed_gives_every_method_the_same_start_rows_and_dropout(run, model_folder):
    model = f"model={model_folder('roberta')}"
    # At a learning rate too small to move anything, the losses show only the head, the rows and the dropout.
    still = ["optimizer.lr=1e-20", "optimizer.head_lr=1e-20"]
    # Virtual tokens change the function, and peft's LoHa draws from dropout's stream in every layer.
    methods = sorted({*METHODS} - {"prompt", "prefix", "p_tuning", "other"})
    curves = {method: losses(run(model, f"peft={method}", *still)) for method in methods}
    assert curves == dict.fromkeys(methods, pytest.approx(curves["head"], abs=2e-6))
    assert losses(run(model, "seed=1", *still)) != pytest.approx(curves["head"], abs=1e-3)


def test_the_head_has_one_learning_rate_under_all_parameter_efficient_methods(job):
    def rates(*overrides):
        optimizer = plan_of(*job, *overrides).schedule.optimizer
        return optimizer.lr, optimizer.head_lr

    [shared] = {rates(f"peft={method}")[1] for method in METHODS if method not in TRAINS_EVERYTHING}
    assert rates("peft=lora", "optimizer.lr=0.07") == (0.07, shared)
    assert rates("peft=full", "optimizer.lr=0.07") == rates("peft=head", "optimizer.lr=0.07") == (0.07, 0.07)
    assert rates("peft=full", "optimizer.lr=0.07", "optimizer.head_lr=0.2") == (0.07, 0.2)


def test_a_lora_artifact_gives_the_runs_loss_in_plain_transformers(run, model_folder, data_folder):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    finished = run("peft.r=4", "peft.alpha=12", "optimizer.lr=0.02")
    plain = AutoModelForSequenceClassification.from_pretrained(model_folder()).eval()
    delta, state = weights(finished, "delta"), plain.state_dict()
    for layer in {name.partition(".lora_")[0] for name in delta}:
        state[f"{layer}.weight"] += (
            12 / 4 * delta[f"{layer}.lora_B.default.weight"] @ delta[f"{layer}.lora_A.default.weight"]
        )
    plain.load_state_dict(state | weights(finished, "head"))

    rows = read_jsonl(data_folder / "rte" / "validation.jsonl")
    texts = [[row[column] for row in rows] for column in ("sentence1", "sentence2")]
    inputs = AutoTokenizer.from_pretrained(model_folder())(*texts, padding=True, return_tensors="pt")
    loss = plain(**inputs, labels=torch.tensor([row["label"] != "entailment" for row in rows]).long()).loss
    assert validations(finished)[-1]["validation/loss"] == pytest.approx(loss.item(), abs=1e-5)


@pytest.mark.parametrize("architecture", [*PACKABLE, "gpt2", "llama"])
def test_targets_are_found_by_role_and_never_reach_the_head(job, model_folder, architecture):
    unprojected = {"embedding_size": 32} if architecture == "electra" else {}
    _, model = model_of(*job, f"model={model_folder(architecture, **unprojected)}", "peft=head")
    counts = [len(model.find_layers(targets)) for targets in (["query", "value"], ["attention"], ["all"])]
    assert counts == {"modernbert": [2, 4, 8], "gpt2": [2, 4, 8], "llama": [4, 8, 14]}.get(
        architecture, [4, 8, 12]
    )
    assert all(re.search(r"\.[01]\.", name) for name in model.find_layers(["all"]))
    assert len(model.find_layers(["feed_forward_out"])) == 2
    assert model.find_layers(["attention", "feed_forward_in", "feed_forward_out"]) == model.find_layers(
        ["all"]
    )


def test_a_method_with_nothing_to_train_is_refused_before_weights_load(refusal, model_folder, monkeypatch):
    monkeypatch.delattr("pet.models.loading.ModelLoader.load")
    assert "Did you mean query?" in refusal("peft.targets=[quary,value]")
    assert "matches no linear layer" in refusal("peft.targets=classifier")
    assert "has none" in refusal("peft=bitfit", f"model={model_folder('modernbert')}")


@pytest.mark.parametrize(
    ("hook", "lost"),
    [
        ("attach", "merges"),
        ("phases", "runs_sharded runs_in_stages"),
        ("penalty", "runs_sharded runs_in_stages"),
        ("before_step", "runs_sharded runs_in_stages keeps_weights_frozen"),
        ("after_step", "runs_sharded runs_in_stages keeps_weights_frozen resumes_exactly"),
    ],
)
def test_a_subclass_that_adds_a_hook_loses_the_matching_support_unless_it_declares_it(hook, lost):
    def unsupported(*bases, **members):
        cls = type("Own", bases, members)
        names = ["merges", "runs_sharded", "runs_in_stages", "keeps_weights_frozen", "resumes_exactly"]
        return {name for name in names if not getattr(cls, name)}

    added, lost = {hook: lambda *_: None}, {*lost.split()}
    assert unsupported(Full) == set()
    assert unsupported(Full, **added) == unsupported(type("Mixin", (), added), Full) == lost
    for declared in lost:
        assert unsupported(Full, **added, **{declared: True}) == lost - {declared}
    # A parent's declaration covers its own hook, and not one that replaces it.
    parent = type("Parent", (Full,), added | dict.fromkeys(lost, True))
    assert (unsupported(parent), unsupported(parent, **added)) == (set(), lost)


def test_lora_can_be_switched_off_through_peft(job):
    prepared, model = model_of(*job, "peft=lora")
    batch, method = prepared.examples["train"].batch(range(4), torch.device("cpu")), prepared.plan.method
    pretrained = model.eval()(batch)
    for parameter in method.parameters(model).values():
        torch.nn.init.normal_(parameter)
    assert not torch.allclose(model(batch), pretrained, atol=1e-2)
    with method._wrapper.disable_adapter():
        torch.testing.assert_close(model(batch), pretrained)
