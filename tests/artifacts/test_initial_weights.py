"""`init_from`. A run of no steps shows the function that training would start from."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoModelForSequenceClassification

import pet
from tests.samples import QUERY_AND_VALUE, quickly, read_jsonl, saved_scores, scores, weights
from tests.tables import custom, priced, write_csv

IDS = torch.tensor([[0, 4, 9, 2, 7, 2]])
FAST = "optimizer.lr=0.02"


def hidden(network):
    return network.eval().bert(IDS).last_hidden_state


def has_init(run):
    return (run.path / "artifact" / "init").exists()


@pytest.mark.parametrize(
    "method",
    quickly(
        ["lora", "adalora", "vera", "adapter", "sam", "prompt", "prefix", "l2sp"],
        quick=["lora", "sam", "prefix"],
    ),
)
def test_the_same_method_trains_its_values_on(run, method):
    first = run(f"peft={method}", FAST)
    second = run(f"peft={method}", f"init_from={first.path}", "train.epochs=0", "seed=1")
    torch.testing.assert_close(saved_scores(second), saved_scores(first))
    assert not has_init(second)
    further = run(f"peft={method}", f"init_from={first.path}", "seed=1")
    assert not torch.allclose(saved_scores(further), saved_scores(first))
    # AdaLoRA's ranks may move to layers of another size.
    sizes = ["trained"] if method == "adalora" else first.result["parameters"]
    assert all(further.result["parameters"][size] == first.result["parameters"][size] for size in sizes)


def test_p_tuning_starts_from_the_prompt_that_was_shipped(run):
    first = run("peft=p_tuning")
    second = run("peft=p_tuning", f"init_from={first.path}", "train.epochs=0", "seed=1")
    torch.testing.assert_close(saved_scores(second), saved_scores(first))
    further = run("peft=p_tuning", f"init_from={first.path}")
    assert not torch.allclose(weights(further, "delta")["prompt"], weights(first, "delta")["prompt"])


def test_a_chain_of_methods_stands_alone(run, command, data_folder, tmp_path):
    earlier = [run(FAST)]
    for settings in (["peft=magnitude"], ["peft=lora", "peft.r=2"], ["peft=lora", "peft.r=2"]):
        start = [*settings, f"init_from={earlier[-1].path}"]
        torch.testing.assert_close(saved_scores(run(*start, "train.epochs=0")), saved_scores(earlier[-1]))
        earlier.append(run(*start, FAST))
    last = earlier.pop()
    for finished in earlier:
        shutil.rmtree(finished.path)
    rows = read_jsonl(data_folder / "rte" / "test.jsonl")
    assert torch.equal(scores(pet.load(last).predict(rows)), saved_scores(last))
    assert "Add --merge" in command("export", last.path, tmp_path / "out", status=2)
    command("export", last.path, tmp_path / "out", "--merge")


def test_another_task_gets_the_head_that_its_seed_gives(run, refusal, capsys):
    first = run("task=stsb", FAST)
    second = run(f"init_from={first.path}", "train.epochs=0")
    assert "the head is fresh, for another task" in capsys.readouterr().err
    torch.testing.assert_close(weights(second, "head"), weights(run("train.epochs=0"), "head"))
    torch.testing.assert_close(weights(second, "delta"), weights(first, "delta"))
    assert "Set init_head=fresh" in refusal(f"init_from={first.path}", "init_head=keep")


def test_the_identity_has_the_weights_and_the_head_but_not_the_path(run, tmp_path):
    first = run(FAST)

    def identity(path, *settings):
        return run(f"init_from={path}", "dry_run=true", *settings).result["identity"]

    assert identity(first.path) == identity(shutil.copytree(first.path / "artifact", tmp_path / "a copy"))
    others = [identity(first.path, "init_head=fresh"), identity(run().path), first.result["identity"]]
    assert len({identity(first.path), *others}) == 4


@pytest.mark.parametrize(
    "method", quickly(["lora", "dora", "ia3", "vera", "adalora", "other"], quick=["lora", "ia3"])
)
def test_an_exported_adapter_is_as_good_as_its_run(run, command, tmp_path, method):
    first = run(f"peft={method}", FAST)
    command("export", first.path, tmp_path / "adapter")
    for then in (method, "bitfit"):
        second = run(f"peft={then}", f"init_from={tmp_path / 'adapter'}", "train.epochs=0", "seed=1")
        torch.testing.assert_close(saved_scores(second), saved_scores(first))
        # peft saves only the ranks that AdaLoRA kept, and VeRA's matrices outside the model's layers.
        assert has_init(second) == (then in ("bitfit", "adalora", "vera"))


@pytest.mark.parametrize("with_head", [False, True])
@pytest.mark.parametrize("rank", [8, 3])
def test_an_adapter_that_plain_peft_saved(run, model_folder, tmp_path, with_head, rank):
    base = (AutoModelForSequenceClassification if with_head else AutoModel).from_pretrained(model_folder())
    config = LoraConfig(r=rank, lora_alpha=16, task_type="SEQ_CLS" if with_head else None)
    theirs = get_peft_model(base, config).eval()
    for parameter in theirs.parameters():
        if parameter.requires_grad:
            parameter.detach().normal_(std=0.2)
    theirs.save_pretrained(tmp_path / "adapter")

    start = [f"init_from={tmp_path / 'adapter'}", "train.epochs=0", QUERY_AND_VALUE]
    finished = run(*start)
    assert has_init(finished) == (rank != 8)
    expected = hidden(base) if with_head else base(IDS).last_hidden_state
    torch.testing.assert_close(hidden(pet.load(finished).model.network), expected)
    if with_head:
        kept = pet.load(run(*start, "init_head=keep")).model.network
        torch.testing.assert_close(kept(IDS).logits, base(IDS).logits)


def test_starts_that_cannot_work_are_refused(run, refusal, command, model_folder, tmp_path):
    adapter, lora, exported = run("peft=adapter").path, run().path, tmp_path / "exported"
    command("export", lora, exported)
    assert "Use peft=adapter peft.width=16 peft.placement=houlsby." in refusal(f"init_from={adapter}")
    for path in (lora, exported):
        assert "is a different one" in refusal(f"init_from={path}", f"model={model_folder('roberta')}")
    assert "is no folder" in refusal(f"init_from={tmp_path / 'none'}")
    assert "is not a run folder" in refusal(f"init_from={lora.parent}")
    assert "without init_from" in refusal("init_head=keep")

    (exported / "pet.json").unlink()
    assert "Set model to its backbone" in refusal(f"init_from={exported}", f"model={model_folder('roberta')}")
    config = json.loads((exported / "adapter_config.json").read_text())
    (exported / "adapter_config.json").write_text(json.dumps(config | {"r": 5}))
    assert "Can't use the adapter" in refusal(f"init_from={exported}")
    (exported / "adapter_model.safetensors").rename(exported / "adapter_model.bin")
    assert "loads no pickles" in refusal(f"init_from={exported}")


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_an_exported_regression_head_starts_with_its_own_predictions(run, command, tmp_path, pooling):
    prices = [
        *custom(write_csv(tmp_path / "t.csv", priced(40))),
        "task.label=price",
        f"model.pooling={pooling}",
    ]
    first = run(*prices, FAST)
    command("export", first.path, tmp_path / "adapter")
    second = run(*prices, f"init_from={tmp_path / 'adapter'}", "train.epochs=0")
    before, after = (
        [row["prediction"] for row in pet.load(own).predict(["yes w11"])] for own in (first, second)
    )
    assert after == pytest.approx(before, rel=1e-4)
    assert 4000 < after[0] < 10000
