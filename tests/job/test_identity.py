"""An identity describes what really ran."""

import json
import shutil
from pathlib import Path

import pytest

import pet
from pet.sweep.sweeper import _Rounds
from tests.samples import plan_of, read_jsonl
from tests.tables import custom, tagged, tickets, write_csv

SOURCE = """
from pet.tasks.classification import Classification

class Mine(Classification):
    def prediction(self, logits, label):
        return super().prediction(logits, label) | {"version": 1}
"""


def test_a_class_that_is_edited_in_a_live_process_runs_as_it_now_is(run, odd):
    found = []
    for version in "12":
        Path(odd[1], "edited.py").write_text(SOURCE.replace("1", version))
        finished = run(*odd, "task._target_=edited.Mine")
        found.append((finished.path, read_jsonl(finished.path / "predictions" / "test.jsonl")[0]["version"]))
    assert (found[0][0] != found[1][0], found[0][1], found[1][1]) == (True, 1, 2)


def test_rows_that_change_during_a_sweep_stop_it(sweep, study, tmp_path, monkeypatch):
    path, ended = write_csv(tmp_path / "t.csv", tickets(40)), _Rounds.ended
    monkeypatch.setattr(_Rounds, "ended", lambda *given: (write_csv(path, tickets(50)), ended(*given)))
    printed = sweep(*custom(path), "seed=0,1", "hydra/launcher=basic", status=1)
    assert "have changed since the sweep began" in printed.err
    assert len([*study.glob("*/artifact")]) == 1


@pytest.mark.parametrize(
    ("file", "values"),
    [
        ("special_tokens_map.json", {"eos_token": "w1"}),
        ("added_tokens.json", {"<new>": 99}),
        ("generation_config.json", {"eos_token_id": 7}),
    ],
)
def test_the_side_files_of_a_model_count_where_they_say_something(
    job, writing, writer_folder, tmp_path, file, values
):
    folder = shutil.copytree(writer_folder("t5"), tmp_path / "model")
    settings = [*job, *writing("t5"), f"model.name={folder}"]
    before = plan_of(*settings).identity
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "</s>"}))
    assert plan_of(*settings).identity == before
    (folder / file).write_text(json.dumps(values))
    assert plan_of(*settings).identity != before


def test_auto_keeps_the_identity_of_short_rows_and_fits_long_ones(job, model_folder, tmp_path):
    settings = [*job, f"model.name={model_folder(max_position_embeddings=512)}", "data.max_length=auto"]
    assert plan_of(*settings).identity == plan_of(*settings, "data.max_length=256").identity
    rows = [row | {"text": row["text"] + " w1" * 600} for row in tickets(20)]
    settings += custom(write_csv(tmp_path / "t.csv", rows))
    assert plan_of(*settings).config.data.max_length == 512
    assert plan_of(*settings, "peft=prompt", "peft.tokens=12").config.data.max_length == 512 - 13


@pytest.mark.parametrize("variant", ["eva", "lora_ga"])
def test_a_variant_that_would_be_plain_lora_is_refused(run, variant):
    with pytest.raises(pet.UserError, match="would be plain LORA under another name"):
        run("peft=other", "peft.type=LORA", f"peft.init_lora_weights={variant}")


def test_a_separator_counts_only_through_the_labels_that_it_gives(job, tmp_path):
    tables = [tagged(30), [row | {"tags": row["tags"].replace(";", "|")} for row in tagged(30)]]
    first, second = (plan_of(*job, *custom(write_csv(tmp_path / "t.csv", rows))) for rows in tables)
    assert first.config.task.settings["separator"] != second.config.task.settings["separator"]
    assert first.identity == second.identity
