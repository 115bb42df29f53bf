"""A job that would not fit is told which keys would make it fit."""

import re

import pytest
import torch

from pet.errors import UserError
from pet.training import memory_advice
from tests.pretend_gpu.driver import CARD
from tests.published import CONFIGS, save_published
from tests.samples import quickly


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = save_published(tmp_path_factory.mktemp("llama") / "model", CONFIGS["llama3.2"], weights=False)
    return [
        "task=multi30k",
        "task.kind=causal",
        f"model.name={folder}",
        "train.batch_size=44",
        "dry_run=true",
    ]


@pytest.mark.parametrize(
    ("free_mb", "method", "advice"),
    [
        (5500, "lora", r"fit with train\.max_tokens=\d+\.$"),
        (3500, "lora", r"fit with model\.dtype=bf16"),
        (1400, "lora", r"fit with model\.dtype=bf16 model\.quantize=4bit"),
        (9000, "full", "Choose a method that trains less"),
        (500, "lora", "Choose a smaller model"),
    ],
)
def test_the_advice_fits_by_a_second_dry_run(run, llama, capsys, monkeypatch, free_mb, method, advice):
    monkeypatch.setattr("pet.job.plan.is_downloaded", lambda *_: False)
    monkeypatch.setattr(memory_advice, "free_memory", lambda: free_mb * 2**20)
    assert sum(run(*llama, f"peft={method}").result["memory_mb"].values()) > free_mb
    told = " ".join(capsys.readouterr().err.split())
    assert re.search(advice, told)
    if keys := told.partition("It would fit with ")[2].removesuffix(".").split():
        assert sum(run(*llama, *keys).result["memory_mb"].values()) < free_mb
        assert "This job needs" not in capsys.readouterr().err


@pytest.fixture
def wide(writing):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "head_dim": 64}
    return [*writing("llama", **sizes), "hardware=gpu", "train.batch_size=44", "data.max_eval_rows=1"]


@pytest.mark.gpu
@pytest.mark.pretend_gpu
def test_on_a_gpu_the_advised_keys_let_a_job_finish_that_ran_out_of_memory(run, wide, capsys, monkeypatch):
    planned = run(*wide, "dry_run=true").result
    assert planned["host_memory_mb"] < planned["memory_mb"]["weights"]
    monkeypatch.setattr(CARD, "capacity", 5 * 2**20)
    with pytest.raises(UserError, match=r"Pretend GPU has \d+ free"):
        run(*wide)
    monkeypatch.setattr(CARD, "capacity", CARD.allocated + 20 * 2**20)
    with pytest.raises(Exception, match="Out of memory"):
        run(*wide)
    keys = re.findall(r"It would fit with (.*?)\.(?: |$)", " ".join(capsys.readouterr().err.split()))[-1]
    assert run(*wide, *keys.split()).result["status"] == "finished"


@pytest.mark.gpu
@pytest.mark.pretend_gpu
@pytest.mark.parametrize(
    "setting", quickly(["peft=lora", "peft=full", "train.activation_checkpointing=true"], ["peft=lora"])
)
def test_the_estimate_is_near_the_bytes_that_a_gpu_holds_at_its_peak(run, wide, setting):
    estimate = sum(run(*wide, setting, "dry_run=true").result["memory_mb"].values())
    before = torch.cuda.memory_allocated() / 2**20
    assert estimate == pytest.approx(
        run(*wide, setting, "train.epochs=2").result["cost"]["peak_memory_mb"] - before, rel=0.25
    )
