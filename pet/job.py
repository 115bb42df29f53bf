"""One run from plan to result: the table of contents of the package."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from accelerate import Accelerator

from pet.artifacts.manifest import open_artifact
from pet.data.batches import Examples
from pet.hardware.devices import accelerate
from pet.hardware.load import LoadMeter
from pet.hardware.memory import peak_memory_mb, reset_peak_memory
from pet.logs import RunLog, log, quiet
from pet.models.model import Model
from pet.plan import Plan
from pet.preparation import Preparation
from pet.runs import folder as run_folder
from pet.runs.environment import environment
from pet.runs.result import Result, finished_result, recording_failure, write_result
from pet.runs.tracking import Tracker, tracked
from pet.terminal.progress import training_progress, working_on
from pet.terminal.summary import show_plan
from pet.training.evaluation import Evaluation, evaluate
from pet.training.loop import Outcome, Trainer
from pet.training.micro_batches import MicroBatches


@quiet("transformers")
@quiet("accelerate")
def run_job(plan: Plan, run_log: RunLog, brief: bool = False) -> Result:
    """With `brief`, neither the plan nor the validations are shown."""
    reset_peak_memory(plan.hardware.gpu)
    prepared = Preparation(plan)
    planned = prepared.planned_result()
    if not brief:
        show_plan(plan, planned, prepared.continues)
    if plan.config.dry_run:
        return planned

    with accelerate(plan.hardware) as accelerator:
        finished = None if plan.config.force else finished_result(plan.folder)
        # The job's own config has named these classes already.
        trained = open_artifact(plan.folder, trusted=True) if finished else None
        micro_batches = MicroBatches.of(plan.config.train, plan.hardware.gpu)
        job = _Job(prepared, accelerator, prepared.load_model(accelerator, trained), micro_batches, brief)
        with run_folder.claimed(plan.folder), run_log.writing_to(plan.folder / "run.log"):
            latest = None if plan.config.force else finished_result(plan.folder)
            if latest and not finished:
                log.info("Another process has just finished this run.")
                return latest
            result = job.reopen(latest or finished) if finished else job.run(planned)
            # After the run has finished, because this can take long and can be made up for later.
            job.write_submission()
            write_result(plan.folder, result)
    return result


@dataclass(frozen=True)
class _Job:
    prepared: Preparation
    accelerator: Accelerator
    model: Model
    micro_batches: MicroBatches
    brief: bool

    @property
    def plan(self) -> Plan:
        return self.prepared.plan

    def run(self, planned: Result) -> Result:
        plan, config, hardware = self.plan, self.plan.resolved_config(), self.plan.hardware
        result: Result = planned | {"packed": self.model.packed}
        result["environment"] = environment(hardware.name, hardware.threads)
        with run_folder.attempt(plan.folder) as folder, recording_failure(folder, result):
            run_folder.begin(folder, config)
            with tracked(config, result, plan.folder.name, folder) as tracker:
                load = LoadMeter()
                outcome = self._train(folder, tracker)
                result["environment"]["load"] = load.read()
                artifact_bytes = self.prepared.save_artifact(
                    folder / "artifact", self.model, self.micro_batches.rows
                )
                result |= self.prepared.sizes(self.model, plan.method)
                self._score(result, folder)
                result |= {"status": "finished", "steps": outcome.steps, "best_step": outcome.best_step}
                result["cost"] = {
                    "train_seconds": outcome.seconds,
                    "tokens_per_second": outcome.tokens / outcome.seconds if outcome.tokens else 0.0,
                    "peak_memory_mb": peak_memory_mb(hardware.gpu),
                    "artifact_bytes": artifact_bytes,
                }
                tracker.summarise(result)
                if config.wandb.artifacts:
                    tracker.upload(folder / "artifact", plan.identity)
            write_result(folder, result)
        return result

    def reopen(self, result: Result) -> Result:
        log.info("This run has already finished. Making the new outputs from its artifact.")
        self._score(result, self.plan.folder)
        return result | {"budgets": self.plan.budgets(result)}

    def write_submission(self) -> None:
        for file in self.plan.submissions_to_write():
            examples = self.prepared.encode(self.plan.dataset.unlabelled[file])
            predictions = self._evaluate(file, examples).predictions
            submitted = (self.plan.task.submitted(row["prediction"]) for row in predictions)
            run_folder.write_submission(self.plan.folder, file, submitted)
            truncated = examples.tokens.truncated.sum()
            log.info(f"Wrote submission/{file}: {len(examples):,} rows, {truncated:,} truncated.")

    def _train(self, folder: Path, tracker: Tracker) -> Outcome:
        plan, examples = self.plan, self.prepared.examples
        with training_progress(self.model.backbone_size, self.brief) as progress:
            return Trainer(
                model=self.model,
                task=plan.task,
                method=plan.method,
                recipe=plan.recipe,
                micro_batches=self.micro_batches,
                accelerator=self.accelerator,
                train=examples["train"],
                validation=examples["validation"],
                watchers=[partial(run_folder.append_history, folder), tracker.notify, progress.notify],
            ).fit()

    def _score(self, result: Result, folder: Path) -> None:
        """Add the metrics that `result` lacks, and write the predictions behind them."""
        for split in self.plan.splits_to_score(result):
            evaluation = self._evaluate(split, self.prepared.examples[split])
            run_folder.write_predictions(folder, split, evaluation.predictions)
            result["metrics"][split] = result["metrics"].get(split, {}) | evaluation.metrics

    def _evaluate(self, name: str, examples: Examples) -> Evaluation:
        with working_on(f"Predicting {name}"):
            return self.micro_batches.attempt(partial(evaluate, self.model, self.plan.task, examples))
