"""hardware=pipeline, in two and three real processes."""

import json
from functools import partial

import pytest
import torch

import pet
from pet.hardware.process_group import init_process_group
from pet.hardware.workers import in_workers
from pet.models.placeholders import is_placeholder
from pet.training.loop import Trainer
from tests.processes import are_gone
from tests.samples import (
    METHODS,
    assert_alike,
    losses,
    outputs,
    quickly,
    read_jsonl,
    results,
    saved_scores,
    scores,
    weights,
)
from tests.tables import of_kind

# 16 rows make two batches of 7, and one of 2, which has fewer rows than three stages.
SMALL = ["model.dropout=0", "data.max_train_rows=16", "train.batch_size=7", "train.max_steps=4"]
# Adam would hide a gradient of the wrong size.
SGD = ["optimizer=sgd", "optimizer.lr=0.05", "optimizer.head_lr=0.05", "train.max_grad_norm=0.3"]
PIPELINE = ["hardware=pipeline", "hardware.device=cpu"]
REFUSED = "adalora child_tuning_free compacter diff_pruning eva l2sp lora_ga mixout prefix reft".split()
thorough = partial(pytest.param, marks=pytest.mark.thorough)


def cut(*blocks):
    return [*PIPELINE, f"hardware.cuts=[{','.join(map(str, blocks))}]"]


