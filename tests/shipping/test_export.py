"""Model cards, and exports that go wrong. The matrix of methods checks each method's exports."""

import shlex

import pytest
import torch
import yaml
from markdown_it import MarkdownIt

import pet
from pet.methods.lora import LoRA
from tests.samples import learnable_rows, temperature, write_jsonl


def card_of(folder):
    _, header, text = (folder / "README.md").read_text().split("---\n", 2)
    code = {token.info: token.content for token in MarkdownIt().parse(text) if token.type == "fence"}
    return yaml.safe_load(header), text, code


@pytest.mark.parametrize("flags", [[], ["--merge"]])
@pytest.mark.parametrize("task", ["stsb", "mnli"])
def test_the_cards_code_prints_the_runs_prediction(command, run, tmp_path, monkeypatch, task, flags):
    for split in ("train", "validation", "test"):
        rows = [
            row | {"label": number % 3, "premise": row["sentence1"], "hypothesis": row["sentence2"]}
            for number, row in enumerate(learnable_rows(task, split, 12))
        ]
        write_jsonl(tmp_path / "data" / task / f"{split}.jsonl", rows)
    finished = run(f"task={task}", "task.variants=[]", f"data.dir={tmp_path / 'data'}")
    monkeypatch.chdir(tmp_path)
    command("export", finished.path, "out/it's here", *flags)

    printed = []
    exec(card_of(tmp_path / "out" / "it's here")[2]["python"], {"print": printed.append})
    [expected] = pet.load(finished).predict([("A first text.", "A second text.")])
    answer = printed[0]["score" if task == "stsb" else "label"] if flags else printed[0]
    assert answer == pytest.approx(expected["prediction"], abs=1e-5)


def test_the_card_has_the_metrics_and_a_command_that_repeats_the_run(command, lora_run, tmp_path):
    command("export", lora_run.path, tmp_path)
    header, text, code = card_of(tmp_path)
    assert header["library_name"] == "peft"
    assert f"| test | 10 | {lora_run.result['metrics']['test']['accuracy']:.4f} |" in text
    program, *arguments = shlex.split(code[""])
    places = [word for word in lora_run.result["command"] if "=/" in word]
    assert (program, pet.run(*arguments, *places).path) == ("pet", lora_run.path)


def test_the_users_text_stays_text_in_the_card(command, run, tmp_path):
    about = "<img src=x> *a* [b](c) `d` &amp;"
    command("export", run(f"task.about='{about}'", "study=a```b").path, tmp_path / "out")
    _, text, code = card_of(tmp_path / "out")
    assert "&lt;img src=x&gt; *a* [b](c) `d` &amp;amp;" in MarkdownIt().render(text)
    assert "study=a```b" in shlex.split(code[""])


def test_an_artifact_without_its_run_is_exported_without_metrics(command, lora_run, tmp_path):
    command("export", lora_run.path / "artifact", tmp_path, "--merge")
    assert "its metrics and its command are unknown" in card_of(tmp_path)[1]


def test_an_export_that_gives_other_logits_is_refused(command, lora_run, tmp_path, monkeypatch):
    monkeypatch.setattr(LoRA, "merge", lambda method, model: method._wrapper.unload())
    message = command("export", lora_run.path, tmp_path / "out", "--merge", status=2)
    assert "logits differ" in message
    assert "Drop --merge" in message
    assert not any(tmp_path.iterdir())


def test_a_folder_with_files_in_it_is_left_alone(command, lora_run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "not an empty folder" in command("export", lora_run.path, tmp_path, status=2)
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "gpt2"])
@pytest.mark.parametrize("settings", ["peft=lora peft.targets=all", "peft=random peft.embeddings=true"])
def test_other_heads_and_layers_are_exported_too(
    command, run, model_folder, tmp_path, architecture, settings
):
    from transformers import AutoModelForSequenceClassification

    finished = run(f"model={model_folder(architecture)}", *settings.split(), "optimizer.lr=0.02")
    if "lora" in settings:
        command("export", finished.path, tmp_path / "adapter")
    command("export", finished.path, tmp_path / "merged", "--merge")
    ids = torch.tensor([[0, 4, 9, 2, 7, 2]])
    plain = AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged")
    calibrated = pet.load(finished).model.network(ids).logits / temperature(finished)
    torch.testing.assert_close(plain(ids).logits, calibrated)


@pytest.mark.parametrize("flags", [[], ["--merge"]])
def test_whoever_may_read_the_other_files_may_read_the_weights(command, lora_run, tmp_path, flags):
    command("export", lora_run.path, tmp_path / "out", *flags)
    files = [*(tmp_path / "out").rglob("*"), *(lora_run.path / "artifact").iterdir()]
    assert len({path.stat().st_mode for path in files if path.is_file()}) == 1
