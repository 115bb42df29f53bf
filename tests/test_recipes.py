"""The manual's ways into production, on small models."""

import csv
import shlex
import socket
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

import pet
from tests.samples import WORDS, wait_for, write_jsonl
from tests.tables import custom, write_csv
from tests.test_docs import blocks


def test_from_banking77_to_a_router_that_abstains(command, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("banking77").mkdir()
    for split, numbers in {"train": range(144), "test": range(144, 168)}.items():
        rows = [
            {"text": f"{WORDS[n % 6]} {WORDS[6 + n // 6]}", "category": f"intent_{n % 6}"} for n in numbers
        ]
        write_csv(Path(f"banking77/{split}.csv"), rows)
    messages = [*(row["text"] for row in rows), *map(" ".join, product(WORDS[34:40], repeat=2))]
    write_csv(Path("inbox.csv"), [{"message": text} for text in messages])
    small = [f"model.name={model_folder()}", "data.max_length=32", "hardware=cpu", "wandb.mode=disabled"]
    for line in "".join(blocks("routing.md", "sh")).splitlines():
        _, *arguments = (
            next(Path().glob("multirun/routing/custom-*")) if word == "RUN" else word
            for word in shlex.split(line)
        )
        printed = command(*arguments, *(small if "task=custom" in arguments else []))
    assert "times as fast" in printed
    assert "Abstaining when unsure" in Path("multirun/routing/report.html").read_text()

    exec(*blocks("routing.md", "python"), names := {})
    routed = [*csv.DictReader(Path("routed.csv").read_text().splitlines())]
    clear = [row for row in routed if not 0.7 < float(row["confidence"]) < 0.97]  # int8 moves the others.
    assert [names["route"](row["message"]) or "" for row in clear] == [row["prediction"] for row in clear]
    assert len({row["prediction"] for row in clear}) > 2
    assert "" in {row["prediction"] for row in clear}


@pytest.mark.thorough
def test_transformers_serve_gives_the_runs_reply(run, command, writer_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    turns = ([("user", f"{first} w1"), ("assistant", "yes w3")] for first in WORDS)
    write_jsonl(
        tmp_path / "chats.jsonl", [{"messages": [{"role": r, "content": t} for r, t in own]} for own in turns]
    )
    finished = run(*custom("chats.jsonl"), f"model.name={writer_folder('llama')}", "optimizer.lr=0.02")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    exporting, serving = map(
        shlex.split, blocks("serving.md", "sh")[0].replace("8000", str(port)).splitlines()
    )
    command(*(finished.path if word == "RUN" else word for word in exporting[1:]))

    def listens():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    printed = []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with subprocess.Popen([Path(sys.executable).with_name(serving[0]), *serving[1:]]) as server:
        try:
            wait_for(listens)
            exec(blocks("serving.md", "python")[0].replace("8000", str(port)), {"print": printed.append})
        finally:
            server.kill()
    [expected] = pet.load(finished, max_new_tokens=40).predict(["Where is my parcel?"])
    assert printed[0].split()[:5] == expected["prediction"].split()[:5] != []
