"""Sweeps through the command line, with real processes."""

import json
import shlex
import shutil

import pytest

import pet
from pet.study.renderers import tables
from tests.samples import read_jsonl, results, seeds_of, stamps


def test_a_sweep_plans_runs_reports_and_then_runs_only_what_is_missing(sweep, study, command, data_folder):
    settings = ["peft=lora,bitfit", "peft.r=4,8"]
    assert "3 jobs: 0 already finished, 3 to run." in sweep(*settings, "dry_run=true").out
    assert not study.parent.exists()

    first = sweep(*settings)
    assert "Job 1 of 3: peft=lora peft.r=4\n" in first.err
    assert " left: peft=bitfit\n" in first.err.partition("Job 3 of 3, about ")[2]
    assert first.out.endswith(f"Report: {study / 'report.html'}\n")
    assert sorted(r["spec"]["method"].get("r", 0) for r in results(study)) == [0, 4, 8]
    before = stamps(study)

    assert "3 jobs: 3 already finished, 0 to run." in sweep(*settings).err
    wider = sweep(*settings, "seed=range(2)")
    assert "6 jobs: 3 already finished, 3 to run." in wider.err
    assert before.items() < stamps(study).items()

    comparison = pet.compare(study)
    predict = shlex.split(comparison.verdicts[0].command)[1:-1]
    assert comparison.verdicts[0].command in wider.out
    assert len(command(*predict, data_folder / "rte" / "test.jsonl").splitlines()) == 10
    for entry in comparison.contests[0].entries:
        again = command(*shlex.split(tables.command(entry))[1:], "dry_run=true")
        assert "2 jobs: 2 already finished" in again


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("peft=head,bitfit peft.r=4", "No method in the sweep has peft.r."),
        ("peft=lora,other peft.alhpa=4", "Did you mean peft.alpha?"),
        ("peft.r=4,-1", "peft.r=-1 is not valid"),
        ("peft=head,lora peft.targets=nothing", "That is in the job peft=lora."),
        ("data.max_length=32,999", "beyond the 66 tokens"),
        ("task=rte,mrpc", "mrpc"),
        ("peft=head,nope", "Unknown method 'nope'"),
        ("peft=glob(zz*)", "gives no value"),
        ("peft=head,lora baseline=lroa", "Did you mean lora?"),
        ("tune=3 optimizer.lr=0.1,0.2", "centre of the search"),
        ("tune=3 seed=0,1000000", "kept for the trials"),
        ("time_limit=30", "Give it with units"),
        ("peft=head,lora baseline=head,lora", "baseline holds for the whole sweep"),
    ],
)
def test_one_bad_job_stops_the_sweep_before_any_trains(sweep, study, settings, expected):
    assert expected in sweep(*settings.split(), status=2).err
    assert not study.exists()


def test_requests_that_are_one_run_count_once(sweep):
    assert "3 jobs" in sweep("peft=lora,bitfit", "budget=3%,9%", "dry_run=true").out
    assert "2 jobs" in sweep("peft=bitfit,other", "peft.r=4", "dry_run=true").out


def test_jobs_that_fail_or_crash_are_recorded_listed_reported_and_retried(sweep, odd, study):
    settings = [*odd, "peft=odd", "peft.does=raise,die,stumble,nothing"]
    printed = sweep(*settings, status=1)
    ending = printed.err.partition("Error: 3 of 4 jobs failed.")[2]
    assert "peft.does=raise: RuntimeError: out of luck" in ending
    assert "peft.does=die: Its process was killed" in ending
    assert "Traceback" not in printed.err
    statuses = {r["spec"]["method"]["does"]: r["status"] for r in results(study)}
    assert statuses == {"raise": "failed", "die": "failed", "stumble": "failed", "nothing": "finished"}
    logs = "".join(path.read_text() for path in study.glob("*/run.log"))
    assert [logs.count(f'raise RuntimeError("{text}")') for text in ("too early", "out of luck")] == [1, 1]
    assert "out of luck" in printed.out
    assert "was killed" in (study / "report.html").read_text()
    assert "--config-dir YOUR_CODE" in pet.compare(study).verdicts[0].command
    assert "1 already finished, 3 to run" in sweep(*settings, "dry_run=true").out


