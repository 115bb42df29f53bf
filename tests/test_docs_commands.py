"""Every command that the manual shows: the quick ones run, and those that would train give valid jobs."""

import re
import shlex
from pathlib import Path

import pytest

from pet.cli.main import COMMANDS
from pet.methods import load_method
from tests.samples import config_of, learnable_rows, write_jsonl
from tests.tables import write_csv, write_xlsx

ROOT = Path(__file__).parents[1]
# Other tests follow these from top to bottom.
PAGES = sorted(
    {ROOT / "README.md", *ROOT.glob("*/*.md")}
    - {ROOT / "docs" / f"{name}.md" for name in ("guide", "extending", "routing", "serving")}
)


def shown():
    blocks = (block for page in PAGES for block in page.read_text().split("```")[1::2])
    lines = (line for block in blocks for line in re.findall(r"(?m)^pet (.*)", block.replace("\\\n", " ")))
    return [shlex.split(line, comments=True) for line in dict.fromkeys(lines)]


def trains(words):
    return words[0] in ("fetch", "partition") or words[0] not in (*COMMANDS, "--help", "--config-path")


def is_a_sweeps_preset(word):
    preset = ROOT / "conf" / f"{word.replace('=', '/')}.yaml"
    return preset.exists() and "sweeper" in preset.read_text()


def test_the_quick_commands_run(run, command, writing, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, texts = learnable_rows("rte", "test", 4), "w1 w2\nw3\n"
    write_jsonl(tmp_path / "rows.jsonl", rows)
    write_xlsx("new.xlsx", New=[[*rows[0]], *([*row.values()] for row in rows)])
    for name in ("rows.csv", "labelled.csv"):
        write_csv(tmp_path / name, rows)
    for name in ("test.en", "test.de", "sentences.txt"):
        Path(name).write_text(texts)
    translator = writing("bart")
    plain, translation = run("output_dir=multirun", "study=mine"), run(*translator)
    autoencoder = run(*translator, "task.kind=autoencoder")

    quick = [words for words in shown() if not trains(words) and words[0] != "dashboard"]
    assert {words[0] for words in quick} >= {
        "predict",
        "evaluate",
        "embed",
        "export",
        "report",
        "status",
        "methods",
    }
    for words in quick:
        folder = (autoencoder if words[0] == "embed" else translation if "--labels" in words else plain).path
        small = [f"model={model_folder()}", "data.max_length=32", "peft=lora"] * (words[0] == "methods")
        try:
            command(*(folder if word == "RUN" else word for word in words), *small)
        except SystemExit as ending:  # Hydra's help ends so.
            assert (words, ending.code) == (["--help"], 0)  # noqa: PT017
    made = ["out.csv", "predictions.jsonl", "vectors.npy", "my-model/config.json", "multirun/mine/report.md"]
    assert [name for name in made if not Path(name).exists()] == []


@pytest.mark.parametrize("words", [*filter(trains, shown())], ids=" ".join)
def test_a_command_that_trains_is_valid(words):
    """With the last value of each key that it sweeps over."""
    overrides = [word for word in words if "=" in word]
    if "-m" in words or words[0] == "fetch" or is_a_sweeps_preset(words[0]):
        overrides = [re.sub(r"=[^\[{]*,|=glob\(\*\)", "=", word) for word in overrides]
    config = config_of(*(word for word in overrides if not word.endswith("=")))
    assert load_method(config.peft, budgeted=config.budget is not None).name == config.peft["name"]
