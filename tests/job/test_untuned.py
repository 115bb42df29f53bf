import csv
import weakref
from functools import partial
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pet.hardware.accelerator import accelerate
from pet.hardware.process_group import init_process_group
from pet.hardware.workers import in_workers
from pet.job.preparation import prepare
from pet.job.setup import load_model
from pet.models.loading import ModelLoader
from tests.samples import plan_of, results, write_jsonl
from tests.texts import END, pairs

TEXTS = [row["en"] for row in pairs("general", 6)]


@pytest.fixture
def retain(tmp_path):
    (tmp_path / "general.txt").write_text("\n".join(TEXTS))
    return f"task.retain={tmp_path / 'general.txt'}"


def loss_of(folder):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = [torch.tensor([[*tokenizer(text)["input_ids"], END]]) for text in TEXTS]
    counts = [ids.shape[1] - 1 for ids in rows]
    return sum(n * model(ids, labels=ids).loss.item() for n, ids in zip(counts, rows, strict=True)) / sum(
        counts
    )


def weights_alive_at_each_load(*keys):
    alive, counts, load = weakref.WeakSet(), [], ModelLoader.load

    def watched(*arguments):
        counts.append(len(alive))
        alive.update((model := load(*arguments)).network.modules())
        return model

    group, prepared = init_process_group(), prepare(plan_of(*keys))
    with accelerate(prepared.plan.hardware) as accelerator, patch.object(ModelLoader, "load", watched):
        load_model(prepared, accelerator.device, group)
    return counts


def test_the_baseline_is_what_a_run_without_steps_scores(run, writing, capsys):
    trained = run(*writing("t5"), "train.eval_every=3")
    printed, logged = capsys.readouterr().err, (trained.path / "run.log").read_text()
    untuned = run(*writing("t5"), "train.epochs=0").result
    for split in ("validation", "test"):
        assert trained.result["baselines"]["untuned"]["metrics"][split] == pytest.approx(
            untuned["metrics"][split]
        )
    assert untuned["baselines"] == {}
    # Each of the two validations has samples of the first three rows.
    assert [printed.count(f"{row['en']!r} -> ") for row in pairs("val", 4)] == [2, 2, 2, 0]
    assert [logged.count(f"Step {step} generates ") for step in (3, 6)] == [3, 3]


def test_forgetting_is_the_rise_in_loss_and_needs_no_new_training(
    run, writing, writer_folder, retain, command, tmp_path
):
    first = run(*writing("llama"), "optimizer.lr=0.01")
    again = run(*writing("llama"), "optimizer.lr=0.01", retain)
    assert (again.path, again.result["cost"], "forgetting" in first.result) == (
        first.path,
        first.result["cost"],
        False,
    )
    command("export", again.path, tmp_path / "merged", "--merge")
    before, after, found = (
        loss_of(writer_folder("llama")),
        loss_of(tmp_path / "merged"),
        again.result["forgetting"],
    )
    assert (found["untuned_loss"], found["rise"]) == pytest.approx((before, after - before), abs=1e-4)
    assert abs(found["rise"]) > 0.01


@pytest.mark.thorough
def test_the_report_plots_forgetting_on_chats_against_the_score(sweep, writing, study, tmp_path):
    turns = ([("user", row["en"]), ("assistant", row["de"])] for row in pairs("general"))
    write_jsonl(
        tmp_path / "chats.jsonl", [{"messages": [{"role": a, "content": b} for a, b in own]} for own in turns]
    )
    sweep(*writing("llama"), f"task.retain={tmp_path / 'chats.jsonl'}", "peft=lora,full")
    rises, report = (
        [result["forgetting"]["rise"] for result in results(study)],
        (study / "report.md").read_text(),
    )
    assert all(f"{rise:+.3f}" in report for rise in rises)
    assert "the untuned model" in report
    assert "Score against forgetting" in (study / "report.html").read_text()
    with (study / "results.csv").open() as file:
        assert sorted(float(row["forgetting"]) for row in csv.DictReader(file)) == sorted(rises)


def test_what_can_not_be_retained_is_refused(refusal, writing, retain):
    assert "task.retain means nothing to task.kind=classification" in refusal(retain)
    assert "task.retain=nowhere.txt: there is no such file" in " ".join(
        refusal(*writing("llama"), "task.retain=nowhere.txt").split()
    )
    assert "nothing to forget" in refusal(*writing("llama"), retain, "model.pretrained=false", "peft=full")


@pytest.mark.parametrize(
    "hardware", [[], pytest.param(["hardware=fsdp", "hardware.device=cpu"], marks=pytest.mark.thorough)]
)
def test_the_untuned_model_is_gone_before_the_runs_own_is_loaded(job, writing, tmp_path, hardware):
    keys = [*job, *writing("llama"), f"data.cache_dir={tmp_path}", *hardware]
    count = partial(weights_alive_at_each_load, *keys)
    assert (in_workers(count, 2) if hardware else count()) == [0, 0]