@pytest.mark.thorough
def test_a_jobs_numbers_do_not_depend_on_the_jobs_before_it(sweep, odd, run, tmp_path):
    sweep(*odd, "peft=odd,lora", "peft.does=litter", "study=after")
    sweep("peft=lora", "study=alone")
    (after, littering), [alone] = (results(tmp_path / "runs" / name) for name in ("after", "alone"))
    assert after["metrics"] == alone["metrics"] == run().result["metrics"]
    peaks = [result["cost"]["peak_memory_mb"] for result in (littering, after, alone)]
    assert peaks[0] - peaks[1] > 10 * abs(peaks[1] - peaks[2])


@pytest.mark.thorough
def test_rows_are_named_as_they_were_asked_for_on_every_task(sweep, study):
    sweep("task=rte,stsb", "peft=lora", "budget=3%,9%", "train.epochs=0.1,0.3")
    [standings] = pet.compare(study).standings
    expected = {f"lora budget={budget} epochs={epochs}" for budget in ("3%", "9%") for epochs in (0.1, 0.3)}
    assert {row.label for row in standings.rows} == expected


def test_starting_from_earlier_weights_can_be_compared_with_not_doing_so(sweep, run):
    assert "2 jobs" in sweep(f"init_from=null,{run('task=stsb').path}", "dry_run=true").out


@pytest.mark.thorough
def test_force_repeats_each_job_once(sweep, study):
    sweep("seed=0")
    before = stamps(study)
    assert "Job 1 of 1" in sweep("seed=0", "force=true").err
    assert stamps(study).keys() == before.keys()
    assert stamps(study) != before


def test_a_preset_sweeps_and_the_command_overrides_it_key_by_key(command, job):
    demo = ["experiment=demo", *job, "dry_run=true"]
    assert "9 jobs" in command(*demo)
    assert "6 jobs" in command(*demo, "peft=sam,full")
    with pytest.raises(pet.UserError, match="this is a sweep"):
        pet.run(*demo)
    assert pet.run(*demo, "peft=head", "seed=1").result["seed"] == 1


def test_a_runs_own_config_can_be_swept(run, command, study):
    command("--config-path", run().path, "-m", "seed=0,1")
    assert seeds_of(pet.compare(study).contests[0].entries[0]) == [0, 1]


def test_hydras_other_launchers_work(sweep, study):
    printed = sweep("hydra/launcher=basic", "peft=head,bitfit")
    assert [result["status"] for result in results(study)] == ["finished"] * 2
    assert "Verdict" in printed.out


def test_each_seed_drops_other_rows_and_every_method_the_same(run, command):
    def kept(*settings):
        finished = run("data.drop=0.25", "train.eval_train=true", "train.max_steps=1", *settings)
        printed = json.loads(command("evaluate", finished.path, "--split", "train"))
        assert printed == pytest.approx(finished.result["metrics"]["train"])
        return [row["index"] for row in read_jsonl(finished.path / "predictions" / "train.jsonl")], finished

    (first, finished), (head, _), (second, _) = kept(), kept("peft=head"), kept("seed=1")
    assert (len(first), first == head, first == second) == (33, True, False)
    rows = {entry.label: seeds_of(entry) for entry in pet.compare(finished.path.parent).contests[0].entries}
    assert rows == {"lora": [0, 1], "head": [0]}


def test_a_warning_of_one_task_among_several_names_it(sweep, data_folder, tmp_path):
    data = shutil.copytree(data_folder, tmp_path / "data")
    shutil.copy(data / "stsb" / "train.jsonl", data / "stsb" / "test.jsonl")
    settings, warning = [f"data.dir={data}", "dry_run=true"], "44 of 44 test rows also occur in train"
    assert f"stsb: {warning}" in sweep(*settings, "task=rte,stsb").err
    assert f"\n{warning}" in sweep(*settings, "task=stsb").err
