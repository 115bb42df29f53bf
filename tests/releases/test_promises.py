"""What a release offered still works, and what it stored still opens. Never edit a release's two files."""

import json
import shutil

import pytest
import torch

import pet
from tests.releases.record import HERE, is_promised, surface
from tests.samples import read_jsonl, scores

RELEASES = sorted(path.stem for path in HERE.glob("*.zip"))


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    shutil.unpack_archive(HERE / f"{request.param}.zip", tmp_path / "stored")
    return tmp_path / "stored"


def test_all_that_was_offered_is_there():
    offered = {line for name in RELEASES for line in (HERE / f"{name}.txt").read_text().splitlines()}
    promised = {*filter(is_promised, offered)}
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
