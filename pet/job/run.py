"""One run from plan to result: the table of contents of the package.

Every process of the job runs this. The leader alone has the folder, the tracker and the terminal.
"""

from contextlib import ExitStack
from functools import partial

from accelerate import Accelerator

from pet.artifacts.manifest import open_artifact
from pet.errors import UserError
from pet.hardware.allocator import sparing_memory
from pet.hardware.devices import accelerate
from pet.hardware.load import LoadMeter
from pet.hardware.memory import reset_peak_memory
from pet.hardware.process_group import ProcessGroup
from pet.job.attempt import attempting, holding, keep_artifact
from pet.job.plan import Plan
from pet.job.preparation import Preparation
from pet.job.scoring import Scorer
from pet.job.summary import show_plan
from pet.models.model import Model
from pet.pipeline.planning import cuts_for
from pet.pipeline.strategy import Pipeline
from pet.runs import folder as run_folder
from pet.runs.environment import environment
from pet.runs.result import Result, finished_result, write_result
from pet.system import signals
from pet.system.files import fingerprint
from pet.system.logs import RunLog, log, quiet
from pet.terminal.progress import training_progress
from pet.training.loop import Trainer
from pet.training.micro_batches import MicroBatches
from pet.training.strategies import DataParallel, Stepper


@quiet("transformers")
@quiet("accelerate")
@quiet("bitsandbytes")
def run_job(plan: Plan, run_log: RunLog, group: ProcessGroup, stale: str | None, in_sweep: bool) -> Result:
    """`stale` is the fingerprint of a result that is to be replaced.

    In a sweep, neither the plan nor the validations are shown, and a run that another has raises Busy.
    """
    if len({*group.all_gather(plan.identity)}) > 1:
        raise UserError("The processes differ in their config, model or rows. Give every machine the same.")
    with accelerate(plan.hardware, group.local_rank) as accelerator, ExitStack() as stack:
        reset_peak_memory(plan.hardware.device)
        prepared = Preparation(plan)
        planned = prepared.planned_result()
        if not in_sweep:
            show_plan(plan, planned, prepared.continues, prepared.first_row())
        for warning in prepared.warnings:
            (log.debug if in_sweep else log.warning)(warning)
        if plan.config.dry_run:
            if prepared.shortage:
                log.warning(prepared.shortage.message)
            return planned

        stack.enter_context(holding(plan.folder, group, waits=not in_sweep))
        found = finished_result(plan.folder) if group.is_main else None
        finished = group.broadcast(None if fingerprint([found]) == stale else found)
        if finished and not group.broadcast(plan.lacks_outputs(finished)):
            log.info("This run has already finished.")
            return finished
        if not finished and (shortage := group.broadcast(prepared.shortage)):
            if shortage.is_certain:
                raise UserError(shortage.message)
            log.warning(shortage.message)
        if plan.hardware.sharded or (plan.build.is_low_precision and not plan.hardware.gpu):
            stack.enter_context(sparing_memory())
        group = group.with_backend(plan.hardware.backend, accelerator.device, plan.hardware.staged)
        # The job's own config has named these classes already.
        trained = open_artifact(plan.folder, trusted=True) if finished else None
        if trained:
            plan.tasks.fitted = trained.manifest.fitted
        cuts = cuts_for(prepared, accelerator.device, group) if group.staged else []
        model = prepared.load_model(accelerator, trained, group, cuts)
        micro_batches = MicroBatches.of(plan.config.train, plan.hardware.gpu, group)
        scorer = Scorer(prepared, model, micro_batches)
        if group.is_main:
            stack.enter_context(run_log.writing_to(plan.folder / run_folder.LOG))
        if finished:
            log.info("This run has already finished. Making the new outputs from its artifact.")
            result = finished | {"budgets": plan.budgets(finished)}
            scorer.score(result, plan.folder if group.is_main else None)
        else:
            stepper = _stepper(plan, model, micro_batches, accelerator)
            result = _fresh_result(prepared, planned, stepper, scorer, brief=in_sweep)
            if result["status"] == "stopped":
                return group.broadcast(result)
        # After the run has finished, because this can take long and can be made up for later.
        scorer.write_submission()
        if group.is_main:
            write_result(plan.folder, result)
        return group.broadcast(result)


def _fresh_result(
    prepared: Preparation, planned: Result, stepper: Stepper, scorer: Scorer, brief: bool
) -> Result:
    """Train, score, and keep the artifact. A tuning trial only trains, as far as its cut."""
    plan, model, group = prepared.plan, stepper.model, stepper.group
    result: Result = planned | {"packed": model.packed}
    result["environment"] = environment(plan.hardware.name, plan.hardware.threads, group.size)
    if model.stages:
        result["environment"]["cuts"] = [prepared.blocks[cut] for cut in model.stages.cuts]

    with signals.deferred(), attempting(plan, group, result) as (folder, checkpoints, tracker):
        load = LoadMeter(group.local_size)
        history = [partial(run_folder.append_history, folder)] if folder else []
        # The smaller models that the progress might suggest can't write.
        with training_progress(0 if model.shapes[0].writing else model.backbone_size, brief) as progress:
            trainer = Trainer(
                model=model,
                tasks=plan.tasks,
                method=plan.method,
                schedule=plan.schedule,
                stepper=stepper,
                checkpoints=checkpoints,
                train=prepared.of_each_task("train"),
                validation=prepared.of_each_task("validation"),
                watchers=[*history, tracker.notify, progress.notify],
            )
            outcome = trainer.fit()
        result["environment"]["load"] = load.read()
        if plan.schedule.cut is not None:
            result |= {"status": "stopped", "steps": outcome.steps}
            result["cost"] = {"train_seconds": outcome.seconds}
            return result

        scorer.score(result, folder, trainer.pause)
        artifact = folder / "artifact" if folder else None
        artifact_bytes = keep_artifact(prepared, artifact, model, stepper.micro_batches)
        result |= prepared.sizes(model, plan.method) | {"fitted": plan.tasks.fitted, "status": "finished"}
        result |= {"steps": outcome.steps, "best_step": outcome.best_step, "resumes": outcome.resumes}
        result["cost"] = {
            "train_seconds": outcome.seconds,
            "tokens_per_second": outcome.tokens / outcome.seconds if outcome.tokens else 0.0,
            "peak_memory_mb": checkpoints.peak_memory_mb(),
            "artifact_bytes": artifact_bytes,
        }
        result["baselines"] = scorer.baselines() if group.is_main else {}
        tracker.summarise(result)
        if artifact and plan.config.wandb.artifacts:
            tracker.upload(artifact, plan.identity)
    return result


def _stepper(plan: Plan, model: Model, micro_batches: MicroBatches, accelerator: Accelerator) -> Stepper:
    parts, asked = (model, micro_batches, accelerator), plan.config.hardware
    if model.stages:
        return Pipeline(*parts, model.stages, asked.schedule, plan.pipeline_rows, bool(asked.max_memory_mb))
    return DataParallel(*parts)
