"""Tables, dicts and sweeps from Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict

import pet
from pet.python.arguments import arguments_of
from tests.samples import config_of
from tests.studies import write_runs
from tests.tables import custom, tickets, write_csv


@pytest.fixture
def own(job):
    return [word for word in job if word != "task=rte"]


def test_a_table_in_memory_is_the_run_of_its_file(own, tmp_path):
    rows = tickets(40)
    expected = pet.run(*own, *custom(write_csv(tmp_path / "rows.csv", rows)), "dry_run=true").path
    named = Dataset.from_list(rows[::-1]).cast_column("label", ClassLabel(names=["calm", "urgent"]))
    frame = pd.DataFrame(rows, index=range(100, 60, -1))
    tables = [
        rows,
        frame,
        frame.astype({"label": "category"}),
        frame.set_index("text"),
        named.select(range(39, -1, -1)),
    ]
    assert {pet.run(*own, {"dry_run": True}, train=table).path for table in tables} == {expected}


def test_its_command_repeats_it_after_the_table_is_gone(own, command):
    frames = {role: pd.DataFrame(tickets(20, role)) for role in ("train", "validation", "test")}
    frames["train"]["text"] = [7, *frames["train"]["text"][1:]]
    run = pet.run(*own, **frames)
    assert run.result["rows"] == {"train": 20, "validation": 20, "test": 20}
    assert str(run.path) in command(*run.result["command"][1:])
    assert len(repr(run)) < len(str(run.path)) + 80


@pytest.mark.parametrize(
    ("arguments", "train", "message"),
    [
        ([], DatasetDict(), r"train=data\['train'\]"),
        ([], pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        (["task.train=a.csv"], [], "both give"),
        ([pd.DataFrame()], None, "Give a table as train="),
        ([{"task.metric": lambda a, b: 0}], None, "no name at the top level"),
        ([{"seed": object()}], None, "can't have a object"),
    ],
)
def test_a_mistake_names_its_cause(own, arguments, train, message):
    with pytest.raises(pet.UserError, match=message):
        pet.run(*own, *arguments, train=train)


def test_a_dict_gives_its_values_as_they_are():
    labels = ["a, b", "it's", "null", "007", "[c]"]
    given = {"task": "custom", "task.labels": labels, "train": {"epochs": np.int64(2), "patience": None}}
    given |= {"output_dir": Path("my (new) runs"), "train.regime": [{"epoch": 1, "lr": 1e-5}], "force": True}
    config = config_of(*arguments_of([given], {}, sweeps=False))
    assert (config.task.labels, config.train.epochs, config.train.patience) == (labels, 2, None)
    assert (config.output_dir, config.train.regime[0].lr, config.force) == ("my (new) runs", 1e-5, True)
    swept = {"seed": range(2), "peft": "lora,sam", "peft.targets": [["query", "value"], "all"]}
    assert arguments_of([swept], {}, sweeps=True) == [
        "seed=0,1",
        "peft=lora,sam",
        "peft.targets=[query,value],all",
    ]


def test_a_sweep_gives_its_comparison_though_a_job_fails(own, odd, tmp_path, capsys):
    keys = {"peft": ["lora", "odd"], "peft.r": [2, 4], "peft.does": "raise"}
    comparison = pet.run_sweep(*own, *odd, keys, train=pd.DataFrame(tickets(40)))
    assert "out of luck" in capsys.readouterr().err
    frame = comparison.to_frame().sort_values(["peft", "peft.r"])
    assert frame["peft"].tolist() == ["lora", "lora", "odd"]
    assert frame["peft.r"].tolist()[:2] == [2, 4]
    assert frame["status"].tolist() == ["finished", "finished", "failed"]
    assert pet.load(frame["folder"].iloc[0]).method.r == 2
    with pytest.raises(pet.UserError, match="lroa"):
        pet.run_sweep(*own, "peft=lroa")


def test_a_comparison_shows_and_saves_itself(tmp_path):
    for method, score in {"<b>lora</b>": 0.8, "sam": 0.6}.items():
        write_runs(tmp_path / "runs", method, [score] * 3)
    comparison = pet.compare(tmp_path / "runs")
    shown = comparison._repr_html_()
    assert ("&lt;b&gt;lora" in shown, "<b>" in shown, "80.0" in shown) == (True, False, True)
    assert len(repr(comparison).splitlines()) == 2
    assert comparison.save(tmp_path / "paper") == tmp_path / "paper" / "report.html"
    assert len(pd.read_csv(tmp_path / "paper" / "results.csv")) == len(comparison.to_frame()) == 6
    assert not (tmp_path / "runs" / "report.html").exists()
