"""`tune`, `max_seeds` and `time_limit` through the command line."""

import math
import re
import shlex
import shutil
import signal
import time

import pandas as pd
import pytest
import torch

import pet
from pet.config.command import tidy
from pet.config.compose import compose
from pet.config.schema import TRIAL_SEEDS, seconds_in
from pet.job.launch import run_config
from pet.methods import Method
from pet.runs.events import Stepped
from pet.runs.folder import read_history
from pet.study.renderers import tables
from pet.sweep.sweeper import _Rounds
from pet.system import signals
from pet.terminal.progress import TrainingProgress
from pet.training.loop import Trainer
from tests.samples import results, seeds_of, stamps

IN_THIS_PROCESS = "hydra/launcher=basic"


def test_tuning_stops_trials_at_the_cut_and_runs_every_seed_with_the_winner(sweep, study, command):
    # The highest rates diverge.
    settings = ["task=stsb", "optimizer=sgd", "optimizer.lr=0.9", "train.max_grad_norm=null", IN_THIS_PROCESS]
    settings += ["train.epochs=12", "peft=head", "tune=3", "seed=0,1"]
    printed = sweep(*settings)
    assert "5 jobs: 0 already finished, 5 to run.\nTuning will add trials" in printed.err
    bounds = re.findall(r"Job [\d of]+, (at least|about) ", printed.err)
    assert (bounds[0], bounds[-2:]) == ("at least", ["about", "about"])
    trials = [result for result in results(study) if result["seed"] in TRIAL_SEEDS]
    assert {0.3, 0.9, 2.7} < {result["spec"]["optimizer"]["lr"] for result in trials}
    assert any(result.get("diverged") for result in trials)
    stopped = [result for result in trials if result["status"] == "stopped"]
    assert {(result["steps"], result["spec"]["train"]["steps"]) for result in stopped} == {(24, 72)}
    assert not any(result["metrics"] for result in stopped), "they have seen no test row"
    assert not any(study.glob("*/checkpoints/*"))
    assert f"{len(stopped)} stopped" in command("status", study)
    table = pd.read_csv(study / "results.csv").query("status == 'stopped'")
    at_cut = [read_history(study / folder)[-1]["validation/pearson"] for folder in table["folder"]]
    assert (len(table), [*table["validation"]]) == (len(stopped), pytest.approx(at_cut))
    assert table["test"].isna().all()
    [entry] = pet.compare(study).contests[0].entries
    assert (seeds_of(entry), [*entry.tried]) == ([0, 1], [entry.lr])
    assert pet.run(*entry.result.command[1:]).result["identity"] == entry.result.identity

    before = stamps(study)
    assert ", 1 to run.\n" in sweep(*settings, "seed=0,1,2", "dry_run=true").out
    assert stamps(study) == before


@pytest.mark.parametrize(
    ("breakdown", "head"), [("collapse", "null"), ("collapse", "probe"), ("divergence", "null")]
)
def test_seeds_that_break_down_at_the_winner_run_again_at_a_third_of_it(
    sweep, study, monkeypatch, breakdown, head
):
    def before_step(self, model, phase, step):
        schedule = trainers[-1].schedule
        if not schedule.cut and schedule.optimizer.lr > 0.009:
            for parameter in model.head_parameters().values():
                parameter.data.fill_(0 if breakdown == "collapse" else math.nan)
                parameter.register_hook(torch.zeros_like)

    trainers, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, until: trainers.append(self) or run(self, until))
    monkeypatch.setattr(Method, "before_step", before_step)
    monkeypatch.setattr(
        "pet.sweep.tuning._winner", lambda centre, _, run: run([centre], TRIAL_SEEDS[0]) and centre
    )
    settings = ["task=stsb", "peft=head", "optimizer.lr=0.01", "tune=3", "seed=0,1", IN_THIS_PROCESS]
    printed = sweep(*settings, f"model.head_init={head}")
    [entry] = pet.compare(study).contests[0].entries
    assert ([*entry.tried], entry.lr, seeds_of(entry)) == ([0.003333, 0.01], 0.003333, [0, 1])
    assert "jobs failed" not in printed.err


def test_a_trials_progress_counts_to_its_cut(job, monkeypatch):
    events = []
    monkeypatch.setattr(TrainingProgress, "notify", lambda _, event: events.append(event))
    settings = ["tune=3", f"seed={TRIAL_SEEDS[0]}", "train.max_steps=6", "peft=sam", "peft.burn_in=3"]
    run_config(compose(tidy([*job, *settings])), [], {})
    shown = [(event.step, event.steps) for event in events if isinstance(event, Stepped)]
    assert shown == [(1, 3), (2, 3), (3, 3), (1, 2), (2, 2)]


