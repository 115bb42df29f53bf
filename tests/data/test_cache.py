import shutil
from dataclasses import replace

import pyarrow
import pytest
import torch

from pet import UserError
from pet.data.batches import Examples
from pet.data.cache import key_of_call
from pet.data.rows import Row
from pet.data.tokenizing import tokenize
from pet.data.tokens import TokenChunk, Tokens, read_tokens, write_tokens
from pet.job.preparation import prepare
from pet.models.options import ModelOptions
from tests.samples import make_tokenizer, plan_of


@pytest.fixture
def tokens(job, tmp_path):
    cache = f"data.cache_dir={tmp_path / 'cache'}"
    return lambda *overrides: prepare(plan_of(*job, cache, *overrides)).examples["train"].tokens


def contents(tokens):
    columns = {name: tokens.column(name).tolist() for name in tokens.row(0)}
    return columns | {"lengths": tokens.lengths.tolist(), "truncated": tokens.truncated}


def test_tokens_are_the_tokenizers_and_only_cut_rows_count_as_truncated():
    encoded = tokenize(make_tokenizer(), ["w1", "w1 w2", "w1 w2 w3", "w1"], ["w2", "w3", "w4", ""], 6)
    assert encoded["truncated"] == [False, False, True, False]
    tokens = Tokens.of(encoded)
    assert tokens.lengths.tolist() == [5, 6, 6, 4]
    assert tokens.row(0)["input_ids"].tolist() == make_tokenizer()("w1", "w2")["input_ids"]
    assert tokens.row(0)["token_type_ids"].tolist() == [0, 0, 0, 1, 1]


def test_any_named_array_reaches_the_batch_through_an_arrow_file(tmp_path):
    encoded = {"input_ids": [[5, 6], [7], [8, 9]], "share": [[0.5, 1], [2], [3, 4]], "source": [1, 2, 3]}
    write_tokens(tmp_path / "t.arrow", [TokenChunk.of(encoded)] * 2)
    assert pyarrow.ipc.open_file(tmp_path / "t.arrow").read_all()["share"].to_pylist() == encoded["share"] * 2
    rows = [Row({"text": "a"}, label) for label in range(6)]
    _, last = (
        Examples(rows, read_tokens(tmp_path / "t.arrow")).batch([0, 5, 1], torch.device("cpu")).split([1, 2])
    )
    assert {name: values.tolist() for name, values in {**last.per_token, **last.per_row}.items()} == {
        "input_ids": [8, 9, 7],
        "share": [3, 4, 2],
        "source": [3, 2],
        "labels": [5, 1],
    }
    with pytest.raises(UserError, match="'share' another length"):
        TokenChunk.of(encoded | {"share": [[0.5], [2], [3, 4]]})


def test_other_runs_reuse_the_tokens_wherever_the_rows_lie(tokens, tmp_path, data_folder, monkeypatch):
    first = tokens()
    monkeypatch.delattr("pet.tasks.task.tokenize")
    again = tokens("seed=3", "peft=full", f"data.dir={shutil.copytree(data_folder, tmp_path / 'moved')}")
    assert not again.row(0)["input_ids"].flags.writeable  # It is a view of the file.
    assert contents(again) == contents(first)


def test_rows_encoded_in_parts_give_the_same_tokens(tokens, tmp_path, monkeypatch):
    whole = contents(tokens())
    monkeypatch.setattr("pet.job.tokenizing._ROWS_AT_ONCE", 5)
    (tmp_path / "file").touch()
    for cache in ("other", "file"):
        parts = tokens(f"data.cache_dir={tmp_path / cache}")
        assert contents(parts) == whole
        assert [token for row in range(44) for token in parts.row(row)["input_ids"]] == whole["input_ids"]


def test_a_change_of_rows_tokenizer_or_length_is_never_served_stale_tokens(
    tokens, tmp_path, data_folder, model_folder
):
    first = tokens()
    assert tokens("data.max_length=8").lengths.max() == 8
    assert "token_type_ids" in first.row(0)
    assert "token_type_ids" not in tokens(f"model.name={model_folder('roberta')}").row(0)
    edited = shutil.copytree(data_folder, tmp_path / "edited") / "rte" / "train.jsonl"
    edited.write_text(edited.read_text().replace("yes", "w39", 1))
    changed = tokens(f"data.dir={tmp_path / 'edited'}")
    assert (changed.column("input_ids") != first.column("input_ids")).sum() == 1


def test_a_key_covers_every_field_of_every_argument_and_refuses_what_it_cannot_read():
    options = ModelOptions()
    others = {"dtype": "bf16", "quantize": "4bit", "added_tokens": ["x"], "config": {"a": 1}}
    others |= {"pretrained": False, "uniform_init": 0.1, "bpe": 300, "pooling": "mean"}
    assert others.keys() == vars(options).keys()
    variants = [options, *(replace(options, **{name: value}) for name, value in others.items())]
    assert len({key_of_call(contents, [each]) for each in variants}) == len(variants)
    assert (
        key_of_call(contents, options)
        == key_of_call(contents, ModelOptions())
        != key_of_call(tokenize, options)
    )
    with pytest.raises(TypeError):
        key_of_call(contents, object())


@pytest.mark.parametrize("suffix", [".arrow", ".sha256"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-4] + b"\x07" + data[-3:]])
def test_a_damaged_cache_is_rebuilt(tokens, tmp_path, suffix, damage):
    expected = contents(tokens())
    files = [*(tmp_path / "cache").rglob(f"*{suffix}")]
    assert files
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    assert contents(tokens()) == expected


def test_a_run_goes_on_without_a_cache_that_it_cannot_write(run, tmp_path):
    (tmp_path / "file").touch()
    finished = run(f"data.cache_dir={tmp_path / 'file'}")
    assert finished.result["status"] == "finished"
    assert "Can't write the token cache" in (finished.path / "run.log").read_text()