def assert_same_weights(staged, one):
    assert staged.result["parameters"] == one.result["parameters"]
    for part in ("delta", "head"):
        torch.testing.assert_close(weights(staged, part), weights(one, part), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("method", quickly(sorted({*METHODS} - {*REFUSED}), quick=["adapter", "sam"]))
def test_three_stages_train_as_one_process_does(run, method):
    settings = [*SMALL, *SGD, f"peft={method}"]
    staged, one = run(*settings, *cut(0, 1)), run(*settings, "study=one")
    assert (staged.result["environment"]["cuts"], staged.result["packed"]) == (["layer.0", "layer.1"], True)
    assert_alike(staged, one)
    assert_same_weights(staged, one)


@pytest.mark.parametrize(
    ("architecture", "cuts", "settings"),
    [
        (None, [0, 1, "head"], "peft=lora train.micro_batch_size=2"),
        thorough(None, [0, 1, "head"], "peft=full hardware.schedule=gpipe"),
        thorough(None, [0, 1, "head"], "peft=sam train.batch_size=5 train.micro_batch_size=1"),
        thorough("llama", [0, 1, "head"], "peft=full"),
        thorough("t5", ["encoder.1", "decoder", "decoder.1"], "peft=full task.beams=2"),
        thorough("bart", ["encoder.0", "encoder.1", "decoder", "decoder.1", "head"], "peft=lora"),
    ],
    ids=str,
)
def test_virtual_stages_train_and_predict_as_one_process_does(run, writing, architecture, cuts, settings):
    settings = [*(writing(architecture) if architecture else []), *SMALL, *SGD, *settings.split()]
    staged = run(*settings, *cut(*cuts), "hardware.virtual_stages=2")
    one = run(*(key for key in settings if "schedule" not in key), "study=one")
    assert staged.result["environment"]["processes"] == (len(cuts) + 1) // 2
    assert losses(staged) == pytest.approx(losses(one), abs=1e-4)
    assert staged.result["metrics"]["test"] == pytest.approx(one.result["metrics"]["test"], rel=1e-4)
    assert_same_weights(staged, one)


@pytest.mark.thorough
def test_planned_virtual_stages_change_no_dropout_mask(run):
    virtual = run(*PIPELINE, "hardware.virtual_stages=2")
    assert "Stages: embeddings, layer.1 | layer.0, head" in (virtual.path / "run.log").read_text()
    assert losses(virtual) == pytest.approx(losses(run(*cut(1), "study=plain")), abs=1e-6)


def test_clipping_is_in_force_in_these_tests(run):
    settings = [*SMALL, *SGD, "peft=full"]
    assert losses(run(*settings)) != pytest.approx(
        losses(run(*settings, "train.max_grad_norm=null")), abs=1e-3
    )


def test_without_a_plan_one_is_made_and_the_artifact_is_an_ordinary_one(run, data_folder):
    staged, one = run(*SMALL, *PIPELINE), run(*SMALL, "study=one")
    assert_alike(staged, one)
    assert len(staged.result["environment"]["cuts"]) == 1
    assert "Stages: embeddings" in (staged.path / "run.log").read_text()
    assert {*outputs(staged.path)} == {*outputs(one.path)}
    predictions = pet.load(staged, device="cpu").predict(read_jsonl(data_folder / "rte" / "test.jsonl"))
    torch.testing.assert_close(scores(predictions), saved_scores(staged))


@pytest.mark.parametrize(
    ("architecture", "cuts", "settings"),
    [
        (
            "roberta",
            [1, "head"],
            "peft=random peft.embeddings=true peft.quota=global hardware.schedule=gpipe",
        ),
        thorough("bert", ["head"], "peft=bitfit hardware.packing=false train.activation_checkpointing=true"),
        thorough("bert", [1], "peft=random task=stsb train.max_tokens=30 optimizer=adafactor"),
        thorough("bert", [1], "peft=magnitude model.dtype=bf16 train.duplicates=2 train.micro_batch_size=5"),
        thorough("distilbert", [1], "peft=full train.activation_checkpointing=true"),
        thorough("modernbert", [1, "head"], "peft=full"),
        thorough("gpt2", [0, "head"], "peft=full"),
    ],
    ids=str,
)
def test_other_classifiers_and_settings(run, model_folder, architecture, cuts, settings):
    settings = [*SMALL, *SGD, f"model={model_folder(architecture)}", *settings.split()]
    alone = [key for key in settings if "schedule" not in key]
    staged, one = run(*settings, *cut(*cuts)), run(*alone, "study=one")
    assert_alike(staged, one)
    assert_same_weights(staged, one)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("architecture", "cuts", "settings"),
    [
        ("t5", ["encoder.1", "decoder.1"], "peft=full task.beams=2 train.max_grad_norms.decoder=0.1"),
        ("bart", ["decoder"], "peft=lora model.added_tokens=[w3,<a>]"),
        ("llama", [1, "head"], "peft=full"),
        thorough("t5", ["decoder", "decoder.0"], "peft=sam peft.embeddings=true train.max_tokens=24"),
        thorough("t5", ["encoder.1", "head"], "peft=adapter train.activation_checkpointing=true"),
        thorough("t5", ["decoder.1"], "peft=prompt"),
        thorough("bart", ["encoder.0", "decoder.1"], "peft=full task.beams=3"),
        thorough("bart", ["decoder.1", "head"], "peft=bitfit"),
        thorough("mt5", ["encoder.1", "decoder.1"], "peft=full"),
        thorough("mbart", ["decoder", "decoder.1"], "peft=full"),
        thorough("marian", ["encoder.1", "decoder.1"], "peft=lora"),
        thorough("gpt2", [1], "peft=child_tuning peft.embeddings=true task.beams=2"),
        thorough("gpt2", [0], "peft=full hardware.packing=false model.added_tokens=[w3]"),
        thorough("qwen2", [1], "peft=full task.beams=2 model.pretrained=false model.bpe=300"),
        thorough("mistral", [1], "peft=prompt"),
    ],
    ids=str,
)
def test_a_model_that_writes_keeps_its_tied_weights_and_writes_the_same(
    run, writing, architecture, cuts, settings
):
    settings = [*writing(architecture), *SMALL, *SGD, *settings.split()]
    staged, one = run(*settings, *cut(*cuts)), run(*settings, "study=one")
    assert losses(staged) == pytest.approx(losses(one), abs=1e-4)
    ours, alone = (read_jsonl(each.path / "predictions" / "test.jsonl") for each in (staged, one))
    assert ours == [row | {"loss": pytest.approx(row["loss"], rel=1e-4)} for row in alone]
    assert_same_weights(staged, one)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["multi", "autoencoder", "classes on t5", "classes on bart"])
def test_other_kinds_of_task(run, tmp_path, writing, writer_folder, kind):
    if kind == "multi":
        task, cuts = [*of_kind("multi", tmp_path), "train.max_steps=15"], [1, "head"]
    elif kind == "autoencoder":
        task, cuts = [*writing("bart"), "task.kind=autoencoder", "task.prompt=null"], ["decoder"]
    else:
        task, cuts = [f"model={writer_folder(kind.split()[-1])}"], ["decoder.1", "head"]
    staged, one = run(*SMALL, *task, *cut(*cuts)), run(*SMALL, *task, "study=one")
    assert losses(staged) == pytest.approx(losses(one), abs=1e-4)
    assert staged.result["metrics"]["test"] == pytest.approx(one.result["metrics"]["test"], rel=1e-4)


