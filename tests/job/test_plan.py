import json
import shutil

import pytest

from pet import UserError
from pet.models.pretrained import find_pretrained
from tests import glue
from tests.samples import QUERY_AND_VALUE, plan_of
from tests.tables import custom, tickets, write_csv

INSIDE = """
    seed=1 task=stsb task.metric=f1 model.dropout=0 peft=bitfit peft.r=4 peft.alpha=4 peft.targets=value
    optimizer=adam optimizer.lr=0.1 optimizer.head_lr=0.1 optimizer.weight_decay=0 optimizer.eps=0.1
    train.epochs=2 train.batch_size=4 train.schedule=cosine train.warmup=0 train.max_grad_norm=null
    train.eval_every=2 train.patience=3 train.min_steps=4 train.select=last hardware.precision=bf16
    data.max_length=20 data.max_train_rows=43 data.max_eval_rows=5 data.drop=0.1
    train.sampler=balanced train.sampler=sequential model.head_init=xavier
"""
OUTSIDE = """
    study=other output_dir=elsewhere data.cache_dir=cache train.log_every=7 train.micro_batch_size=2
    hardware.packing=false wandb.mode=offline force=true dry_run=true write_submission=true
    train.eval_train=true tune=3 baseline=full margin=2 wandb.artifacts=true
    train.micro_batch_size=auto train.activation_checkpointing=true hardware.compile=true
    data.skip_invalid=true
"""
DEFAULTS_SPELLED_OUT = """
    peft.alpha=16 peft.targets=[all] optimizer.lr=0.0018 train.max_steps=6 train.eval_every=6
    hardware.precision=fp32
"""


@pytest.mark.parametrize("change", INSIDE.split())
def test_what_defines_the_experiment_changes_the_identity(job, change):
    assert plan_of(*job, change).identity != plan_of(*job).identity


@pytest.mark.parametrize("change", (OUTSIDE + DEFAULTS_SPELLED_OUT).split())
def test_nothing_else_does(job, change):
    assert plan_of(*job, change).identity == plan_of(*job).identity


def test_content_counts_and_paths_do_not(run, job, tmp_path, model_folder, data_folder):
    model, data = (
        shutil.copytree(model_folder(), tmp_path / "renamed"),
        shutil.copytree(data_folder, tmp_path / "d"),
    )
    moved = [f"model={model}", f"data.dir={data}"]
    assert run().path == plan_of(*job, *moved).folder

    identities = {plan_of(*job).identity}
    for path, old, new in [
        (data / "rte" / "test.jsonl", b"yes", b"no"),
        (model / "config.json", b"gelu", b"relu"),
        (model / "tokenizer.json", b"w39", b"w99"),
        (model / "model.safetensors", (model / "model.safetensors").read_bytes()[-4:], b"\1\2\3\4"),
    ]:
        path.write_bytes(path.read_bytes().replace(old, new))
        identities.add(plan_of(*job, *moved).identity)
    assert len(identities) == 5


def test_identities_never_change_between_releases(tmp_path):
    """If this fails, users' finished runs would all be trained again. See `pet.job.identity`."""
    (tmp_path / "config.json").write_text(json.dumps({"hidden_size": 768}))
    (tmp_path / "model.safetensors").write_text("weights")
    (tmp_path / "tokenizer.json").write_text("tokenizer")
    data = glue.write_download(tmp_path / "glue", "stsb")
    settings = [
        "task=stsb",
        f"data.dir={data}",
        f"model={tmp_path}",
        "hardware=cpu",
        "data.max_train_rows=30",
        "data.max_length=256",
    ]
    settings += ["train.epochs=2", "optimizer.lr=1e-3", "optimizer.head_lr=1e-3", "model.head_init=null"]
    assert plan_of(*settings, QUERY_AND_VALUE).identity == "b9dd7bef385d"


def test_a_model_with_a_shard_missing_is_refused(tmp_path):
    for file in ("config.json", "tokenizer.json", "model-00001-of-00002.safetensors"):
        (tmp_path / file).write_text("{}")
    shards = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate("ab", 1)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(UserError, match=r"\(1 of 2 files\)"):
        find_pretrained(str(tmp_path))


@pytest.mark.parametrize(("batch_size", "epochs"), [(1, 6), (2, 12), (8, 24)])
def test_few_steps_of_ones_own_rows_get_more_epochs(job, tmp_path, batch_size, epochs):
    keys = [*job, *custom(write_csv(tmp_path / "t.csv", tickets(140))), f"train.batch_size={batch_size}"]
    assert plan_of(*keys, "train.epochs=null").schedule.epochs == epochs
    assert plan_of(*keys).schedule.epochs == 1
