"""The real download code, against a stand-in for the hub on loopback."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests import glue
from tests.hub import COMMIT
from tests.samples import plan_of

PLAN = """
import sys, datasets
datasets.config.USE_PARQUET_EXPORT = False  # It would ask another host.
from tests.samples import plan_of
plan = plan_of(*sys.argv[1:])
print(plan.identity, plan.model.pretrained.revision)
"""


@pytest.mark.thorough
def test_any_data_set_is_a_task_by_its_name(hub, tmp_path, model_folder):
    own = ["task=custom", "task.train=nyu-mll/glue", "task.source.subset=rte", f"model={model_folder()}"]
    script = PLAN.replace(
        "plan.identity, plan.model.pretrained.revision", "*plan.columns, plan.config.task.labels"
    )
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", script, *own], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == (
        "classification; text 'sentence1'; text_pair 'sentence2'; label 'label'; not used: 'idx' "
        "['entailment', 'not_entailment']"
    ), done.stderr
    own.remove("task.source.subset=rte")
    environment["HF_ENDPOINT"] = os.environ["HF_ENDPOINT"]
    done = subprocess.run(
        [sys.executable, "-c", script, *own], env=environment, capture_output=True, text=True
    )
    assert "choose one with task.source.subset" in done.stderr, "the cached subset must not stand in"


@pytest.mark.thorough
def test_a_download_gives_the_same_run_as_local_files_and_is_then_never_repeated(hub, tmp_path, model_folder):
    def plan_in_new_process():
        environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
        command = [sys.executable, "-c", PLAN, "task=rte", "model=org/bert"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout.split()

    local = plan_of("task=rte", f"model={model_folder()}", f"data.dir={glue.write_download(tmp_path, 'rte')}")
    assert plan_in_new_process() == [local.identity, COMMIT]
    assert any(path.endswith(".parquet") for path in hub.requests)
    hub.requests.clear()
    assert plan_in_new_process() == [local.identity, COMMIT]
    assert hub.requests == []


def test_a_model_that_the_hub_lacks_is_refused(hub, refusal):
    assert "org/nothing is not a folder, and the Hugging Face hub does not have it" in refusal(
        "model=org/nothing"
    )


def test_a_revision_is_fetched_and_recorded_as_its_commit(hub, run, refusal):
    finished = run("model=org/pinned", "model.revision=v1")
    assert f"revision: {COMMIT}" in (finished.path / "config.yaml").read_text()
    assert "main" not in "".join(hub.requests)
    assert "no branch, tag or commit 'v2'" in refusal("model=org/pinned", "model.revision=v2")


def test_a_mirror_that_lists_no_trees_will_do(hub):
    assert plan_of("model=org/mirrored").model.pretrained.revision == COMMIT


def test_a_download_that_broke_off_is_not_taken_for_a_whole_one(hub, refusal, model_folder):
    hub.withheld = ["tokenizer_config.json"]
    assert "Run the command again" in refusal("model=org/broken-off")
    hub.withheld = []
    assert plan_of("model=org/broken-off").identity == plan_of(f"model={model_folder()}").identity


@pytest.mark.parametrize("setting", ["model=org/limited", "data.dir=null"])
def test_a_hub_that_limits_requests_is_not_taken_for_a_wrong_name(hub, refusal, setting):
    hub.busy = ["", "revision"]
    message = refusal(setting)
    assert "(HTTP status 429). Wait a few minutes" in message
    assert "Check the name" not in message


def test_the_shards_that_the_index_names_are_downloaded_and_no_other_weights(hub, model_folder, tmp_path):
    from transformers import AutoModel

    folder = shutil.copytree(model_folder(), tmp_path / "sharded", ignore=shutil.ignore_patterns("model.*"))
    AutoModel.from_pretrained(model_folder()).save_pretrained(folder, max_shard_size="40KB")
    shards = sorted(file.name for file in folder.glob("*.safetensors"))
    (folder / "model-of-another-kind.safetensors").touch()
    hub.repositories["org/sharded"] = folder
    downloaded = plan_of("model=org/sharded").model.pretrained.folder
    assert sorted(file.name for file in downloaded.glob("*.safetensors")) == shards != shards[:1]


def test_a_gated_model_names_the_login(hub, refusal):
    assert "huggingface.co/org/gated, and run `hf auth login`" in refusal("model=org/gated")


def test_a_dry_run_downloads_no_weights(hub, run):
    assert run("model=org/large", "dry_run=true").result["memory_mb"]["weights"] > 0
    assert not any(path.endswith(".safetensors") for path in hub.requests)


def test_an_unreachable_hub_names_the_source_the_files_and_the_demo(refusal):
    message = refusal("task=mnli", "data.dir=null")
    expected = ["can't be reached", "https://gluebenchmark.com", "data.dir", "MNLI/train.tsv", "task=demo"]
    assert all(part in message for part in [*expected, "dev_mismatched.tsv", "mnli/train.jsonl"])


def test_a_hub_that_never_answers_is_given_up_on(refusal, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(
            "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}"
        )
        monkeypatch.setattr("pet.system.hub.DEADLINE_SECONDS", 0.2)
        assert "can't be reached" in refusal("data.dir=null")
        assert "can't be reached" in refusal("model=org/name")
