"""model.pretrained=false"""

import json
import shutil

import pytest
import torch
from tokenizers import Tokenizer

import pet
from tests.samples import model_of, plan_of, read_jsonl, validations, write_jsonl
from tests.texts import pairs

SCRATCH = ["model.pretrained=false", "peft=full"]


def test_sizes_are_overridden_under_any_of_their_names(job, writing, writer_folder, tmp_path):
    """It needs no weights, and BART's own file has `num_hidden_layers` too."""
    folder = shutil.copytree(
        writer_folder("bart"), tmp_path / "bart", ignore=lambda *_: ["model.safetensors"]
    )
    settings = json.loads((folder / "config.json").read_text()) | {"num_hidden_layers": 2}
    (folder / "config.json").write_text(json.dumps(settings))
    for sizes in (
        ["model.config.encoder_layers=1", "model.config.d_model=16"],
        ["model.config={num_hidden_layers:1,hidden_size:16}"],
    ):
        _, model = model_of(*job, *writing("bart"), f"model={folder}", *SCRATCH, *sizes)
        stacks = model.architecture.encoder, model.architecture.decoder
        assert [len(stack.layers) for stack in stacks] == [1, 2]
        assert model.architecture.output_layer.in_features == 16


def test_the_seed_draws_the_weights_evenly_if_asked(job, writing):
    def matrices(seed):
        _, model = model_of(*job, *writing("t5"), *SCRATCH, "model.uniform_init=0.1", f"seed={seed}")
        return torch.cat([matrix.flatten() for matrix in model.pretrained_matrices()])

    first = matrices(0)
    assert (first.abs().max().item(), first.std().item()) == pytest.approx((0.1, 0.1 / 3**0.5), rel=0.02)
    assert torch.equal(first, matrices(0))
    assert not torch.equal(first, matrices(1))


def test_the_tokenizer_learns_both_languages_and_nothing_held_out(job, writing, tmp_path):
    for split, row in {"train": ("house", "Häuschen"), "test": ("zebra", "zebra")}.items():
        write_jsonl(tmp_path / f"{split}.jsonl", [{"en": f"{row[0]} {n}", "de": row[1]} for n in range(20)])
    files = [f"task.{split}={tmp_path / split}.jsonl" for split in ("train", "test")]
    tokenizer = Tokenizer.from_str(
        plan_of(*job, *writing("bart"), *SCRATCH, "model.bpe=400", *files).model.bpe
    )
    sizes = [len(tokenizer.encode(word, add_special_tokens=False)) for word in ("house", "Häuschen", "zebra")]
    assert sizes == [1, 1, 5]
    assert tokenizer.decode(tokenizer.encode("Ünseen 文字 🙂").ids) == "Ünseen 文字 🙂"


@pytest.mark.parametrize("architecture", ["bart", "t5", "gpt2"])
def test_it_learns_and_ships_with_its_tokenizer(run, command, writing, tmp_path, architecture):
    settings = ["model.bpe=300", "train.epochs=3", "optimizer.lr=5e-3", "train.select=loss"]
    finished = run(*writing(architecture), *SCRATCH, *settings)
    curve = [line["validation/perplexity"] for line in validations(finished)]
    assert curve == sorted(curve, reverse=True)
    assert (finished.path / "artifact" / "tokenizer.json").exists()
    assert pet.load(finished).predict(pairs()) == read_jsonl(finished.path / "predictions" / "test.jsonl")
    assert "Add --merge" in command("export", finished.path, tmp_path / "adapter", status=2)
    command("export", finished.path, tmp_path / "merged", "--merge")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.pretrained=false"], "Use peft=full"),
        (["model.bpe=500"], "Add model.pretrained=false"),
        (["model.config.d_model=16", "dry_run=true"], "need model.pretrained=false"),
        ([*SCRATCH, "model.config.dmodel=16"], "Did you mean d_model?"),
        ([*SCRATCH, "model.config.d_model=15"], "decoder_attention_heads"),
        ([*SCRATCH, "model.config.vocab_size=9"], "model.config.vocab_size"),
        ([*SCRATCH, "model.dtype=bf16"], "from scratch there are none"),
    ],
)
def test_mistakes_name_their_cure(refusal, writing, settings, message):
    assert message in refusal(*writing("bart"), *settings)
