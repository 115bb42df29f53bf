"""The untuned model of a generative task: a baseline, and what forgetting is measured against.

It is the same for all methods and seeds, so a study scores it once.
"""

from typing import Any, NamedTuple

from pet.data.batches import Examples
from pet.data.dataset import role_of
from pet.job.frozen import once_for_all_runs, stop_if_asked
from pet.job.preparation import Preparation
from pet.runs.result import Baseline, Forgetting, Result
from pet.tasks import Task
from pet.terminal.progress import working_on
from pet.training.evaluation import evaluate
from pet.training.strategies import Strategy


class Untuned(NamedTuple):
    baselines: dict[str, Baseline]
    retained_loss: float | None = None


def score_untuned(prepared: Preparation, strategy: Strategy, finished: bool) -> Untuned:
    """Score what the run needs. One that has `finished` has its baseline, and a tuning trial needs none."""
    plan, found = prepared.plan, Untuned({})
    if not (plan.tasks.heads[0].generates and plan.model.options.pretrained) or plan.config.is_trial:
        return found
    if plan.schedule.steps and not finished:
        held = {name: rows for name, rows in prepared.examples.items() if role_of(name) != "train"}
        task = plan.tasks[0].before_training()
        metrics = once_for_all_runs(prepared, strategy, "Scoring the untuned model", _metrics, task, held)
        found.baselines["untuned"] = Baseline(name="the untuned model", rows=0, metrics=metrics)
    if plan.retained and prepared.retained:
        doing, rows = "Scoring the untuned model on task.retain", {"retained": prepared.retained}
        metrics = once_for_all_runs(prepared, strategy, doing, _metrics, plan.retained.task, rows)
        found = found._replace(retained_loss=metrics["retained"]["loss"])
    return found


def _metrics(strategy: Strategy, task: Task, splits: dict[str, Examples]) -> dict[str, Any]:
    pause = stop_if_asked(strategy.group)
    found = {
        name: evaluate(strategy, task, rows, task.metrics, pause).metrics for name, rows in splits.items()
    }
    return strategy.group.broadcast(found)


def with_forgetting(result: Result, prepared: Preparation, strategy: Strategy, untuned: Untuned) -> Result:
    """Measure the trained model on the rows of `task.retain`."""
    retained, rows, before = prepared.plan.retained, prepared.retained, untuned.retained_loss
    if not (retained and rows) or before is None:
        return result
    with working_on("Measuring what the model has forgotten"):
        rise = _metrics(strategy, retained.task, {"retained": rows})["retained"]["loss"] - before
    which = retained.split.fingerprint
    return result.changed(
        forgetting=Forgetting(rise=rise, untuned_loss=before, rows=len(rows), fingerprint=which)
    )
