"""What every method must do where the model generates text: on encoder-decoders, and on decoders."""

from functools import cache
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

import pet
from pet.cli.main import main
from pet.training.loop import Trainer
from tests.methods.test_matrix import MERGEABLE, ON_PEFT, SPARSE, VIRTUAL
from tests.samples import METHODS, logits_of, losses, quick_job, read_jsonl, weights
from tests.texts import pairs

CPU = torch.device("cpu")

ARCHITECTURES = ["t5", "llama", "bart", "gpt2"]
REFUSED = {
    **{("head", architecture): "would train nothing" for architecture in ARCHITECTURES},
    **{("bitfit", architecture): "this model has none" for architecture in ("t5", "llama")},
    ("other", "gpt2"): "peft.type=LOHA does not fit this model",
    **{(method, "gpt2"): "GPT-2's Conv1D layers" for method in ("oft", "miss")},
}

# `make test` takes a method of each family, in turns to T5 and to Llama.
_FAMILIES = "full lora prefix prompt adapter sam ia3 embeddings adalora mixout".split()
QUICK = {*zip(_FAMILIES, cycle(ARCHITECTURES[:2])), ("bitfit", "bart"), ("bitfit", "gpt2")}

every_pairing = pytest.mark.parametrize(
    ("method", "architecture"),
    [
        pytest.param(method, each, marks=[] if (method, each) in QUICK else pytest.mark.thorough)
        for method in METHODS
        for each in ARCHITECTURES
        if (method, each) not in REFUSED
    ],
)


@pytest.fixture(scope="module")
def trained(writing, data_folder, tmp_path_factory):
    """Give a run, and its model and method as training left them."""

    @cache
    def train(method, architecture):
        seen, run = SimpleNamespace(), Trainer.run

        def watched_run(trainer, until):
            seen.model, seen.method, seen.train = trainer.model, trainer.method, trainer.train[0]
            seen.before = {p: p.detach().clone() for p in trainer.model.parameters()}
            return run(trainer, until)

        job = [*quick_job("", data_folder, tmp_path_factory.mktemp("runs")), *writing(architecture)]
        settings = ["data.max_train_rows=8", "train.epochs=8", "train.eval_every=8", "model.dropout=0"]
        settings += ["peft.density=0.05"] if method in SPARSE else []
        with patch.object(Trainer, "run", watched_run):
            seen.run = pet.run(*job, f"peft={method}", "train.select=loss", *settings)
        return seen

    return train


@every_pairing
def test_it_lowers_the_loss(trained, method, architecture):
    curve = losses(trained(method, architecture).run)
    assert curve[-1] < curve[0] - 1e-3
    if method not in (*VIRTUAL, "diff_pruning"):
        assert curve[0] == pytest.approx(losses(trained("full", architecture).run)[0], abs=1e-4)


@every_pairing
def test_it_changes_no_more_than_it_counts(trained, method, architecture):
    seen = trained(method, architecture)
    counts = seen.run.result["parameters"]
    offsets = {p for name, p in seen.model.named_parameters() if ".offset." in name}
    changed = sum(int((p != before).sum()) for p, before in seen.before.items() if p not in offsets)
    assert 0 < changed <= counts["trained" if method == "adalora" else "trainable"]
    assert (counts["head"], weights(seen.run, "head")) == (0, {})


@every_pairing
def test_a_row_is_scored_and_generated_as_it_would_be_alone(trained, method, architecture):
    seen = trained(method, architecture)
    model, search = seen.model.eval(), {"num_beams": 2, "length_penalty": 1.0, "max_new_tokens": 4}
    assert model.passes.packed == (method != "prefix")
    together, alone = seen.train.batch(range(3), CPU), [seen.train.batch([row], CPU) for row in range(3)]
    assert len({*together.lengths}) > 1
    expected = torch.cat([logits_of(model, row) for row in alone])
    torch.testing.assert_close(model(together), expected, atol=1e-4, rtol=1e-4)
    assert model.generate(together, **search) == [model.generate(row, **search)[0] for row in alone]


@every_pairing
def test_it_generates_with_the_logits_that_it_trains(trained, method, architecture):
    """Generation goes through a cache, a token at a time."""
    seen = trained(method, architecture)
    model, row, steps = seen.model.eval(), seen.train.batch([0], CPU), []
    targets = row.ids[row.target_places]

    def forced(_, __, logits):
        steps.append(logits.flatten(0, -2)[-1])
        return 1e3 * torch.nn.functional.one_hot(targets[len(steps) - 1], logits.shape[-1]).expand_as(logits)

    with model.architecture.output_layer.register_forward_hook(forced):
        [generated] = model.generate(row, max_new_tokens=9)
    assert generated == (seen.train.rows[0].label, True)
    torch.testing.assert_close(torch.stack(steps), model(row), atol=1e-4, rtol=1e-4)


@every_pairing
def test_it_reloads_exactly_and_is_exported_where_it_can_be(trained, tmp_path, capsys, method, architecture):
    """An export is written only if the plain library gives pet's logits."""
    run = trained(method, architecture).run
    assert pet.load(run).predict(pairs()) == read_jsonl(run.path / "predictions" / "test.jsonl")
    for flags, works in {(): method in ON_PEFT, ("--merge",): method in MERGEABLE}.items():
        status = main(["export", str(run.path), str(tmp_path / str(len(flags))), *flags])
        assert status == (0 if works else 2), capsys.readouterr().err


@pytest.mark.parametrize(("method", "architecture"), REFUSED)
def test_the_others_are_refused_before_any_work(refusal, writing, study, method, architecture):
    assert REFUSED[method, architecture] in refusal(*writing(architecture), f"peft={method}")
    assert not study.exists()