def watched_run(overrides):
    """What each process holds after its last update, and how many tokens its layers have computed on."""
    update, seen = Trainer._update, {"tokens": 0}
    run_layer = pet.models.packing.PackedPass._block

    def updated(trainer, running, step):
        update(trainer, running, step)
        held = {name: p for name, p in trainer.model.network.named_parameters() if not is_placeholder(p)}
        seen["held"] = {name: p.detach().clone() for name, p in held.items()}
        seen["bytes"] = sum(
            p.untyped_storage().nbytes() for p in trainer.model.parameters() if is_placeholder(p)
        )
        seen["optimized"] = len(running.optimizer.state)

    def counted(packed, layer, hidden, *rest):
        seen["tokens"] += len(hidden) * layer.training
        return run_layer(packed, layer, hidden, *rest)

    Trainer._update, pet.models.packing.PackedPass._block = updated, counted
    return pet.run(*overrides).result, init_process_group().all_gather(seen)


def test_a_process_holds_its_own_stage_alone_and_computes_on_no_padding(job, writing):
    result, (first, last) = in_workers(
        partial(watched_run, [*job, *writing("gpt2"), "peft=full", *cut(1)]), 2
    )
    modules = [{".".join(name.split(".")[1:3]) for name in each["held"]} for each in (first, last)]
    assert modules == [{"wte.weight", "wpe.weight", "h.0"}, {"wte.weight", "h.1", "ln_f.weight", "ln_f.bias"}]
    assert torch.equal(*(each["held"]["transformer.wte.weight"] for each in (first, last)))
    tokens = round(result["cost"]["tokens_per_second"] * result["cost"]["train_seconds"])
    for each in (first, last):
        assert (each["tokens"], each["optimized"]) == (tokens, len(each["held"]))
        assert each["bytes"] < 100


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("first", "second", "settings"),
    [
        (cut(0, 1), [], "peft=full"),
        ([], cut(1), "peft=sam peft.burn_in=7 train.max_steps=2 train.checkpoint_count=9"),
        thorough(cut(1), cut(0, "head"), "peft=random optimizer=adafactor"),
        thorough(cut(1), [], "peft=sam peft.burn_in=7 train.max_steps=2"),
        thorough(cut(1), ["hardware=fsdp", "hardware.device=cpu"], "peft=full"),
    ],
    ids=str,
)
def test_a_checkpoint_resumes_under_another_layout(run, first, second, settings):
    settings = [*SMALL, "train.eval_every=1", "train.checkpoint_every=3", *settings.split()]
    earlier = run(*settings, *first, "train.keep_checkpoints=true")
    (earlier.path / "result.json").unlink()
    resumed = run(*settings, *second)
    assert resumed.result["resumes"] == 1
    assert_alike(resumed, run(*settings, "study=one"))


@pytest.mark.thorough
def test_with_dropout_it_resumes_bit_for_bit_even_on_other_cuts_and_from_its_folder(run, command, tmp_path):
    settings = ["train.eval_every=1", "train.checkpoint_every=4", "peft.dropout=0.1"]
    (plan := tmp_path / "plan.json").write_text(json.dumps({"format": 1, "cuts": ["layer.1"]}))
    whole = run(*settings, *PIPELINE, f"hardware.partition={plan}", "train.keep_checkpoints=true")
    expected = outputs(whole.path)
    (whole.path / "result.json").unlink()
    plan.unlink()
    assert "layer.1" in (whole.path / "config.yaml").read_text()
    resumed = run(*settings, *cut(0))
    assert (resumed.result["resumes"], outputs(resumed.path)) == (1, expected)


@pytest.mark.thorough
def test_new_outputs_earlier_weights_and_mixed_precision(run):
    settings = [*SMALL, f"init_from={run('peft=sam').path}", "peft=sam", "hardware.precision=bf16"]
    run(*settings, *cut(1))
    staged = run(*settings, *cut(0, "head"), "train.eval_train=true")
    one = run(*settings, "train.eval_train=true", "study=one")
    assert losses(staged) == pytest.approx(losses(one), abs=0.05)
    assert staged.result["metrics"]["train"]["loss"] == pytest.approx(
        one.result["metrics"]["train"]["loss"], abs=0.05
    )


