import shutil

import numpy as np
import pytest

from pet.data.rows import Row
from pet.data.tokenizing import tokenize
from pet.job.preparation import prepare
from tests.samples import make_tokenizer, plan_of


@pytest.fixture
def tokens(job, tmp_path):
    cache = f"data.cache_dir={tmp_path / 'cache'}"
    return lambda *overrides: prepare(plan_of(*job, cache, *overrides)).examples["train"].tokens


def entries(tmp_path):
    return sorted(path.parent for path in (tmp_path / "cache").rglob("ids.bin"))


def test_tokens_are_the_tokenizers_and_only_cut_rows_count_as_truncated():
    rows = [Row(0, "w1", "w2", 0), Row(1, "w1 w2", "w3", 0), Row(2, "w1 w2 w3", "w4", 0), Row(3, "w1", "", 0)]
    tokens = tokenize(make_tokenizer(), rows, max_length=6)
    assert tokens.lengths.tolist() == [5, 6, 6, 4]
    assert tokens.truncated.tolist() == [False, False, True, False]
    assert tokens.ids[:5].tolist() == make_tokenizer()("w1", "w2")["input_ids"]
    assert tokens.types[:5].tolist() == [0, 0, 0, 1, 1]


def test_other_runs_reuse_the_tokens_wherever_the_rows_lie(tokens, tmp_path, data_folder, monkeypatch):
    first = tokens()
    monkeypatch.delattr("pet.tasks.task.tokenize")
    again = tokens("seed=3", "peft=full", f"data.dir={shutil.copytree(data_folder, tmp_path / 'moved')}")
    assert isinstance(again.ids, np.memmap)
    assert again.ids.tolist() == first.ids.tolist()


def test_rows_encoded_in_parts_give_the_same_tokens(tokens, tmp_path, monkeypatch):
    whole = {name: array.tolist() for name, array in vars(tokens()).items()}
    monkeypatch.setattr("pet.job.preparation._ROWS_AT_ONCE", 5)
    (tmp_path / "file").touch()
    for cache in ("other", "file"):
        parts = tokens(f"data.cache_dir={tmp_path / cache}")
        assert {name: array.tolist() for name, array in vars(parts).items()} == whole


def test_a_change_of_rows_tokenizer_or_length_is_never_served_stale_tokens(
    tokens, tmp_path, data_folder, model_folder
):
    first = tokens()
    assert tokens("data.max_length=8").lengths.max() == 8
    assert first.types.any()
    assert not tokens(f"model.name={model_folder('roberta')}").types.any()
    edited = shutil.copytree(data_folder, tmp_path / "edited") / "rte" / "train.jsonl"
    edited.write_text(edited.read_text().replace("yes", "w39", 1))
    assert (tokens(f"data.dir={tmp_path / 'edited'}").ids != first.ids).sum() == 1


@pytest.mark.parametrize("file", ["ids.bin", "lengths.bin", "checksums.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-4] + b"\x07" + data[-3:]])
def test_a_damaged_cache_is_rebuilt(tokens, tmp_path, file, damage):
    expected = {name: np.array(array).tolist() for name, array in vars(tokens()).items()}
    for entry in entries(tmp_path):
        (entry / file).write_bytes(damage((entry / file).read_bytes()))
    assert {name: array.tolist() for name, array in vars(tokens()).items()} == expected


def test_a_run_goes_on_without_a_cache_that_it_cannot_write(run, tmp_path):
    (tmp_path / "file").touch()
    finished = run(f"data.cache_dir={tmp_path / 'file'}")
    assert finished.result["status"] == "finished"
    assert "Can't write the token cache" in (finished.path / "run.log").read_text()
