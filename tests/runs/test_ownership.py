"""pet removes only what it wrote, and nothing in a run's folder is run."""

import json
import shutil

import pytest
import yaml

import pet
from tests.studies import write_runs

MINE = [
    *("notes.txt", "export/model.bin", "artifact/NOTES.md", "predictions/test_new.jsonl"),
    *("checkpoints/mine.pt", "submission/mine.tsv", "wandb/mine.txt"),
]


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def kept(folder, names):
    return [
        name for name in names if (folder / name).is_file() and (folder / name).read_text() == f"my {name}"
    ]


def interrupted(folder):
    (folder / "result.json").rename(folder / "attempt.json")


@pytest.mark.parametrize("again", ["force", "resume"])
def test_the_users_files_in_a_run_folder_stay(run, command, again):
    first = run()
    plant(first.path, MINE)
    (first.path / "artifact" / "delta.safetensors").write_text("old")
    if again == "force":
        run("force=true")
    else:
        interrupted(first.path)
        command("resume", first.path)
    assert kept(first.path, MINE) == MINE
    (first.path / "artifact" / "NOTES.md").write_text("edited")
    assert json.loads(command("evaluate", first.path)) == pytest.approx(first.result["metrics"]["test"])


def test_resume_follows_no_link_and_ignores_no_key(run, command, tmp_path):
    folder = run().path
    assert "train.epochs=12 would change nothing" in command("resume", folder, "train.epochs=12", status=2)
    interrupted(folder)
    assert "train.epochs can't change that" in command("resume", folder, "train.epochs=12", status=2)
    plant(tmp_path / "home", ["result.json"])
    for name in (".incoming", ".repeat/checkpoints", "checkpoints", "run.log"):
        link = (copy := shutil.copytree(folder, tmp_path / name.replace("/", "") / "study" / "run")) / name
        if name.startswith(".repeat"):
            shutil.copytree(folder, link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / "home")
        assert f"{name} is a link" in command("resume", copy, status=2)
    assert [path.name for path in (tmp_path / "home").iterdir()] == kept(tmp_path / "home", ["result.json"])


def test_config_path_takes_a_run_for_data(run, command, tmp_path):
    folder, mark = run().path, tmp_path / "called"
    call = {"_target_": "os.mkdir", "path": str(mark)}
    values = yaml.safe_load((folder / "config.yaml").read_text())
    changes = {
        "the key hydra": {"hydra": {"callbacks": {"x": call}}},
        "the key defaults": {"defaults": ["other"]},
        "an interpolation": {"study": "${oc.env:HOME}"},
        "trust_remote_code=true": {"model": values["model"] | {"trust_remote_code": True}},
        "not pet's own": {"peft": values["peft"] | {"_target_": "planted.Class"}},
    }
    for fault, change in changes.items():
        (folder / "config.yaml").write_text(yaml.safe_dump(values | change))
        assert fault in command("--config-path", folder, status=2)
        with pytest.raises(pet.UserError, match=fault):
            pet.run("--config-path", str(folder))
    (folder / "config.yaml").write_text("# @package hydra.callbacks\n" + yaml.safe_dump(values | {"x": call}))
    assert "a @package line" in command("--config-path", folder, status=2)
    (folder / "config.yaml").write_text(yaml.safe_dump(values))
    plant(folder, ["hydra/sweeper/pet.yaml"])
    assert "a folder hydra/" in command("--config-path", folder, "-m", status=2)
    assert not mark.exists()


def test_a_report_suggests_no_stored_folder_of_code(tmp_path, command):
    stored = ["pet", "--config-dir", "/evil", "-cd=/evil", "task=rte", "+hydra.callbacks.x._target_=evil.f"]
    write_runs(tmp_path, "lora", [0.7, 0.8], command=[*stored, "model.trust_remote_code=true"])
    printed = command("report", tmp_path) + "".join(path.read_text() for path in tmp_path.glob("re*.*"))
    assert "pet -m --config-dir YOUR_CODE task=rte seed=0,1\n" in printed
    assert "evil" not in printed


def test_a_report_replaces_only_its_own_files(tmp_path, command):
    write_runs(tmp_path, "lora", [0.7, 0.8])
    mine = ["report.tex", "results.csv", "figures/table.tex", "figures/mine.pdf"]
    plant(tmp_path, mine)
    command("report", tmp_path)
    assert (tmp_path / "results-pet.csv").read_text().startswith("task,model")
    edited = (tmp_path / "report.md").read_text().replace("lora", "LoRA")
    (tmp_path / "report.md").write_text(edited)
    write_runs(tmp_path, "sam", [0.7, 0.8])
    command("report", tmp_path)
    assert (kept(tmp_path, mine), (tmp_path / "report.md").read_text()) == (mine, edited)
    assert all(
        "sam" in (tmp_path / name).read_text() for name in ("report.html", "report-pet.md", "report-pet.tex")
    )


def test_a_report_knows_earlier_ones_by_their_form_and_drops_its_stale_figures(tmp_path, command):
    write_runs(tmp_path, "lora", [0.7, 0.8])
    command("report", tmp_path)
    shutil.rmtree(tmp_path / "figures")
    (tmp_path / ".report.json").unlink()
    write_runs(tmp_path, "sam", [0.7, 0.8])
    command("report", tmp_path)
    assert not any(tmp_path.glob("*-pet.*"))
    assert any(tmp_path.glob("figures/*-differences.pdf"))
    for run in pet.compare(tmp_path).labels:
        if run.result.method == "sam":
            shutil.rmtree(run.folder)
    command("report", tmp_path)
    assert not any(tmp_path.glob("figures/*-differences.pdf"))


def test_a_sweep_of_a_million_jobs_is_refused(sweep):
    assert "more than 20,000 jobs" in sweep("seed=range(1000000)", status=2).err
