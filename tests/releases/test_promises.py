"""What a release offered still works, and what it stored still opens. Never edit a release's two files."""

import json
import re
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import pet
from tests.releases.record import HERE, surface
from tests.samples import dataset_of, quick_job, read_jsonl, scores, weights
from tests.tables import custom

RELEASES = sorted(path.stem for path in HERE.glob("*.zip"))
SHOWN_IN_0_1_0 = {
    "Method": "knob ceiling attach parameters merge phases before_step penalty after_step state load_state "
    "runs_sharded runs_in_stages skip_to_last_phase",
    "Sparse": "score",
    "Task": "loss options_class",
    "Comparison": "contests verdicts",
    "Verdict": "method run",
}
from_0_2_0_on = pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    shutil.unpack_archive(HERE / f"{request.param}.zip", tmp_path / "stored")
    return tmp_path / "stored"


def promised_by(release):
    """The list of 0.1.0 also has members of classes that its manual did not show."""
    for line in (HERE / f"{release}.txt").read_text().splitlines():
        match = re.match(
            r"(?:argument|name|field) (Method|Sparse|BurnIn|Task|Comparison|Verdict)\.(\w+)", line
        )
        if release != "0.1.0" or not match or match[2] in SHOWN_IN_0_1_0.get(match[1], "").split():
            yield line


def test_all_that_was_offered_is_there():
    promised = {line for release in RELEASES for line in promised_by(release)}
    assert {"command export --merge", "argument Task.loss labels at 2"} <= promised
    assert promised - {*surface()} == set()


def test_finished_runs_give_their_scores_and_are_found_again(stored, command):
    runs = sorted((stored / "runs" / "default").iterdir())
    assert len(runs) == 5
    for run in runs:
        result = json.loads((run / "result.json").read_text())
        model = stored / result["model"].rpartition("/")[2]
        metrics = json.loads(command("evaluate", run, "--model", model, "--data-dir", stored / "data"))
        expected = result["metrics"]["test"]
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)
        # The stored config, whatever the defaults have become, with the files where they are now.
        config = run / "config.yaml"
        config.write_text(config.read_text().replace(result["model"].rpartition("/")[0], str(stored)))
        again = pet.run("--config-path", str(run))
        assert (again.path, again.result) == (run, result)
    comparison = pet.compare(stored / "runs" / "default")
    assert (sum(len(table.entries) for table in comparison.contests), comparison.skipped) == (5, {})


def test_an_artifact_alone_predicts_what_its_run_did(stored):
    [run] = (stored / "runs" / "default").glob("*-adapter-*")
    model = pet.load(shutil.move(run / "artifact", stored / "alone"), model=stored / "bert")
    predictions = model.predict(read_jsonl(stored / "data" / "rte" / "test.jsonl"))
    then = read_jsonl(run / "predictions" / "test.jsonl")
    torch.testing.assert_close(scores(predictions), scores(then), atol=1e-4, rtol=0)


def test_an_unfinished_run_goes_on_from_its_checkpoint(stored, command):
    [run] = (stored / "runs" / "unfinished").iterdir()
    command("resume", run, f"model.name={stored / 'bert'}", f"data.dir={stored / 'data'}")
    result = json.loads((run / "result.json").read_text())
    assert (result["status"], result["steps"], result["resumes"]) == ("finished", 3, 1)


def test_a_stored_config_repeats_its_run(stored):
    [run] = (stored / "runs" / "default").glob("stsb-*")
    then = read_jsonl(run / "history.jsonl")
    places = [f"model.name={stored / 'bert'}", f"data.dir={stored / 'data'}", f"output_dir={stored / 'new'}"]
    # Dropout is drawn in other ways on other processors, so only the steps and the rates can be compared.
    again = pet.run("--config-path", str(run), *places)
    assert again.path.name == run.name
    steps = [
        [(line["step"], line.get("lr")) for line in lines]
        for lines in (then, read_jsonl(again.path / "history.jsonl"))
    ]
    assert steps[0] == steps[1]


@from_0_2_0_on
def test_runs_on_ones_own_rows_predict_what_they_did(stored, command):
    rows = {"pissa": "tickets.csv", "reft": "tags/test.jsonl", "ia3": "answers/test.jsonl"}
    for method, file in rows.items():
        [run] = (stored / "runs" / "own").glob(f"*-{method}-*")
        printed = command("predict", run, stored / "data" / file, "--model", stored / "bert")
        now = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        then = read_jsonl(run / "predictions" / "test.jsonl")
        if method == "pissa":  # Its test rows are those that the split by content takes from the file.
            path, job = stored / "data" / file, quick_job(stored / "bert", stored / "data", stored / "new")
            tested = dataset_of(*job, *custom(path), "task.group=customer").splits["test"].rows
            by_text = dict(zip(pd.read_csv(path)["text"], now, strict=True))
            now = [by_text[row.text] for row in tested]
        assert [row["prediction"] for row in now] == [row["prediction"] for row in then]
        for row, old in zip(now, then, strict=True):
            assert row.get("scores", {}) == pytest.approx(old.get("scores", {}), abs=1e-4)
    comparison = pet.compare(stored / "runs" / "own")
    assert (len(comparison.verdicts), comparison.skipped) == (3, {})


@from_0_2_0_on
def test_a_tuned_study_keeps_its_trials_and_its_choice(stored):
    then = pd.read_csv(stored / "runs" / "tuned" / "results.csv")
    now = pet.compare(stored / "runs" / "tuned").to_frame()
    now["folder"] = [folder.name for folder in now["folder"]]
    assert then["trial"].any()
    columns = ["folder", "status", "trial", "reported", "lr", "validation"]
    pd.testing.assert_frame_equal(*(table[columns].set_index("folder").sort_index() for table in (now, then)))


@from_0_2_0_on
def test_an_exported_adapter_starts_a_run_where_its_own_ended(stored):
    [run] = (stored / "runs" / "default").glob("rte-*-lora-*")
    job = quick_job(stored / "bert", stored / "data", stored / "new")
    again = pet.run(*job, "peft.r=2", f"init_from={stored / 'adapter'}", "train.epochs=0")
    then = json.loads((run / "result.json").read_text())["metrics"]["test"]
    assert again.result["metrics"]["test"]["accuracy"] == then["accuracy"]
    torch.testing.assert_close(weights(again, "delta"), load_file(run / "artifact" / "delta.safetensors"))


@from_0_2_0_on
@pytest.mark.thorough
def test_a_partition_still_cuts_a_pipeline(stored):
    job = quick_job(stored / "bert", stored / "data", stored / "new")
    run = pet.run(*job, "hardware.strategy=pipeline", f"hardware.partition={stored / 'runs'}")
    assert (
        run.result["environment"]["cuts"]
        == json.loads((stored / "runs" / "partition.json").read_text())["cuts"]
    )
