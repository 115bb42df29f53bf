import json
import shutil

import pytest
from omegaconf import OmegaConf

import pet
from pet.cli.main import main
from tests import glue
from tests.samples import config_of, learnable_rows, plain_loss, read_jsonl


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in (".lock", "run.log"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_run_leaves_a_complete_folder(run, tmp_path, model_folder):
    finished = run("train.epochs=2", "data.max_length=12")
    assert finished.path.parent == tmp_path / "runs" / "default"
    assert finished.path.name == f"rte-{model_folder().name}-lora-seed0-{finished.result['identity']}"
    assert (finished.path / "run.log").exists()
    assert sorted(contents(finished.path)) == [
        "artifact/artifact.json",
        *(f"artifact/{name}.safetensors" for name in ("delta", "head", "seen")),
        *(
            "config.yaml",
            "history.jsonl",
            "mistakes/test.jsonl",
            "predictions/test.jsonl",
            "predictions/validation.jsonl",
            "result.json",
        ),
    ]
    result = json.loads((finished.path / "result.json").read_text())
    assert result == finished.result
    expected = {
        "format": 1,
        "status": "finished",
        "task": "rte",
        "model": str(model_folder()),
        "method": "lora",
    }
    expected |= {"seed": 0, "rows": {"train": 44, "validation": 12, "test": 10}, "metric": "accuracy"}
    assert result.items() >= (expected | {"steps": 12, "packed": True}).items()
    assert result["environment"].keys() >= {"versions", "git_commit", "device", "threads", "processes"}
    assert result["environment"]["versions"]["pet"] == pet.__version__

    lengths = [
        len(f"{row['sentence1']} {row['sentence2']}".split()) + 3
        for row in learnable_rows("rte", "train", 44)
    ]
    assert result["truncated"]["train"] == sum(length > 12 for length in lengths) > 0
    cost = result["cost"]
    assert cost["tokens_per_second"] * cost["train_seconds"] == pytest.approx(
        2 * sum(min(n, 12) for n in lengths)
    )
    assert cost["artifact_bytes"] == sum(map(len, contents(finished.path / "artifact").values()))

    history = read_jsonl(finished.path / "history.jsonl")
    kinds = {("step", "loss", "lr"), ("step", "validation/accuracy", "validation/loss")}
    assert {tuple(line) for line in history} == kinds
    chosen = {f"validation/{name}": value for name, value in result["metrics"]["validation"].items()}
    assert {"step": result["best_step"], **chosen} in history


def test_predictions_are_in_source_order_and_give_the_metrics(run):
    finished = run("data.max_eval_rows=6")
    rows, source = read_jsonl(finished.path / "predictions" / "test.jsonl"), learnable_rows("rte", "test", 10)
    indexes = [row["index"] for row in rows]
    assert indexes == sorted(set(indexes)) != list(range(6))
    assert [row["label"] for row in rows] == [source[index]["label"] for index in indexes]
    assert all(row["prediction"] == max(row["scores"], key=row["scores"].get) for row in rows)
    assert finished.result["metrics"]["test"] == pytest.approx(
        {
            "accuracy": sum(row["prediction"] == row["label"] for row in rows) / 6,
            "loss": plain_loss(finished),
        },
        rel=1e-5,
    )


def test_test_rows_steer_nothing(run, data_folder, tmp_path):
    other = shutil.copytree(data_folder, tmp_path / "other")
    (other / "rte" / "test.jsonl").write_text((other / "rte" / "test.jsonl").read_text().replace("yes", "no"))
    first, second = (
        contents(run("train.epochs=3", f"data.dir={folder}").path) for folder in (data_folder, other)
    )
    differing = {file for file in first if first[file] != second[file]}
    assert differing == {"config.yaml", "result.json", "predictions/test.jsonl", "mistakes/test.jsonl"}


def test_the_same_command_skips_a_finished_run(run, monkeypatch):
    first = run()
    monkeypatch.delattr("pet.job.run.run_job")
    assert run() == first


def test_the_saved_config_repeats_the_run_from_anywhere(run, tmp_path, data_folder, monkeypatch):
    monkeypatch.chdir(data_folder)
    first = run("data.dir=.", "peft.r=3", "seed=4")
    assert OmegaConf.load(first.path / "config.yaml").optimizer.lr == first.result["spec"]["optimizer"]["lr"]
    monkeypatch.chdir(tmp_path)
    assert main(["--config-path", str(first.path.relative_to(tmp_path)), "study=again"]) == 0
    again = tmp_path / "runs" / "again" / first.path.name
    assert (again / "history.jsonl").read_bytes() == (first.path / "history.jsonl").read_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_text_stays_text_in_the_saved_config_and_the_folders_name(run, tmp_path, data_folder):
    finished = run(
        r"task.about='costs \${oc.env:HOME} [bold]'",
        f"task.train={data_folder / 'rte' / 'train.jsonl'}",
        "task.name=../x y",
    )
    assert config_of("--config-path", str(finished.path)).task.about == "costs ${oc.env:HOME} [bold]"
    assert finished.path.parent == tmp_path / "runs" / "default"
    assert finished.path.name.startswith("x_y-")


def test_new_outputs_come_from_the_artifact_without_training(run, tmp_path, monkeypatch):
    data = f"data.dir={glue.write_download(tmp_path / 'glue', 'stsb')}"
    outputs = ["write_submission=true", "train.eval_train=true"]
    asked_at_once = run("task=stsb", data, *outputs, "study=at_once")
    plain = run("task=stsb", data)
    monkeypatch.delattr("pet.training.loop.Trainer.run")
    asked_later = run("task=stsb", data, *outputs)
    assert asked_later.path == plain.path
    assert asked_later.result["cost"] == plain.result["cost"]
    assert asked_later.result["metrics"] == asked_at_once.result["metrics"]
    for file in ("submission/STS-B.tsv", "predictions/train.jsonl"):
        assert contents(asked_later.path)[file] == contents(asked_at_once.path)[file]


def test_a_submission_is_predicted_once_for_each_training(run, tmp_path):
    job = [f"data.dir={glue.write_download(tmp_path / 'glue', 'rte')}", "write_submission=true"]
    folder = run(*job).path
    run(*job, "train.eval_train=true")
    assert (folder / "run.log").read_text().count("Wrote submission/RTE.tsv") == 1
    run(*job, "force=true")
    assert (folder / "run.log").read_text().count("Wrote submission/RTE.tsv") == 2


def test_a_damaged_artifact_is_refused(run, refusal):
    path = run().path / "artifact" / "head.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert "is damaged (head.safetensors does not match its checksum)" in refusal("train.eval_train=true")


def test_force_keeps_the_old_result_until_the_new_one_is_complete(run, monkeypatch):
    first = run("train.eval_train=true")
    before = contents(first.path)
    with monkeypatch.context() as patch:
        patch.setattr("pet.job.run.save_artifact", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run("force=true")
    assert contents(first.path) == before

    repeated = run("force=true")
    assert repeated.path == first.path
    assert repeated.result["cost"] != first.result["cost"]
    assert contents(first.path).keys() == before.keys() - {"predictions/train.jsonl"}
    assert json.loads(contents(first.path)["result.json"]) == repeated.result


@pytest.mark.parametrize(("text", "expected"), [("{", "is damaged"), ('{"format": 2}', "from a later pet")])
def test_a_result_that_cannot_be_read_is_never_overwritten(run, refusal, text, expected):
    path = run().path / "result.json"
    path.write_text(text)
    assert expected in refusal()
    assert path.read_text() == text
