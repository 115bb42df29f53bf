import pytest
import torch
import transformers

from pet.methods import load_method
from pet.training.schedule import make_schedule
from tests.samples import config_of, plan_of, read_jsonl


def schedule(*overrides, rows=100, width=768):
    config = config_of(*overrides)
    return make_schedule(config, load_method(config.peft), [rows], width)


@pytest.mark.parametrize("shape", ["linear", "cosine", "constant"])
def test_after_warm_up_the_schedules_are_transformers(shape):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    name = "constant_with_warmup" if shape == "constant" else shape
    [theirs] = transformers.get_scheduler(
        name, optimizer, num_warmup_steps=7, num_training_steps=100
    ).lr_lambdas
    factor = schedule(f"train.schedule={shape}", "train.warmup=0.07").lr_factor
    ours = [factor(step, 100) for step in range(1, 101)]
    assert ours[:7] == pytest.approx([step / 7 for step in range(1, 8)])
    assert ours[7:] == pytest.approx([theirs(done) for done in range(7, 100)])
    assert min(ours) > 0


def test_inverse_square_root_halves_at_four_times_the_warm_up():
    factor = schedule("train.schedule=inverse_sqrt", "train.warmup=10").lr_factor
    assert [factor(step, 1000) for step in (5, 10, 40, 160)] == [0.5, 1.0, 0.5, 0.25]
    assert schedule("train.schedule=inverse_sqrt", "train.warmup=0").lr_factor(4, 1000) == 0.5


def test_the_history_has_the_scheduled_rate(run):
    history = read_jsonl(run("optimizer.lr=0.008", "train.warmup=2").path / "history.jsonl")
    assert [line["lr"] for line in history if "lr" in line] == pytest.approx(
        [0.004, 0.008, 0.008, 0.006, 0.004, 0.002]
    )


def test_the_length_comes_from_the_task_then_epochs_then_max_steps():
    assert schedule("task=mnli").steps == 3 * 7
    assert schedule("train.epochs=0.5").steps == 4
    assert schedule("train.epochs=9", "train.max_steps=5").steps == 5


@pytest.mark.parametrize(
    ("width", "lr"), [(768, 5e-4), (384, 1e-3), (4096, 9.37e-5), (32, 3e-3), (None, 5e-4)]
)
def test_default_rates_follow_the_width_and_given_ones_do_not(width, lr):
    optimizer = schedule("peft=lora", width=width).optimizer
    assert (optimizer.lr, optimizer.head_lr) == pytest.approx((lr * 3e-4 / 5e-4, lr), rel=2e-3)
    assert schedule("optimizer.lr=0.1", width=width).optimizer.lr == 0.1


def test_a_rate_for_one_method_leaves_the_others_their_own_and_yields_to_optimizer_lr(job):
    rates = "method_lrs={sam:0.125}"
    assert plan_of(*job, rates, "peft=sam").schedule.optimizer.lr == 0.125
    assert (
        plan_of(*job, rates, "peft=sam").identity == plan_of(*job, "peft=sam", "optimizer.lr=0.125").identity
    )
    assert plan_of(*job, rates, "peft=sam", "optimizer.lr=0.5").schedule.optimizer.lr == 0.5
    assert plan_of(*job, rates).identity == plan_of(*job).identity
