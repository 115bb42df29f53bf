import re
import shutil
from dataclasses import replace

import pytest
from hydra import compose, initialize_config_dir

from pet.config.command import CONF, tidy
from pet.config.loader import composed, load
from pet.methods import load_method
from pet.tasks import load_task
from tests.samples import config_of

CHOICES = [f"{path.parent.name}={path.stem}" for path in sorted(CONF.glob("*/*.yaml"))]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_composes_and_is_valid(choice):
    config = config_of(choice, "optimizer.lr=0.1")
    if choice not in ("task=custom", "task=multi", "task=banking77"):  # These wait for their rows or tasks.
        load_task(config.task)
    names = {"task": config.task.name, "peft_method": load_method(config.peft).name}
    names |= {
        "optimizer": config.optimizer.name,
        "hardware": config.hardware.strategy.replace("auto", config.hardware.device),
        "experiment": f"{config.study}_perturbation" if "perturbation" in choice else config.study,
    }
    group, value = choice.split("=")
    assert names[group] == value if group in names else "/" in config.model.name or value == "lstm"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("task=rtee", "Unknown task 'rtee'. Did you mean rte?"),
        ("task=1", "Unknown task '1'"),
        ("peft=null", "The choices are adalora, adapter, bitfit,"),
        ("task=RTE", "Did you mean rte?"),
        ("peft=lorra", "Unknown method 'lorra'. Did you mean lora?"),
        ("model=roberta", "Did you mean roberta-base?"),
        ("experiment=demoo", "Did you mean demo?"),
        ("-m peft=lora,bitfot", "Did you mean bitfit?"),
        ("train.epoch=3", "Unknown key train.epoch. Did you mean train.epochs?"),
        ("epochs=3", "Did you mean task.epochs or train.epochs?"),
        ("optimizer.betas=0.9", "it should be a list, written as [a,b]."),
        ("tsak=rte", "Did you mean task?"),
        ("train.lr=0.1", "Did you mean optimizer.lr?"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("peft=bitfit peft.r=4", "Unknown key peft.r for peft=bitfit."),
        ("peft.rank=4", "Did you mean peft.r?"),
        ("+peft.rank=4", "Unknown key peft.rank"),
        ("+colour=red", "Unknown key colour"),
        ("~seed", "The key seed is missing"),
        ("peft.r=0", "peft.r=0 is not valid: it should be greater than 0."),
        ("peft.r=1.5", "peft.r=1.5 is not valid: it should be a valid integer."),
        ("peft.r=true", "peft.r=true is not valid"),
        ("peft.targets=[]", "peft.targets=[] is not valid"),
        ("peft.alpha=big", "peft.alpha=big is not valid: it should be a valid number."),
        ("train.batch_size=0", "train.batch_size=0 is not valid"),
        ("train.warmup=2.5", "train.warmup=2.5 must be"),
        ("train.schedule=cos", "'linear', 'cosine', 'inverse_sqrt' or 'constant'"),
        ("train=3", "train"),
        ("optimizer.lr=nan", "optimizer.lr=NaN is not valid"),
        ("optimizer.betas=[0.9,1.5]", "optimizer.betas=[0.9, 1.5] is not valid"),
        ("optimizer=sgd", "optimizer=sgd needs a learning rate"),
        ("optimizer=sgd optimizer.eps=0.1", "Unknown key optimizer.eps for optimizer=sgd."),
        ("optimizer.name=sgd", "optimizer=NAME"),
        ("hardware.packing=maybe", "hardware.packing=maybe is not valid"),
        ("model.dropout=1", "model.dropout=1 is not valid: it should be less than 1."),
        ("task.metric=acuracy", "Did you mean accuracy?"),
        ("task=stsb task.metric=accuracy", "can name pearson, spearman, rmse, mae, loss, or a function"),
        ("task=mnli task.metric=f1", "task=mnli has no metric 'f1'"),
        ("task.kind=regresion", "Did you mean regression?"),
        ("peft._target_=nowhere.Method", "--config-dir"),
        ("peft._target_=pathlib.Path", "must be a subclass"),
        ("method_lrs.lorra=0.1", "method_lrs.lorra: Unknown method 'lorra'. Did you mean lora?"),
        ("method_lrs.lora=0", "method_lrs.lora=0 is not valid"),
        ("task.options.margin=2", "task.options means nothing to task.kind=classification."),
        ("study=../up", "must be a plain name"),
        ("seed=0,1", "Add -m"),
        ("seed=${nothing}", "Can't resolve seed"),
        ("seed=???", "The key seed has no value"),
        ("rte", "KEY=VALUE"),
        ("--task=rte", "--task=rte"),
        ("--cfg job -m", "Only one of"),
        ("--resolve", "goes with --cfg"),
        ("--config-dir nowhere", "no such folder"),
        ("--experimental-rerun config.pickle", "loads no pickles"),
    ],
)
def test_a_mistake_gets_a_short_message_with_a_hint(refusal, overrides, expected):
    message = refusal(*overrides.split())
    assert expected in message
    assert len(message) < 400


def test_broken_yaml_is_named_with_its_line(refusal, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / "mine.yaml").write_text("name: mine\nlabels: [a, b\nmetric: f1\n")
    assert re.search(r"mine\.yaml\", line 2", refusal("--config-dir", str(tmp_path), "task=mine"))


def test_composing_leaves_the_callers_hydra_alone(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42\n")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert config_of("task=rte").task.name == "rte"
        assert compose("theirs").answer == 42


def test_every_shared_key_has_its_line_of_comment():
    lines = (CONF / "config.yaml").read_text().splitlines()
    keys = [line for line in lines if re.match(r"\s*\w+: \S", line)]
    assert len(keys) > 50
    assert [line for line in keys if "  # " not in line] == []


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "peft.r=4 seed=3 task=stsb study=s${seed} ~optimizer.eps +optimizer.eps=0.1",
        "model.dropout=0 model=tiny experiment=scratch train.regime=[] +model.config.vocab=1",
    ],
)
def test_kept_files_compose_to_what_hydra_does(overrides):
    command = tidy(overrides.split())
    config_of(*(text for text in overrides.split() if "." not in text), "train.batch_size=3")
    plain = load(command, command.overrides)
    del plain["hydra"]
    assert composed(command, command.overrides).node == plain


def test_an_edited_file_is_read_again(tmp_path, monkeypatch):
    conf = shutil.copytree(CONF, tmp_path / "conf")
    monkeypatch.setattr("pet.config.loader.CONF", conf)
    command = replace(tidy([]), config_path=conf)
    for name in ("first", "second"):
        (conf / "model" / "tiny.yaml").write_text(f"name: {name}")
        assert composed(command, ["model=tiny"]).node.model.name == name
