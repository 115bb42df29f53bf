import resource
import sys

import psutil
import pytest
import torch

from experiments.counting import ALL, Counting
from pet.data.batches import prefetched
from pet.hardware import allocator
from pet.hardware.memory import peak_memory_mb
from pet.system.processes import isolated
from pet.training.gradients import clear_if_overflowed
from tests.samples import PACKABLE, model_of, quickly


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_peak_memory_forgets_what_came_before_the_job(run):
    torch.ones(2**27).sum()  # 512 MB, freed at once.
    before = peak_memory_mb("cpu")
    assert 0 < run().result["cost"]["peak_memory_mb"] < before - 256


@pytest.mark.parametrize("architecture", quickly(PACKABLE, quick=["bert", "modernbert"]))
@pytest.mark.parametrize("method", ["lora", "full", "adapter"])
def test_off_the_cpu_a_pass_reads_no_value_and_its_calls_dont_grow_with_the_rows(
    job, model_folder, architecture, method
):
    """The meta device takes the GPU's path and has no values, so to wait for one is an error."""
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", f"peft={method}")
    model.to("meta").train()
    calls = []
    for rows in (3, 3, 30):
        batch = prepared.examples["train"].batch(range(rows), torch.device("meta"))
        with Counting() as counting:
            prepared.plan.tasks[0].loss(model(batch), batch.per_row["labels"]).backward()
        calls.append(counting.counts[ALL])
    assert calls[1] == calls[2] > 50


def test_the_next_batch_is_made_before_this_one_is_given_out(job):
    train, asked = model_of(*job)[0].examples["train"], []
    batches = prefetched(asked.append(row) or train.batch([row], torch.device("cpu")) for row in range(3))
    assert [(len(asked), *batch.lengths) for batch in batches] == [
        *zip([2, 3, 3], train.tokens.lengths[:3], strict=True)
    ]


@pytest.mark.parametrize("bad", [float("inf"), float("nan"), None])
def test_an_overflow_in_one_gradient_clears_all(bad):
    gradients = [torch.ones(3), torch.tensor([2.0, bad or 3.0])]
    parameters = [torch.zeros_like(gradient) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    clear_if_overflowed(parameters)
    assert torch.cat(gradients).tolist() == ([0] * 5 if bad else [1, 1, 1, 2, 3])


@pytest.mark.skipif(allocator._GLIBC is None, reason="needs glibc")
def test_freed_memory_is_reused_without_faults_and_given_back_at_the_end():
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        torch.ones(2**25)  # 128 MB
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    def measure():
        with allocator.reusing_memory():
            with allocator.reusing_memory():
                torch.ones(2**26)
            reused, held = faults(), psutil.Process().memory_info().rss
        return held - psutil.Process().memory_info().rss, reused, faults()

    # Where an allocation has failed, as other tests make one, glibc has moved on to an arena of another kind.
    given_back, reused, fresh = isolated(measure)
    assert given_back > 2**27
    assert reused < fresh / 10
