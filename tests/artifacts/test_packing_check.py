"""The check at start-up finds faults of the padding-free path, and takes nothing else for one."""

import pytest
import torch

import pet
from pet.errors import PetError
from pet.models import packing
from pet.models.forward_pass import ForwardPass
from pet.models.packing import PackedPass
from tests.samples import model_of


@pytest.fixture
def passes(monkeypatch):
    """The rows and the TF32 setting of each padded pass."""
    seen, padded = [], ForwardPass.padded_inputs

    def noted(forward_pass, batch):
        seen.append((len(batch.lengths), torch.backends.cuda.matmul.allow_tf32))
        return padded(forward_pass, batch)

    monkeypatch.setattr(ForwardPass, "padded_inputs", noted)
    return seen


def test_real_rows_go_one_at_a_time_and_without_tf32(job, passes, request):
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    assert model_of(*job)[1].passes.packed
    assert passes == [(2, False), (1, False), (1, False), (1, False)]
    assert torch.backends.cuda.matmul.allow_tf32


def test_a_lack_of_memory_is_no_fault_of_the_architecture(job, monkeypatch):
    def hungry(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(PackedPass, "__call__", hungry)
    with pytest.raises(PetError, match="Out of memory"):
        model_of(*job)


@pytest.mark.parametrize("settings", [[], ["task=[rte,stsb]"]])
def test_rows_that_see_each_other_are_found_in_a_job_and_in_a_loaded_run(job, run, monkeypatch, settings):
    finished, attend = run(*settings), packing.attend

    def leaky(query, key, value, queries, keys, how):
        return attend(query, key, value + value[:1], queries, keys, how) - attend(
            query, key, value[keys.starts][keys.rows], queries, keys, how
        )

    assert pet.load(finished).model.passes.packed
    monkeypatch.setattr(packing, "attend", leaky)
    assert not model_of(*job, *settings)[1].passes.packed
    assert not pet.load(finished).model.passes.packed


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_the_rounding_of_quantized_layers_is_no_fault_and_hides_none(job, model_folder, bits):
    settings = [f"model.quantize={bits}", "hardware.precision=bf16"]
    deep = {"num_hidden_layers": 6, "hidden_size": 128}
    assert model_of(*job, f"model={model_folder(**deep)}", *settings)[1].passes.packed
    assert not model_of(*job, f"model={model_folder(is_decoder=True)}", *settings)[1].passes.packed
