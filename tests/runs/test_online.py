"""wandb online, against a stand-in for its server on loopback."""

import gzip
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.processes import started, waiting
from tests.samples import read_jsonl
from tests.studies import write_run, write_runs


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") else body)
        self.server.requests.append(request)
        if "files" in request:
            self.server.accepting.wait()
        data = self.data(request) if "query" in request else {}
        self.answer({"errors": [{"message": "The stand-in lacks this."}]} if data is None else {"data": data})

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer({})

    def data(self, request):
        query, variables = request["query"], request.get("variables") or {}
        if "upsertView" in query:
            return {"upsertView": {"view": {"id": "1", "name": variables["name"]}, "inserted": True}}
        if "upsertBucket" in query:
            project = {"id": "1", "name": variables.get("project"), "entity": {"id": "1", "name": "team"}}
            bucket = {"id": "1", "name": variables.get("name"), "project": project, "config": "{}"}
            return {"upsertBucket": {"bucket": bucket | {"displayName": variables.get("displayName")}}}
        if "RunResumeStatus" in query:
            lines = curve_of(self.server)
            bucket = {"id": "1", "name": variables["name"], "config": "{}", "summaryMetrics": "{}"}
            bucket |= {"historyLineCount": len(lines), "historyTail": json.dumps([json.dumps(lines[-1])])}
            bucket |= {"eventsTail": "[]", "eventsLineCount": 0, "logLineCount": 0}
            bucket |= {"wandbConfig": json.dumps({"t": {}})}
            return {
                "model": {"id": "1", "name": "pet", "entity": {"id": "1", "name": "team"}, "bucket": bucket}
            }
        if "createRunFiles" in query:
            url = f"http://127.0.0.1:{self.server.server_port}/upload"
            files = [{"name": name, "uploadUrl": url} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if re.search(r"\bviewer\b", query):
            return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}
        return None

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.accepting = [], threading.Event()
        server.accepting.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.accepting.set()
        server.shutdown()


def pet(server, *arguments, key="0" * 40):
    environment = os.environ | {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
    environment |= {"WANDB_API_KEY": key} if key else {}
    command = [sys.executable, "-m", "pet", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


def curve_of(server):
    files = [request.get("files") or {} for request in server.requests]
    return [
        json.loads(line) for part in files for line in part.get("wandb-history.jsonl", {}).get("content", [])
    ]


def sent(server, operation):
    return [request["variables"] for request in server.requests if operation in request.get("query", "")]


@pytest.mark.thorough
def test_a_sweep_logs_its_jobs_their_failures_and_its_summary(server, job, tmp_path):
    settings = ["task=stsb", "peft=head", "optimizer=sgd", "optimizer.lr=0.01,1e30", "wandb.mode=auto"]
    done = pet(server, "-m", *job, *settings)
    assert done.returncode == 1, done.stderr
    assert "offline" not in done.stderr
    assert "wandb failed" not in done.stderr
    study = tmp_path / "runs" / "default"
    runs = {
        (run["displayName"], run["groupName"]) for run in sent(server, "upsertBucket") if run["displayName"]
    }
    assert runs == {
        (name, "default") for name in ["default-summary", *(p.name for p in study.glob("stsb-*"))]
    }
    assert [request["exitcode"] for request in server.requests if request.get("complete")] == [0, 1, 0]
    curve = curve_of(server)
    [history] = [path.parent / "history.jsonl" for path in study.glob("*/artifact")]
    expected = [line["loss"] for line in read_jsonl(history) if "loss" in line]
    assert [point["loss"] for point in curve[: len(expected)]] == pytest.approx(expected)


@pytest.mark.thorough
def test_a_resumed_run_goes_on_in_the_same_wandb_run(server, job, odd, monkeypatch):
    settings = [*job, *odd, "peft=odd", "peft.does=wait", "wandb.mode=online", "train.eval_every=3"]
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    with started(*settings) as process:
        waiting()
        process.terminate()
        assert process.wait(60) == 143
    done = pet(server, *settings)
    assert (done.returncode, "offline" in done.stderr) == (0, False), done.stderr
    assert len({run["name"] for run in sent(server, "upsertBucket") if run.get("name")}) == 1
    steps = [(point["_step"], "validation/loss" in point) for point in curve_of(server)]
    assert steps == [(step, step % 3 == 0) for step in range(1, 7)]


def test_the_dashboard_groups_curves_by_method_and_plots_score_against_size(server, tmp_path):
    reported = [*write_runs(tmp_path, "lora", [0.8, 0.8]), *write_runs(tmp_path, "sam", [0.7, 0.7])]
    write_run(tmp_path, "lora", test=0.5, lr=1)
    write_run(tmp_path, "lora", task="wnli")
    done = pet(server, "dashboard", tmp_path, "--project", "mine")
    assert done.returncode == 0, done.stderr
    assert [line.partition(": ")[0] for line in done.stdout.splitlines()] == [
        "rte with base",
        "wnli with base",
    ]
    assert "/team/mine?nw=" in done.stdout

    view = sent(server, "upsertView")[0]
    section = json.loads(view["spec"])["section"]
    curves, costs = (
        [panel["config"] for panel in part["panels"]] for part in section["panelBankConfig"]["sections"]
    )
    assert (curves[0]["metrics"], curves[0]["groupBy"]) == (["validation/accuracy"], "method.value")
    assert (costs[0]["xAxis"], costs[0]["yAxis"]) == ("summary:parameters/trainable", "summary:test/accuracy")
    shown = re.findall(r'"([0-9a-f]{12})"', json.dumps(section["runSets"][0]["filters"]))
    assert sorted(shown) == sorted(folder.name[-12:] for folder in reported)


def test_the_dashboard_asks_for_a_login(server, tmp_path):
    write_run(tmp_path)
    done = pet(server, "dashboard", tmp_path, key=None)
    assert (done.returncode, done.stderr) == (2, "Error: wandb has no login. Run `wandb login` first.\n")
    assert server.requests == []


@pytest.mark.thorough
def test_an_upload_that_wandb_gives_up_is_reported_with_the_way_to_finish_it(server, job, study):
    server.accepting.clear()
    script = "import sys, pet; pet.runs.tracking.UPLOAD_SECONDS = 1; pet.run(*sys.argv[1:])"
    environment = {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_API_KEY": "0" * 40}
    command = [sys.executable, "-c", script, *job, "wandb.mode=online"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    [folder] = re.findall(r"`wandb sync (\S+)`", " ".join(done.stderr.split()))
    assert any(study.glob(f"*/{folder}/*.wandb"))
