"""`make test` traces as far as the backward graph. `make check-compile` also builds the code."""

from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters

from tests.samples import METHODS, losses, model_of, quickly, saved_scores


@pytest.fixture(autouse=True)
def backend(request, monkeypatch):
    torch._dynamo.reset()
    counters.clear()
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=request.config.option.compile_backend)
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.real_gpu])]
)
@pytest.mark.parametrize("packing", quickly(["true", "false"], ["true"]))
def test_new_shapes_need_no_new_graph(job, device, packing):
    prepared, model = model_of(
        *job, "hardware.compile=true", f"hardware.packing={packing}", f"hardware={device}"
    )
    graphs = []
    for start, rows in enumerate([5, 8, 3, 7, 20, 2, 11]):
        batch = prepared.examples["train"].batch(range(start, start + rows), model.network.device)
        model.train()(batch).sum().backward()
        graphs.append(counters["stats"]["unique_graphs"])
    assert graphs[0] > 0
    assert graphs[-1] == graphs[0]


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
def test_compiled_gives_the_same_run(run, request, method):
    if request.config.option.compile_backend != "inductor" and method not in ("lora", "sam"):
        pytest.skip("is part of make check-compile")
    settings = [f"peft={method}", "model.dropout=0", "hardware.precision=fp32"]
    compiled, plain = run(*settings, "hardware.compile=true"), run(*settings, "study=plain")
    assert counters["stats"]["unique_graphs"] > 0
    assert losses(compiled) == pytest.approx(losses(plain), abs=1e-4)
    torch.testing.assert_close(saved_scores(compiled), saved_scores(plain), atol=1e-3, rtol=0)


def test_a_missing_compiler_is_named_before_anything_runs(refusal, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "needs a C++ compiler" in refusal("hardware.compile=true")
