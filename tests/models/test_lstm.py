import subprocess
import sys

import pytest
import torch

import pet
from pet.models.architectures import describe
from pet.models.lstm.modeling_lstm import LstmConfig, LstmForConditionalGeneration
from tests.samples import losses, read_jsonl, validations
from tests.texts import pairs

IDS, MASK = torch.tensor([[5, 6, 7, 2], [8, 2, 1, 1]]), torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])


@pytest.fixture
def network():
    torch.manual_seed(0)
    made = LstmForConditionalGeneration(LstmConfig(vocab_size=20, hidden_size=16, num_hidden_layers=2)).eval()
    for parameter in made.parameters():  # Wide weights make the choices depend on the state.
        torch.nn.init.normal_(parameter)
    return made


@pytest.fixture
def lstm(job):
    own = ["task=multi30k", "model=lstm", "model.config.hidden_size=32", "task.max_new_tokens=6"]
    return [*(key for key in job if not key.startswith("model.name")), *own, "optimizer.lr=0.02"]


def test_padding_changes_nothing(network):
    targets = torch.tensor([[2, 9, 10]] * 2)
    together = network(IDS, MASK, targets).logits
    torch.testing.assert_close(
        together[1:], network(IDS[1:, :2], None, targets[1:]).logits, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_the_cached_state_gives_the_search_without_it(network, beams):
    search = {"attention_mask": MASK, "num_beams": beams, "max_new_tokens": 8, "min_new_tokens": 8}
    cached, plain = (network.generate(IDS, use_cache=use, **search) for use in (True, False))
    assert cached.tolist() == plain.tolist()
    assert len({*cached.flatten().tolist()}) > 2


def test_tokens_that_are_not_forced_are_the_decoders_own_choices(network):
    given, is_forced = torch.tensor([[2, 9, 10, 11, 12]] * 2), torch.tensor([[1, 0, 1, 0, 0]] * 2).bool()
    fed = describe(network).with_own_choices(given, is_forced, network.encoder(IDS, MASK)[0], MASK)
    choices = network(IDS, MASK, fed).logits.argmax(-1).roll(1, dims=1)
    assert fed.tolist() == torch.where(is_forced, given, choices).tolist() != given.tolist()


def test_it_learns_to_translate_and_predicts_by_beam_search(lstm):
    finished = pet.run(*lstm, "train.epochs=8", "train.eval_every=24", "task.beams=2")
    first, last = (line["validation/perplexity"] for line in validations(finished))
    assert last < first < 50
    stored = [row["prediction"] for row in read_jsonl(finished.path / "predictions" / "test.jsonl")]
    assert [row["prediction"] for row in pet.load(finished.path).predict(pairs())] == stored
    assert [text.split()[0] for text in stored] == ["yes", "no"] * 5


def test_teacher_forcing_changes_the_training_of_an_lstm_alone(lstm, refusal, writing):
    forced, free = (pet.run(*lstm, "model.dropout=0", f"task.teacher_forcing={share}") for share in (1, 0.5))
    assert losses(forced)[0] != losses(free)[0]
    assert "is for model=lstm" in refusal(*writing("t5"), "task.teacher_forcing=0.5")


@pytest.mark.thorough
def test_its_export_runs_without_pet(lstm, command, tmp_path):
    command("export", pet.run(*lstm).path, tmp_path / "out", "--merge")
    usage = (tmp_path / "out" / "README.md").read_text().split("```")[1].removeprefix("python")
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['pet'] = None\n{usage}"], check=True)


def test_its_size_needs_data(command):
    assert "add dry_run=true" in command("methods", "model=lstm", status=2)
