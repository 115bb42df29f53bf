"""train.max_tokens and train.duplicates"""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pet
from pet.hardware.process_group import SINGLE_PROCESS
from pet.models.model import Model
from pet.training.micro_batches import MicroBatches
from tests.samples import losses, model_of, read_jsonl
from tests.texts import pairs


def padded(rows):
    return len(rows) * max(map(max, rows))


@contextmanager
def passes():
    """Each as whether it trains, its rows, its tokens with any padding, and its logits."""
    seen, forward = [], Model.forward

    def watched(model, batch, *loss):
        rows = [row.lengths for row in batch.split([1] * len(batch.counts))]
        seen.append(
            (model.training, len(rows), model.passes.tokens_in(rows), logits := forward(model, batch, *loss))
        )
        return logits

    with patch.object(Model, "forward", watched):
        yield seen


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 900), st.integers(1, 50))
def test_every_row_is_in_a_micro_batch_that_keeps_to_both_limits(lengths, tokens, most):
    model = SimpleNamespace(passes=SimpleNamespace(tokens_in=padded, pads=True))
    rows = [[length] for length in sorted(lengths, reverse=True)]
    for size in MicroBatches(most, False, False, SINGLE_PROCESS, tokens).cut(model, rows):
        assert size == 1 or (size <= most and padded(rows[:size]) <= tokens)
        assert rows
        rows = rows[size:]
    assert not rows


def test_rows_of_unlike_length_go_apart_where_that_pays():
    model = SimpleNamespace(passes=SimpleNamespace(tokens_in=padded, pads=True))
    limits = MicroBatches(16, False, False, SINGLE_PROCESS)
    assert limits.cut(model, [[200]] * 2 + [[20]] * 14) == [2, 14]
    assert limits.cut(model, [[22]] * 2 + [[20]] * 14) == [16]


@pytest.mark.parametrize(
    ("architecture", "packing"), [("t5", "auto"), ("llama", "auto"), ("llama", "false"), ("bert", "auto")]
)
def test_a_limit_on_tokens_changes_no_loss_and_drops_no_row(run, writing, architecture, packing):
    settings = [*(writing(architecture) if architecture != "bert" else []), f"hardware.packing={packing}"]
    settings += ["model.dropout=0", "train.select=loss"]
    with passes() as seen:
        limited = run(*settings, "train.max_tokens=14")
    assert sum(rows for trains, rows, *_ in seen if trains) == 44
    assert all(tokens <= 14 or rows == 1 for _, rows, tokens, _ in seen)
    assert max(tokens for _, _, tokens, _ in seen) > 14
    assert losses(limited) == pytest.approx(losses(run(*settings, "study=whole")), abs=1e-4)
    if architecture != "bert":
        assert pet.load(limited).predict(pairs()) == read_jsonl(limited.path / "predictions" / "test.jsonl")


def test_duplicates_differ_by_dropout_alone(run):
    settings = ["train.batch_size=2", "train.max_steps=2", "train.duplicates=3"]
    with passes() as seen:
        run(*settings)
    logits = next(logits for trains, *_, logits in seen if trains)
    assert len(logits) == len({*map(tuple, logits.tolist())}) == 6
    without = run(*settings, "model.dropout=0")
    assert losses(without) == pytest.approx(losses(run(*settings[:2], "model.dropout=0")), abs=1e-5)
    assert "only repeats work" in without.result["warnings"][0]


def test_any_model_that_runs_padded_gets_micro_batches_of_like_length(job, model_folder):
    _, model = model_of(*job, f"model={model_folder('albert')}")
    rows, limits = [[60]] * 4 + [[5]] * 4, MicroBatches(8, False, False, SINGLE_PROCESS)
    assert limits.cut(model, rows) == [4, 4]
    assert limits.cut(model_of(*job)[1], rows) == [8]
