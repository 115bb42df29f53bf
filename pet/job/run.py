"""The story of one run, from its plan to its result.

Every process of the job runs this. The main one alone has the folder, the tracker and the terminal.
"""

from contextlib import ExitStack

from pet.hardware.accelerator import accelerate
from pet.hardware.memory import reset_peak_memory
from pet.hardware.process_group import ProcessGroup
from pet.job.attempt import attempting, holding
from pet.job.baselines import fit_baselines
from pet.job.completion import completion
from pet.job.plan import Plan
from pet.job.preparation import prepare
from pet.job.result import as_finished
from pet.job.saving import save_artifact
from pet.job.scoring import score_splits, write_submissions
from pet.job.setup import load_model, memory_policy
from pet.job.summary import show_summary
from pet.job.training import train_model
from pet.job.untuned import with_forgetting
from pet.runs import folder as run_folder
from pet.runs.result import Result, write_result
from pet.system.garbage import resume_collection
from pet.system.logs import RunLog, log, quiet


@quiet("transformers", "accelerate", "bitsandbytes")
def run_job(
    plan: Plan, run_log: RunLog, group: ProcessGroup, result_to_replace: str | None, in_sweep: bool
) -> Result:
    """In a sweep, show neither the plan nor the validations, and raise Busy for a run that another has."""
    with accelerate(plan.hardware, group.local_rank) as accelerator, ExitStack() as stack:
        resume_collection()
        reset_peak_memory(plan.hardware.device)
        prepared = prepare(plan)
        show_summary(prepared, in_sweep)
        if plan.config.dry_run:
            return prepared.planned

        stack.enter_context(holding(plan.folder, group, waits=not in_sweep))
        result, is_complete = completion(plan, result_to_replace, group)
        if result and is_complete:
            log.info("This run has already finished.")
            return result
        stack.enter_context(memory_policy(plan))
        strategy, probes, untuned = load_model(prepared, accelerator.device, group, result is not None)
        if group.is_main:
            stack.enter_context(run_log.writing_to(plan.folder / run_folder.LOG))

        if result:
            log.info("This run has already finished. Making the new outputs from its artifact.")
            result = score_splits(prepared, strategy, result, plan.folder)
            result = with_forgetting(result, prepared, strategy, untuned)
        else:
            with attempting(plan, strategy, prepared.planned) as attempt:
                trainer = train_model(prepared, strategy, accelerator, attempt, brief=in_sweep)
                if not attempt.result.is_trial:
                    result = score_splits(prepared, strategy, attempt.result, attempt.folder, trainer.pause)
                    result = with_forgetting(result, prepared, strategy, untuned)
                    artifact_bytes = save_artifact(prepared, strategy, attempt.folder)
                    result = as_finished(result, plan, trainer, artifact_bytes)
                    baselines = fit_baselines(plan, probes) if group.is_main else {}
                    attempt.result = result.changed(baselines=baselines | untuned.baselines)
            result = attempt.result

        if result.finished:  # Submissions can take long, and can be made up for later.
            write_submissions(prepared, strategy)
            if group.is_main:
                write_result(plan.folder, result)
        return group.broadcast(result)
