"""The one place that decides whether a job's run has finished, and what is left to do for it."""

from typing import NamedTuple

from pet.data.dataset import role_of
from pet.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from pet.job.plan import Plan
from pet.runs.attempts import is_untidy
from pet.runs.folder import submission_path
from pet.runs.result import Result, read_result
from pet.system.files import fingerprint


class Completion(NamedTuple):
    finished: Result | None  # This is the result of a run that needs no training, with this job's budget.
    is_complete: bool  # If so, there is nothing to do at all.


def result_fingerprint(result: Result | None) -> str:
    return fingerprint([result and result.as_dict()])


def completion(plan: Plan, result_to_replace: str | None, group: ProcessGroup = SINGLE_PROCESS) -> Completion:
    """Have the main process look at the run's folder.

    `force` repeats only the result with this fingerprint, or without one whichever is there. So it does not
    repeat a run that another process has repeated meanwhile.
    """
    return group.broadcast(_look(plan, result_to_replace) if group.is_main else Completion(None, False))


def _look(plan: Plan, result_to_replace: str | None) -> Completion:
    found = read_result(plan.folder)
    if not found or (plan.config.force and result_to_replace in (None, result_fingerprint(found))):
        return Completion(None, False)
    if not found.finished:
        # A tuning trial ends at its cut, or loses by diverging. Any other failure is tried again.
        return Completion(None, found.has_ended or (plan.config.is_trial and found.diverged))
    # The identity has only the method's size, to which several budgets may lead.
    if plan.fit and all(record.asked != plan.fit.asked for record in found.budgets):
        budgets = [*found.budgets, plan.fit.record(found.parameters["trainable"])]
        return Completion(found.changed(budgets=budgets), False)
    is_lacking = splits_to_score(plan, found) or submissions_to_write(plan) or is_untidy(plan.folder)
    measured = found.forgetting and found.forgetting.fingerprint
    lacks_forgetting = plan.retained and plan.retained.split.fingerprint != measured
    return Completion(found, not (is_lacking or lacks_forgetting))


def splits_to_score(plan: Plan, result: Result) -> list[str]:
    """List the splits for which the result lacks metrics that this job asks for."""
    return [
        name
        for name, split in plan.dataset.splits.items()
        if role_of(name) != "train" or plan.config.train.eval_train
        if not {"loss", *plan.tasks[split.task_index].metrics} <= set(result.metrics.get(name, []))
    ]


def submissions_to_write(plan: Plan) -> list[str]:
    return [file for file in plan.dataset.unlabelled if not submission_path(plan.folder, file).exists()]
