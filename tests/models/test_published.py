"""The presets whose weights these tests don't download, on their published configs and file layouts."""

import json

import pytest

import pet
from pet.config.command import CONF
from pet.errors import UserError
from pet.models import pretrained
from pet.models.pretrained import find_pretrained
from tests.published import CONFIGS, WRITERS, save_published, shrunk
from tests.samples import losses, quickly, read_jsonl
from tests.texts import pairs

WRITING = ["task=multi30k", "task.kind=causal", "task.max_new_tokens=3"]
# As their publishers count them.
PARAMETERS = {
    "qwen3": 596_049_920,
    "gemma3": 268_098_176,
    "llama3.2": 1_235_814_400,
    "deberta-v3": 183_831_552,
}


@pytest.mark.parametrize("preset", PARAMETERS)
def test_a_dry_run_at_full_size_counts_the_published_parameters_at_two_bytes(
    run, tmp_path, preset, monkeypatch
):
    assert (CONF / "model" / f"{preset}.yaml").exists()
    folder = save_published(tmp_path / preset, CONFIGS[preset], weights=False)
    monkeypatch.setattr("pet.job.plan.is_downloaded", lambda *_: False)
    task = WRITING if preset in WRITERS else []
    result = run(f"model.name={folder}", *task, "hardware.precision=bf16", "dry_run=true").result
    assert result["parameters"]["backbone"] == PARAMETERS[preset]
    assert 2 <= result["memory_mb"]["weights"] * 2**20 / PARAMETERS[preset] <= 2.05


@pytest.mark.parametrize("precision", quickly(["bf16", "fp32"], ["bf16"]))
@pytest.mark.parametrize("preset", quickly(PARAMETERS, ["gemma3", "deberta-v3"]))
def test_a_narrow_one_trains_reloads_and_exports(run, command, data_folder, tmp_path, preset, precision):
    folder, writes = save_published(tmp_path / preset, shrunk(preset, layers=2)), preset in WRITERS
    settings = [
        f"model.name={folder}",
        f"hardware.precision={precision}",
        "optimizer.lr=0.01",
        "model.dropout=0",
    ]
    finished = run(*settings, *(WRITING if writes else []), "data.max_train_rows=8", "train.epochs=4")
    assert finished.result["packed"] == writes
    assert losses(finished)[-1] < losses(finished)[0]
    rows = pairs() if writes else read_jsonl(data_folder / "rte" / "test.jsonl")
    assert pet.load(finished, device="cpu").predict(rows) == read_jsonl(
        finished.path / "predictions/test.jsonl"
    )
    command("export", finished.path, tmp_path / "exported")


def with_index(folder, shards):
    for file in ("config.json", "tokenizer.json", "consolidated.safetensors", *shards):
        (folder / file).write_text("{}")
    places = {f"weight{number}": shard for number, shard in enumerate(shards)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return str(folder)


@pytest.mark.parametrize(
    "shards",
    [
        ["model.safetensors-00001-of-00001.safetensors"],  # As Qwen3.5 has it.
        [f"model-0000{number}-of-00002.safetensors" for number in range(3)],  # gpt-oss counts from 0.
    ],
)
def test_the_index_says_which_files_have_the_weights(tmp_path, shards):
    assert [file.name for file in find_pretrained(with_index(tmp_path, shards)).weight_files] == shards


def test_an_index_that_points_out_of_its_folder_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="no weight_map that names files beside it"):
        find_pretrained(with_index(tmp_path / "model", ["../elsewhere.safetensors"]))


def test_a_tokenizer_of_bytes_needs_no_vocabulary_file(run, writer_folder, tmp_path):
    from transformers import AutoModelForSeq2SeqLM, ByT5Tokenizer

    AutoModelForSeq2SeqLM.from_pretrained(writer_folder("t5", vocab_size=384)).save_pretrained(
        tmp_path / "byt5"
    )
    settings = [
        "task=multi30k",
        f"model.name={tmp_path / 'byt5'}",
        "task.max_new_tokens=2",
        "train.max_steps=1",
    ]
    (tmp_path / "byt5" / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    with pytest.raises(UserError, match="has no tokenizer"):
        run(*settings)
    ByT5Tokenizer().save_pretrained(tmp_path / "byt5")
    assert run(*settings).result["status"] == "finished"


def test_weights_are_hashed_at_most_once_wherever_they_lie(tmp_path, monkeypatch):
    plain, linked, read = tmp_path / "plain", tmp_path / "hub/models--a/snapshots/1", []
    for folder in (plain, linked):
        folder.mkdir(parents=True)
        for name in ("config.json", "tokenizer.json"):
            (folder / name).write_text("{}")
    (plain / "model.safetensors").write_bytes(b"weights")
    digest = pretrained.file_fingerprint(plain / "model.safetensors")
    # The hub's cache: a snapshot links to its repository's blob, and that to a shared one of another name.
    shared, blob = tmp_path / "hub/blobs/ab" / ("ab" * 32), tmp_path / "hub/models--a/blobs" / digest
    for folder in (shared.parent, blob.parent):
        folder.mkdir(parents=True)
    shared.write_bytes(b"weights")
    blob.symlink_to(f"../../blobs/ab/{shared.name}")
    (linked / "model.safetensors").symlink_to(f"../../blobs/{digest}")

    hashed = pretrained.file_fingerprint
    monkeypatch.setattr(pretrained, "file_fingerprint", lambda path: read.append(path) or hashed(path))
    monkeypatch.setattr(pretrained, "_LARGE_FILE_BYTES", 5)
    assert len({find_pretrained(str(folder)).fingerprint for folder in (plain, linked, plain)}) == 1
    assert [path for path in read if path.name == "model.safetensors"] == [plain / "model.safetensors"]
    (plain / "model.safetensors").write_bytes(b"other weights")
    assert find_pretrained(str(plain)).fingerprint != find_pretrained(str(linked)).fingerprint
