"""The real upload code, against a stand-in for the hub on loopback."""

import base64
import json
import shutil

import peft
import pytest
import transformers

from tests.hub import COMMIT, StandInHub


@pytest.fixture
def writable(hub, tmp_path, monkeypatch):
    hub.private = {}

    def post(request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        parts = request.path.partition("?")[0].split("/")
        name = "/".join(parts[3:5])
        if request.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            hub.private.setdefault(name, asked.get("private", asked.get("visibility") == "private"))
            hub.repositories.setdefault(name, tmp_path / "hub" / name).mkdir(parents=True, exist_ok=True)
            request.send_json({"url": f"{hub.url}/{name}"})
        elif "preupload" in parts:
            files = json.loads(body)["files"]
            request.send_json(
                {
                    "files": [
                        {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files
                    ]
                }
            )
        elif "commit" in parts:
            for change in [*map(json.loads, body.splitlines())][1:]:
                (path := hub.repositories[name] / change["value"]["path"]).parent.mkdir(exist_ok=True)
                if change["key"] == "file":
                    path.write_bytes(base64.b64decode(change["value"]["content"]))
                else:
                    path.unlink()
            request.send_json({"commitUrl": f"{hub.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT})
        else:
            request.send_json({})

    def get(request):
        name = request.path.partition("?")[0].removeprefix("/api/models/")
        if "whoami" in request.path:
            request.send_json({"name": "me"})
        elif name in hub.private:
            request.send_json({"id": name, "sha": COMMIT, "private": hub.private[name]})
        else:
            request.respond()

    monkeypatch.setattr(StandInHub, "do_POST", post)
    monkeypatch.setattr(StandInHub, "do_GET", get)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    return hub


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_is_private_loads_by_its_name_and_leaves_no_earlier_export(command, lora_run, writable, tmp_path):
    assert "which is private" in command("export", lora_run.path, tmp_path / "a", "--push", "router")
    assert writable.private == {"me/router": True}
    assert files_in(there := writable.repositories["me/router"]) == files_in(tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    for model in (
        peft.AutoPeftModelForSequenceClassification.from_pretrained("me/router"),
        transformers.pipeline("text-classification", model="me/router").model,
    ):
        assert model.config.id2label == {0: "entailment", 1: "not_entailment"}
    command("export", lora_run.path, tmp_path / "b", "--merge", "--push", "me/router")
    assert files_in(there) == files_in(tmp_path / "b")


def test_nothing_is_public_unless_that_is_asked_for(command, lora_run, writable, tmp_path, monkeypatch):
    command("export", lora_run.path, tmp_path / "a", "--merge", "--push", "me/open", "--public")
    assert writable.private == {"me/open": False}
    again = ["export", lora_run.path, tmp_path / "b", "--push"]
    assert "exists and is public" in command(*again, "me/open", status=2)
    assert "Can't push to me/a/b" in command(*again, "me/a/b", status=2)
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in command(*again, "me/other", status=2)
    assert not (tmp_path / "b").exists()
