"""The check at start-up finds faults of the padding-free path, and takes nothing else for one."""

import pytest
import torch

from pet.errors import PetError
from pet.models.classifier import Classifier
from tests.samples import model_of


@pytest.fixture
def passes(monkeypatch):
    """The rows and the TF32 setting of each padded pass."""
    seen, padded = [], Classifier.padded_logits

    def noted(model, batch):
        seen.append((len(batch.lengths), torch.backends.cuda.matmul.allow_tf32))
        return padded(model, batch)

    monkeypatch.setattr(Classifier, "padded_logits", noted)
    return seen


@pytest.mark.parametrize(
    ("setting", "rows"),
    [("seed=0", [3]), ("train.micro_batch_size=2", [2, 1]), ("train.max_tokens=20", [1, 1, 1])],
)
def test_it_keeps_to_the_limits_on_a_micro_batch(job, passes, setting, rows):
    assert model_of(*job, setting)[1].packed
    assert [count for count, _ in passes] == rows


def test_it_runs_without_tf32_and_puts_that_back(job, passes, request):
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    model_of(*job)
    assert (passes, torch.backends.cuda.matmul.allow_tf32) == ([(3, False)], True)


def test_a_lack_of_memory_is_no_fault_of_the_architecture(job, monkeypatch):
    packed = Classifier.packed_logits

    def hungry(model, batch):
        if len(batch.lengths) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return packed(model, batch)

    monkeypatch.setattr(Classifier, "packed_logits", hungry)
    with pytest.raises(PetError, match="Out of memory"):
        model_of(*job)
    assert model_of(*job, "train.micro_batch_size=auto")[1].packed


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_the_rounding_of_quantized_layers_is_no_fault_and_hides_none(job, model_folder, bits):
    settings = [f"model.quantize={bits}", "hardware.precision=bf16"]
    deep = {"num_hidden_layers": 6, "hidden_size": 128}
    assert model_of(*job, f"model={model_folder(**deep)}", *settings)[1].packed
    assert not model_of(*job, f"model={model_folder(is_decoder=True)}", *settings)[1].packed
