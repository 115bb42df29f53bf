import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pet
from pet.data.batches import batches_by_length
from pet.hardware.process_group import SINGLE_PROCESS
from pet.tasks import Inference
from pet.training.batching import WINDOW
from pet.training.evaluation import infer_all
from pet.training.micro_batches import MicroBatches
from pet.training.strategies import DataParallel
from tests.samples import learnable_rows, model_of, read_jsonl, write_jsonl


@given(st.lists(st.integers(1, 60), min_size=1, max_size=80), st.integers(1, 200))
def test_batches_take_each_row_once_and_keep_to_their_tokens(lengths, tokens):
    batches = list(batches_by_length(lengths, tokens))
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert all(
        len(batch) == 1 or len(batch) * max(lengths[row] for row in batch) <= tokens for batch in batches
    )


@pytest.mark.parametrize("method", ["lora", "prompt", "prefix"])
def test_short_rows_go_in_larger_batches_and_come_back_in_order(job, method):
    prepared, model = model_of(*job, f"peft={method}")
    train, sizes = prepared.examples["train"], []
    alone = torch.cat([model.eval()(train.batch([row], torch.device("cpu"))) for row in range(len(train))])
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].lengths)))
    strategy = DataParallel(MicroBatches(4, False, False, SINGLE_PROCESS), torch.device("cpu"))
    strategy.apply(model, prepared.plan.method)
    together = torch.stack(infer_all(strategy, lambda batch: Inference(model(batch)), train)[0])
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-4)
    assert 4 < max(sizes) < len(train)


def test_a_stream_longer_than_a_window_gets_the_runs_digits(run, tmp_path):
    for split, count in {"train": 16, "validation": 4, "test": WINDOW + 70}.items():
        write_jsonl(tmp_path / "rte" / f"{split}.jsonl", rows := learnable_rows("rte", split, count))
    finished = run(f"data.dir={tmp_path}")
    assert pet.load(finished).predict(rows) == read_jsonl(finished.path / "predictions" / "test.jsonl")