@pytest.mark.thorough
def test_a_sweep_plans_and_starts_each_jobs_stages(sweep, study):
    assert "Verdict" in sweep(*PIPELINE, "peft=lora,bitfit").out
    assert [len(result["environment"]["cuts"]) for result in results(study)] == [1, 1]


def dying_run(overrides, notes):
    import os

    (notes / str(os.getpid())).touch()
    if init_process_group().rank == 1:
        Trainer._update = lambda *_: os._exit(3)
    pet.run(*overrides)


@pytest.mark.thorough
def test_when_a_stage_dies_the_others_end(job, tmp_path):
    (notes := tmp_path / "pids").mkdir()
    with pytest.raises(pet.errors.PetError, match="Rank 1 of 3 died"):
        in_workers(partial(dying_run, [*job, *cut(0, 1)], notes), 3)
    assert are_gone(int(path.name) for path in notes.iterdir())


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        *((f"peft={method}", "Use hardware=ddp") for method in REFUSED),
        ("model.quantize=4bit", "model.dtype=bf16"),
        ("train.micro_batch_size=auto", "a number"),
        ("hardware.compile=true", "Drop hardware.compile"),
        ("hardware.processes=5", "4 blocks (embeddings, layer.0-1, head). Use hardware.processes=4"),
        ("hardware.cuts=decoder", "Its blocks are embeddings, layer.0-1, head"),
        ("hardware.virtual_stages=3", "Use hardware.virtual_stages=2 or fewer"),
        ("hardware.virtual_stages=2 hardware.cuts=1", "Give 3 cuts"),
        ("hardware.cuts=[1,0]", "leaves a stage empty"),
        ("hardware.cuts=embeddings", "leaves a stage empty"),
        ("hardware.cuts=1 hardware.processes=3", "Use 2 processes, or give 2 cuts"),
        ("hardware.cuts=1 hardware.partition=x", "Drop one"),
        ("hardware.cuts=1 hardware.strategy=ddp", "Add hardware=pipeline"),
        ("hardware.partition=nowhere.json", "`pet partition` writes one"),
    ],
)
def test_what_it_cannot_do_is_refused_before_it_starts(refusal, study, settings, hint):
    assert hint in refusal(*PIPELINE, *settings.split(), "dry_run=true")
    assert not study.exists()


def test_so_are_unknown_architectures_dropped_layers_and_a_crowd_of_processes(
    refusal, model_folder, writing, monkeypatch
):
    assert "as a single block" in refusal(*PIPELINE, f"model={model_folder('albert')}", "dry_run=true")
    dropping = [*PIPELINE, *writing("bart", decoder_layerdrop=0.1), "dry_run=true"]
    assert "model.config.decoder_layerdrop=0" in refusal(*dropping)
    monkeypatch.setattr("pet.job.launch.in_workers", None)
    assert "hardware.processes=4" in refusal(*PIPELINE, "hardware.processes=200")


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["lora", "full", "sam"])
def test_on_two_gpus(run, method):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    settings = [*SMALL, f"peft={method}", "hardware.precision=fp32", "train.checkpoint_every=2"]
    staged = run(*settings, "hardware=pipeline", "hardware.processes=2")
    assert_alike(staged, run(*settings, "hardware=gpu", "study=one"))


@pytest.mark.thorough
@pytest.mark.parametrize("layout", ["pipeline", "fsdp"])
@pytest.mark.parametrize("architecture", ["mpnet", "electra", "gemma2", "gemma3_text", "phi3", "olmo2"])
def test_what_the_blocks_share_reaches_every_process(run, model_folder, writing, architecture, layout):
    """That is MPNet's bias, ELECTRA's projection, and the decoders' rotations."""
    is_encoder = architecture in ("mpnet", "electra")
    model = [f"model={model_folder(architecture)}"] if is_encoder else writing(architecture)
    settings = [*model, "peft=full", "model.dropout=0", "train.max_steps=3", "data.max_eval_rows=2"]
    cuts = ["hardware.cuts=[1]"] if layout == "pipeline" else []
    many = run(*settings, f"hardware={layout}", "hardware.device=cpu", *cuts)
    assert many.result["packed"]
    assert losses(many) == pytest.approx(losses(run(*settings, "study=one")), abs=1e-4)
