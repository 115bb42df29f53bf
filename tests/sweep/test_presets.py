"""The presets of the recorded studies ask for what their pages say."""

from dataclasses import replace

import pytest

from tests.samples import results

SPARSE = {"random", "magnitude", "diff_pruning", "child_tuning", "sam"}
LORA_VARIANTS = ["lora_variants", "lora_variants_shared"]


@pytest.fixture
def asked(command, monkeypatch):
    """Return a function that gives the configs of a preset's jobs, and goes no further."""

    def configs(*arguments):
        found = []
        monkeypatch.setattr("pet.sweep.sweeper.checked", lambda requests: found.extend(requests) or [])
        command("fetch", *arguments)
        return [request.config for request in found]

    return configs


@pytest.mark.thorough
def test_fu2023_has_the_papers_recipe(asked):
    configs = {config.peft["name"]: config for config in asked("experiment=fu2023", "task=cb", "seed=0")}
    assert {*configs} == SPARSE | {"full", "mixout", "bitfit", "adapter", "lora"}
    assert {name for name, config in configs.items() if config.peft.get("embeddings")} == SPARSE
    assert (configs["sam"].peft["burn_in"], configs["diff_pruning"].peft["dense_steps"]) == (600, 500)
    assert configs["lora"].peft["targets"] == "all"
    sam, train = configs["sam"], configs["sam"].train
    assert (sam.model.name, sam.budget) == ("FacebookAI/roberta-base", "0.5%")
    assert sam.method_lrs == dict.fromkeys(SPARSE, 1e-4)
    assert (train.batch_size, train.min_steps, train.eval_every, train.patience) == (16, 20_000, 500, 40)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("experiment=fu2023 peft=bitfit task=cb", 10),
        pytest.param("experiment=fu2023 peft=sam seed=0", 7, marks=pytest.mark.thorough),
        ("experiment=fu2023_density peft=sam task=cb seed=0", 10),
        ("experiment=fu2023_perturbation peft=sam task=cb seed=0", 2),
        ("experiment=fu2023_cpu seed=0", 6),
        ("experiment=lora_variants", 12),
        ("experiment=gsm8k_gpu seed=0", 8),
        ("experiment=choose task=cb seed=0", 3),
        ("experiment=tuning_curves task=mrpc peft=lora seed=0", 11),
        pytest.param("experiment=compare_cpu", 72, marks=pytest.mark.thorough),
    ],
)
def test_a_command_narrows_a_preset_even_to_methods_that_lack_its_keys(asked, arguments, count):
    assert len({repr(config) for config in asked(*arguments.split())}) == count


def test_the_variants_of_lora_differ_only_in_how_they_get_their_learning_rate(asked):
    [tuned], [shared] = (asked(f"experiment={name}", "peft=lora", "seed=0") for name in LORA_VARIANTS)
    assert (tuned.tune, shared.tune) == (3, None)
    assert shared.optimizer.lr == tuned.peft["default_lr"] * 768 / 384
    assert replace(shared, study=tuned.study, tune=3, optimizer=tuned.optimizer) == tuned


def test_a_presets_key_that_no_method_has_is_refused(sweep, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {peft.burnin: 3}}}"
    )
    printed = sweep("--config-dir", str(tmp_path), "experiment=mine", "peft=sam", status=2)
    assert "No method in the sweep has peft.burnin." in printed.err


@pytest.mark.thorough
def test_every_method_of_fu2023_takes_some_steps(sweep, tmp_path):
    sweep("experiment=fu2023", "seed=0", "train.max_steps=2", "peft.burn_in=2", "peft.dense_steps=2")
    lrs = {r["method"]: r["spec"]["optimizer"]["lr"] for r in results(tmp_path / "runs" / "fu2023")}
    assert (len(lrs), {name for name, lr in lrs.items() if lr == 1e-4}) == (10, SPARSE)
