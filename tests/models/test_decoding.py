"""pet's greedy search, against transformers' search over one row at a time."""

import pytest
import torch

from pet.models.decoding import GreedySearch, can_decode
from tests.samples import model_of, quickly
from tests.texts import DECODERS, greedy_tokens

CPU = torch.device("cpu")


def batch_and_model(job, *keys):
    # transformers reads any tokenizer of Qwen2's as one of bytes.
    own = ["model.pretrained=false", "model.bpe=300"] if any("qwen2" in key for key in keys) else []
    prepared, model = model_of(*job, *keys, *own, "peft=full")
    return prepared.examples["train"].batch(range(8), CPU), model.eval()


def one_at_a_time(model, batch, most, ends):
    written = []
    for row in batch.split([1] * len(batch.lengths)):
        ids = row.ids[row.per_token["is_answer"] == 0][None]
        room = min(most, model.architecture.max_length - ids.shape[1])
        search = {"max_new_tokens": room, "eos_token_id": ends, "attention_mask": torch.ones_like(ids)}
        written.append(model.network.generate(ids, **search)[0, ids.shape[1] :].tolist())
    return written


@pytest.mark.parametrize("architecture", quickly(DECODERS, ["gpt2", "llama", "gemma2"]))
@torch.no_grad()
def test_rows_that_end_at_different_times_get_transformers_tokens(job, writing, architecture):
    batch, model = batch_and_model(job, *writing(architecture))
    endless = greedy_tokens(model, [batch], 12)
    ends = [endless[0][1], endless[3][7]]
    found = greedy_tokens(model, [batch], 12, ends)
    assert len({*map(len, found)}) > 1
    assert found == one_at_a_time(model, batch, 12, ends)
    assert found == greedy_tokens(model, batch.split([2, 2, 4]), 12, ends)


@torch.no_grad()
def test_each_row_goes_on_to_the_models_last_position(job, writing):
    batch, model = batch_and_model(job, *writing("gpt2"))
    never = model.network.config.vocab_size
    found = greedy_tokens(model, batch.split([3, 2, 3]), 500, [never])
    assert len({*map(len, found)}) > 1
    assert found == one_at_a_time(model, batch, 500, [never])


@pytest.mark.parametrize("beams", quickly([1, 2], [1]))
def test_under_transformers_search_a_long_prompt_leaves_the_other_rows_their_room(job, writing, beams):
    batch, model = batch_and_model(job, *writing("gpt2"))
    model.network.generation_config.eos_token_id = [model.network.config.vocab_size]
    alone = [model.generate(row, max_new_tokens=500, num_beams=beams)[0] for row in batch.split([1] * 8)]
    assert model.generate(batch, max_new_tokens=500, num_beams=beams) == alone


def test_an_evaluations_batches_share_their_steps_and_keep_their_texts(job, writing, monkeypatch):
    prepared, model = model_of(*job, *writing("llama"), "peft=full", "task.max_new_tokens=9")
    examples, task, steps, step = prepared.examples["train"], prepared.plan.tasks[0], [], GreedySearch._step
    monkeypatch.setattr(GreedySearch, "_step", lambda search: steps.append(1) or step(search))
    model.eval().network.generation_config.eos_token_id = [model.network.config.vocab_size]

    def texts():
        inferences = [task.infer(model, examples.batch(rows, CPU), None) for rows in ([0], [1, 2], [3, 4])]
        return [row.generated for inference in inferences for row in inference.by_row()]

    with torch.no_grad():
        apart = texts()
        assert len(steps) == 3 * 8
        with model.generator.sharing_a_search():
            assert texts() == apart
    assert len(steps) == (3 + 2) * 8


@torch.no_grad()
def test_scoring_and_searching_take_one_pass_over_the_rows(job, writing):
    batch, model = batch_and_model(job, *writing("llama"))
    expected, embedded = model(batch), []
    model.network.get_input_embeddings().register_forward_hook(lambda *seen: embedded.append(len(seen[2])))
    logits, search = model.logits_and_search(batch, max_new_tokens=1)
    assert (len(search()), embedded) == (8, [sum(batch.lengths)])
    torch.testing.assert_close(logits, expected)


def test_rotations_that_change_with_the_length_are_left_to_transformers(job, writing):
    _, model = batch_and_model(job, *writing("phi3"))
    model.network.config.rope_parameters |= {"rope_type": "longrope", "original_max_position_embeddings": 40}
    assert [can_decode(model.passes, positions) for positions in (40, 41)] == [True, False]
