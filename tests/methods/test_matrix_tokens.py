"""What every method and architecture must do where the head has logits at each token."""

import json

import pytest

from tests.marked import job_of, questions, sentences
from tests.methods.test_matrix import MERGEABLE, ON_PEFT, VIRTUAL
from tests.samples import METHODS, PACKABLE, losses, quickly

KINDS = {"tags": sentences, "answers": questions}

pytestmark = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def rows(kind, tmp_path):
    """The rows are long enough for windows."""
    return [*job_of(KINDS[kind], tmp_path / "rows"), "data.max_length=10", "data.max_train_rows=8"]


@pytest.mark.parametrize("method", quickly(METHODS, ["prompt"]))
def test_it_trains_without_padding_and_ships(run, rows, model_folder, command, tmp_path, method):
    # peft drops token types where it runs virtual tokens on questions, and RoBERTa has none.
    rows += [f"model.name={model_folder('roberta')}"] if method in VIRTUAL else []
    finished = run(*rows, f"peft={method}", "train.epochs=6", "train.eval_every=6", "model.dropout=0")
    assert losses(finished)[-1] < losses(finished)[0]
    assert finished.result["packed"] == (method != "prefix")
    again = json.loads(command("evaluate", finished.path))
    assert again == pytest.approx(finished.result["metrics"]["test"], abs=1e-5)
    if method in (*ON_PEFT, *MERGEABLE):  # An export compares its own logits with the run's.
        command("export", finished.path, tmp_path / "out", *([] if method in ON_PEFT else ["--merge"]))
        exec((tmp_path / "out" / "README.md").read_text().split("```")[1].removeprefix("python"), {})


@pytest.mark.thorough
@pytest.mark.parametrize("architecture", [*PACKABLE, "gpt2", "llama"])
def test_each_architecture_runs_packed(
    run, refusal, kind, rows, model_folder, writer_folder, command, tmp_path, architecture
):
    folder = model_folder(architecture) if architecture in PACKABLE else writer_folder(architecture)
    if kind == "answers" and architecture not in PACKABLE:
        assert "is a decoder" in " ".join(refusal(*rows, f"model.name={folder}").split())
        return
    finished = run(*rows, f"model.name={folder}", "hardware.packing=true")
    assert finished.result["packed"]
    command("export", finished.path, tmp_path / "out")


@pytest.mark.thorough
def test_it_joins_a_multi_task_run(run, rows, tmp_path):
    finished = run(f"task=[rte,{{name:own,train:'{tmp_path / 'rows'}'}}]")
    assert {"test.rte", "test.own"} <= finished.result["metrics"].keys()


def test_an_encoder_decoder_is_refused(refusal, rows, writer_folder):
    assert "Use an encoder" in " ".join(refusal(*rows, f"model.name={writer_folder('t5')}").split())
