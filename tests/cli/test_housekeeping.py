"""`pet status`, `pet clean` and completion."""

import json
import os
import pty
import re
import subprocess
from datetime import datetime

import pytest

import pet
from pet.runs.locks import claimed
from tests.studies import write_failure, write_run


def test_status_shows_what_sets_runs_apart_and_filters_them(run, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain, wide = (run("output_dir=multirun", *keys) for keys in ([], ["peft.r=4", "optimizer.lr=1e-2"]))
    [line] = re.findall(rf".*{wide.path.name}.*", command("status"))
    assert re.match(
        r"finished  \d{4}-\d\d-\d\d \d\d:\d\d +[\d.]+ MB  default/\S+  peft.r=4 optimizer.lr=", line
    )

    def found(*filters):
        return {each["folder"]: each for each in json.loads(command("status", "--json", *filters))}

    [own] = found("peft.r=8").values()
    assert (own["folder"], own["validation"]) == (
        str(plain.path),
        plain.result["metrics"]["validation"]["accuracy"],
    )
    assert own["bytes"] == sum(path.stat().st_size for path in plain.path.rglob("*") if path.is_file())
    assert datetime.fromisoformat(own["date"]).timestamp() == pytest.approx(
        (plain.path / "result.json").stat().st_mtime, abs=1
    )
    assert found()[str(plain.path)]["settings"]["peft.r"] == 8
    assert [*found("optimizer.lr=0.01", "task=rte,cb", "state=finished")] == [str(wide.path)]
    assert found("peft=sam") == found("state=failed") == {}
    assert "Did you mean peft.r" in command("status", "peft.rr=4", status=2)


def test_clean_lists_first_and_deletes_only_pets_own_leftovers(run, command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    good, root = run(), tmp_path / "runs"
    with pytest.raises(pet.Diverged):
        run("optimizer.lr=1e30", "study=failed")
    [failed] = (root / "failed").iterdir()
    noted, busy = (write_failure(root / "other", seed=seed, diverged=False) for seed in range(2))
    (root / "linked").symlink_to(elsewhere := write_failure(tmp_path / "elsewhere"))
    winner, loser = (
        write_run(root / "tuned", test=score, lr=lr, tune=3) for score, lr in [(0.9, 1), (0.6, 3)]
    )
    by_hand = write_run(root / "tuned", test=0.5, lr=9)
    mine = [noted / "notes.txt", tmp_path / "cache" / "pet" / "mine.txt"]
    weights = {folder: folder / "artifact" / "delta.safetensors" for folder in (winner, loser, by_hand)}
    for path in [*mine, *weights.values()]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")

    before = {*tmp_path.rglob("*")}
    listed = command("clean", root)
    assert {*tmp_path.rglob("*")} == before
    assert [
        path for path in (failed, noted, loser, "cached tokens", "--yes") if str(path) not in listed
    ] == []
    with claimed(busy):
        command("clean", root, "--yes")
    gone = [failed, weights[loser], noted / "result.json", tmp_path / "cache" / "pet" / "tokens"]
    kept = [
        *mine,
        weights[winner],
        weights[by_hand],
        *(each / "result.json" for each in (loser, busy, elsewhere)),
    ]
    assert ([path for path in gone if path.exists()], [path for path in kept if not path.exists()]) == (
        [],
        [],
    )
    assert pet.load(good).labels
    assert len(pet.compare(root / "tuned").labels) == 3


@pytest.mark.parametrize(
    ("line", "replaced", "expected"),
    [
        ("pet pre", "pre", ["predict "]),
        ("pet -m pe", "pe", ["peft="]),
        ("pet peft=lora_", "lora_", ["lora_fa", "lora_ga", "lora_plus"]),
        ("pet -m peft=lora,bit", "lora,bit", ["lora,bitfit"]),
        ("pet task=mr", "task=mr", ["task=mrpc"]),
        ("pet train.pat", "train.pat", ["train.patience="]),
        ("pet predict pe", "pe", []),
        ("pet task.train=", "", []),
    ],
)
def test_completion(command, monkeypatch, line, replaced, expected):
    monkeypatch.setenv("COMP_LINE", f"{line} later")
    monkeypatch.setenv("COMP_POINT", str(len(line)))
    assert command("--complete", "pet", replaced, "").splitlines() == expected


def test_a_tab_in_bash_completes(command, tmp_path):
    (tmp_path / "rc").write_text(command("completion", "bash") + 'pet() { echo "$@" > typed; exit; }\n')
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    environment = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen(
        ["bash", "--rcfile", "rc", "-i"], cwd=tmp_path, env=environment, start_new_session=True, **streams
    ) as shell:
        try:
            os.read(ours, 1000)
            os.write(ours, b"pet meth\tpef\tbitf\t\n")
            shell.wait(120)
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    assert (tmp_path / "typed").read_text() == "methods peft=bitfit\n"