def test_a_trial_is_the_start_of_a_full_run(job, run):
    settings = [f"seed={TRIAL_SEEDS[0]}", "train.max_steps=9", "train.eval_every=3", "train.log_every=1"]
    (trial, folder), whole = run_config(compose(tidy([*job, "tune=3", *settings])), [], {}), run(*settings)
    assert (trial.status, trial.steps, whole.result["steps"]) == ("stopped", 3, 9)
    begun = [line for line in read_history(whole.path) if line["step"] <= 3]
    assert read_history(folder) == begun


@pytest.mark.thorough
def test_a_search_in_which_every_trial_diverges_says_so_and_is_not_repeated(sweep):
    settings = ["task=stsb", "peft=head", "optimizer=sgd", "optimizer.lr=1e30", "tune=2", "seed=0,1"]
    assert "No trial of peft=head gave a result" in sweep(*settings, status=1).err
    assert "4 jobs: 4 already finished, 0 to run.\n" in sweep(*settings, status=1).err


@pytest.mark.thorough
def test_a_model_that_has_moved_keeps_its_trials_and_its_row(sweep, study, model_folder, tmp_path):
    sweep("tune=2")
    count = len(results(study))
    sweep("tune=2", "seed=0,1", f"model={shutil.copytree(model_folder(), tmp_path / 'moved')}")
    [contest] = pet.compare(study).contests
    assert ([seeds_of(entry) for entry in contest.entries], len(results(study))) == ([[0, 1]], count + 1)


@pytest.mark.thorough
def test_force_repeats_a_search_and_ends_where_it_ended(sweep, study):
    sweep("tune=2", "jobs=2")
    before = stamps(study), [(result["status"], result["metrics"]) for result in results(study)]
    sweep("tune=2", "force=true")
    assert stamps(study) != before[0]
    assert [(result["status"], result["metrics"]) for result in results(study)] == before[1]


@pytest.mark.thorough
def test_choose_tunes_adds_seeds_and_names_commands_that_repeat_its_rows(sweep, tmp_path, command):
    settings = ["experiment=choose", "budget=5%", "peft=lora,adapter", "seed=0", "max_seeds=2", "jobs=2"]
    sweep(*settings)
    for entry in pet.compare(tmp_path / "runs" / "choose").contests[0].entries:
        assert (seeds_of(entry), len(entry.trials) >= 5) == ([0, 1], True)
        assert "2 jobs: 2 already finished" in command(
            *shlex.split(tables.command(entry))[1:], "dry_run=true"
        )
    assert ", 0 to run.\n" in sweep(*settings).err


@pytest.mark.thorough
def test_a_time_limit_reports_the_complete_rounds_and_the_same_command_goes_on(sweep, study, monkeypatch):
    settings, ended = (
        ["peft=head,bitfit", "seed=0", "max_seeds=2", "time_limit=1h", IN_THIS_PROCESS],
        _Rounds.ended,
    )

    def ending(self, *arguments):
        ended(self, *arguments)
        assert 3000 < signal.getitimer(signal.ITIMER_REAL)[0] < 3570
        if len(self.schedule.errors) == 3:
            signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(_Rounds, "ended", ending)
    assert "stopped the sweep after 3 of 4 jobs" in (printed := sweep(*settings)).err
    assert "2 runs finished and 1 skipped" in printed.out
    assert "4 runs finished." in (printed := sweep(*settings)).out
    assert "stopped the sweep" not in printed.err


@pytest.mark.thorough
def test_a_job_that_the_time_limit_cuts_off_saves_first(sweep, study, monkeypatch):
    monkeypatch.setattr("pet.sweep.sweeper._seconds_to_train", lambda *_: 15)
    assert "No round is complete" in sweep("train.max_steps=1000000", "time_limit=1m").err
    assert (len([*study.glob("*/checkpoints/phase*")]), (study / "report.html").exists()) == (1, False)


def test_a_time_limit_interrupts_a_wait_and_leaves_no_signal_behind():
    reached = []
    with signals.interruptible():
        with signals.limited_to(0.01):
            time.sleep(30)
            reached.append("the end")
        assert (reached, signals.requested(), signal.getsignal(signal.SIGALRM)) == ([], 0, signal.SIG_DFL)
        with pytest.raises(signals.Interrupted), signals.limited_to(30):
            signal.raise_signal(signal.SIGTERM)
    assert [*map(seconds_in, ["90s", "1h30m", "0.5d"])] == [90, 5400, 43_200]


@pytest.mark.parametrize("key", ["tune=3", "max_seeds=5", "time_limit=1h"])
def test_they_need_a_sweep(refusal, key):
    assert f"{key} is for sweeps. Add -m" in refusal(key)
