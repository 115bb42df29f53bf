"""The kinds with windows or with choices, and the untuned model, under each strategy and across a resume."""

import pytest

from tests import pretend_gpu
from tests.marked import choices, job_of, questions, sentences
from tests.samples import losses, outputs
from tests.texts import pairs

pytestmark = pytest.mark.thorough

ON_A_CPU = "hardware.device=cpu"
SMALL = ["model.dropout=0", "data.max_train_rows=16", "train.batch_size=7", "train.max_steps=4"]


@pytest.fixture(params=["tags", "answers", "likelihood", "lstm"])
def kind(request, tmp_path, writer_folder):
    if request.param == "lstm":
        return [
            "task=multi30k",
            "model=lstm",
            "model.name=lstm",
            "model.config.hidden_size=32",
            "task.max_new_tokens=4",
        ]
    if request.param != "likelihood":
        make = sentences if request.param == "tags" else questions
        return [*job_of(make, tmp_path / "rows"), "data.max_length=10"]
    (tmp_path / "general.txt").write_text("\n".join(row["en"] for row in pairs()))
    own = ["task.answer=likelihood", f"task.retain={tmp_path / 'general.txt'}"]
    return [*job_of(choices, tmp_path / "rows"), f"model.name={writer_folder('llama')}", *own]


@pytest.mark.parametrize(
    "layout",
    [
        ["hardware=ddp", ON_A_CPU],
        ["hardware=fsdp", ON_A_CPU],
        ["hardware=pipeline", ON_A_CPU, "hardware.cuts=[1]"],
        pytest.param(["hardware=gpu", "hardware.precision=fp32"], marks=pytest.mark.gpu),
    ],
    ids=lambda layout: layout[0],
)
def test_the_run_is_that_of_one_process(run, refusal, kind, layout, tmp_path):
    if "model=lstm" in kind and layout[0] == "hardware=pipeline":
        assert "can't be cut" in refusal(*kind, *layout)
        return
    if "model=lstm" in kind and pretend_gpu.is_on():
        pytest.skip("needs a real card's LSTM kernel")
    # With a cache of its own, the run has to score the untuned model too.
    other = run(*kind, *SMALL, *layout, "study=other", f"data.cache_dir={tmp_path / 'cache'}")
    one = run(*kind, *SMALL)
    assert losses(other) == pytest.approx(losses(one), abs=1e-4)
    assert other.result["metrics"]["test"] == pytest.approx(one.result["metrics"]["test"], rel=1e-3)
    assert other.result.get("forgetting", {}) == pytest.approx(one.result.get("forgetting", {}), abs=1e-3)


def test_a_run_that_was_cut_off_ends_as_it_would_have(run, cut_off, kind):
    keys = [
        *kind,
        "train.checkpoint_every=2",
        *(["task.teacher_forcing=0.5"] if "model=lstm" in kind else []),
    ]
    assert cut_off(3, *keys) is None
    assert outputs((resumed := run(*keys)).path) == outputs(run(*keys, "study=whole").path)
    assert resumed.result["resumes"] == 1
