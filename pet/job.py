"""One run from plan to result: the table of contents of the package.

Every process of the job runs this. The leader alone has the folder, the tracker and the terminal.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from accelerate import Accelerator

from pet import signals
from pet.artifacts.manifest import open_artifact
from pet.data.batches import Examples
from pet.data.dataset import role_of
from pet.errors import UserError, first_line
from pet.files import fingerprint
from pet.hardware.allocator import sparing_memory
from pet.hardware.devices import accelerate
from pet.hardware.load import LoadMeter
from pet.hardware.memory import reset_peak_memory
from pet.hardware.team import Team
from pet.logs import RunLog, log, quiet
from pet.metrics import signatures
from pet.models.model import Model
from pet.plan import Plan
from pet.preparation import Preparation
from pet.runs import attempts
from pet.runs import folder as run_folder
from pet.runs.environment import environment
from pet.runs.locks import Busy, claimed
from pet.runs.mistakes import write_mistakes
from pet.runs.result import Result, finished_result, recording_failure, write_result
from pet.runs.tracking import Tracker, tracked
from pet.staging import cuts_for
from pet.terminal.progress import training_progress, working_on
from pet.terminal.summary import show_plan
from pet.training.baselines import Baselines, baselines_of
from pet.training.checkpoints import Checkpoints
from pet.training.evaluation import Evaluation, evaluate, worst_mistakes
from pet.training.loop import Trainer
from pet.training.micro_batches import MicroBatches
from pet.training.pipeline import Pipeline
from pet.training.steppers import DataParallel, Stepper


@quiet("transformers")
@quiet("accelerate")
@quiet("bitsandbytes")
def run_job(plan: Plan, run_log: RunLog, team: Team, stale: str | None, in_sweep: bool) -> Result:
    """`stale` is the fingerprint of a result that is to be replaced.

    In a sweep, neither the plan nor the validations are shown, and a run that another has raises Busy.
    """
    if len({*team.everyones(plan.identity)}) > 1:
        raise UserError("The processes differ in their config, model or rows. Give every machine the same.")
    with accelerate(plan.hardware, team.local_rank) as accelerator, ExitStack() as stack:
        reset_peak_memory(plan.hardware.gpu)
        prepared = Preparation(plan)
        planned = prepared.planned_result()
        if not in_sweep:
            show_plan(plan, planned, prepared.continues, prepared.first_row())
        for warning in prepared.warnings:
            (log.debug if in_sweep else log.warning)(warning)
        if plan.config.dry_run:
            return planned

        stack.enter_context(_claimed(plan.folder, team, waits=not in_sweep))
        found = finished_result(plan.folder) if team.leads else None
        finished = team.leaders(None if fingerprint([found]) == stale else found)
        if finished and not team.leaders(plan.lacks_outputs(finished)):
            log.info("This run has already finished.")
            return finished
        if plan.hardware.sharded or plan.build.is_narrow:
            stack.enter_context(sparing_memory())
        team = team.over(plan.hardware.backend, plan.hardware.staged)
        # The job's own config has named these classes already.
        trained = open_artifact(plan.folder, trusted=True) if finished else None
        if trained:
            plan.tasks.fitted = trained.manifest.fitted
        cuts = cuts_for(prepared, accelerator.device, team) if team.staged else []
        model = prepared.load_model(accelerator, trained, team, cuts)
        micro_batches = MicroBatches.of(plan.config.train, plan.hardware.gpu, team)
        job = _Job(prepared, accelerator, team, model, micro_batches, in_sweep)
        if team.leads:
            stack.enter_context(run_log.writing_to(plan.folder / run_folder.LOG))
        result = job.reopen(finished) if finished else job.run(planned)
        # After the run has finished, because this can take long and can be made up for later.
        job.write_submission()
        if team.leads:
            write_result(plan.folder, result)
        return team.leaders(result)


@contextmanager
def _claimed(folder: Path, team: Team, waits: bool) -> Iterator[None]:
    with ExitStack() as stack:

        def claim() -> Busy | None:
            try:
                stack.enter_context(claimed(folder))
            except Busy as busy:
                return busy
            attempts.tidy(folder)
            return None

        told = False
        while busy := team.leaders(claim() if team.leads else None):
            if not waits:
                raise busy
            if not told:
                log.info(f"{busy} Waiting for it.")
            told = True
            time.sleep(0.5)
        yield


@dataclass(frozen=True)
class _Job:
    prepared: Preparation
    accelerator: Accelerator
    team: Team
    model: Model
    micro_batches: MicroBatches
    brief: bool

    @property
    def plan(self) -> Plan:
        return self.prepared.plan

    def run(self, planned: Result) -> Result:
        plan, hardware, team = self.plan, self.plan.hardware, self.team
        result: Result = planned | {"packed": self.model.packed}
        result["environment"] = environment(hardware.name, hardware.threads, team.size)
        if stages := self.model.stages:
            result["environment"]["cuts"] = [self.prepared.blocks[cut] for cut in stages.cuts]
        with signals.deferred(), self._attempt(result) as (folder, checkpoints, tracker):
            load = LoadMeter(team.local_size)
            trainer = self._train(folder, checkpoints, tracker)
            result["environment"]["load"] = load.read()
            self._score(result, folder, trainer.pause)
            artifact = folder / "artifact" if folder else None
            artifact_bytes = self.prepared.save_artifact(artifact, self.model, self.micro_batches, team)
            result |= self.prepared.sizes(self.model, plan.method)
            result["fitted"] = plan.tasks.fitted
            outcome = trainer.outcome
            result |= {"status": "finished", "steps": outcome.steps, "best_step": outcome.best_step}
            result["resumes"] = outcome.resumes
            result["cost"] = {
                "train_seconds": outcome.seconds,
                "tokens_per_second": outcome.tokens / outcome.seconds if outcome.tokens else 0.0,
                "peak_memory_mb": checkpoints.peak_memory_mb(),
                "artifact_bytes": artifact_bytes,
            }
            result["baselines"] = self._baselines() if team.leads else {}
            tracker.summarise(result)
            if artifact and plan.config.wandb.artifacts:
                tracker.upload(artifact, plan.identity)
        return result

    def reopen(self, result: Result) -> Result:
        log.info("This run has already finished. Making the new outputs from its artifact.")
        self._score(result, self.plan.folder if self.team.leads else None)
        return result | {"budgets": self.plan.budgets(result)}

    def write_submission(self) -> None:
        for file in self.team.leaders(self.plan.submissions_to_write()):
            examples = self.prepared.encode(self.plan.dataset.unlabelled[file])
            predictions = self._evaluate(file, examples).predictions
            if self.team.leads:
                task = self.plan.tasks[examples.part]
                submitted = ((row["index"], task.submitted(row["prediction"])) for row in predictions)
                run_folder.write_submission(self.plan.folder, file, submitted)
            truncated = examples.tokens.truncated.sum()
            log.info(f"Wrote submission/{file}: {len(examples):,} rows, {truncated:,} truncated.")

    @contextmanager
    def _attempt(self, result: Result) -> Iterator[tuple[Path | None, Checkpoints, Tracker]]:
        """Writes `result` as it stands at the end, or the failure."""
        plan, team, config = self.plan, self.team, self.plan.resolved_config()
        if not team.leads:
            yield None, Checkpoints(None, config.train, plan.hardware, team), Tracker(None)
            return
        with (
            attempts.attempt(plan.folder) as folder,
            recording_failure(folder, result),
            team.minding_losses(),
        ):
            checkpoints = Checkpoints(folder, config.train, plan.hardware, team)
            if attempts.read_attempt(plan.folder) and not checkpoints.source:
                log.info("An earlier attempt at this run left no checkpoint. Starting from the first step.")
            attempts.begin(folder, config, result, checkpoints.source)
            with tracked(config, result, plan.folder.name, folder) as tracker:
                tracker.catch_up(run_folder.read_history(folder))
                yield folder, checkpoints, tracker
            write_result(folder, result)

    def _train(self, folder: Path | None, checkpoints: Checkpoints, tracker: Tracker) -> Trainer:
        plan = self.plan
        history = [partial(run_folder.append_history, folder)] if folder else []
        # The smaller models that it might suggest can't write.
        size = 0 if self.model.shapes[0].writing else self.model.backbone_size
        with training_progress(size, self.brief) as progress:
            trainer = Trainer(
                model=self.model,
                tasks=plan.tasks,
                method=plan.method,
                recipe=plan.recipe,
                stepper=self._stepper(),
                checkpoints=checkpoints,
                train=self.prepared.of_each_task("train"),
                validation=self.prepared.of_each_task("validation"),
                watchers=[*history, tracker.notify, progress.notify],
            )
            trainer.fit()
        return trainer

    def _stepper(self) -> Stepper:
        parts, asked = (self.model, self.micro_batches, self.accelerator), self.plan.config.hardware
        if stages := self.model.stages:
            return Pipeline(
                *parts, stages, asked.schedule, self.plan.pipeline_rows, bool(asked.max_memory_mb)
            )
        return DataParallel(*parts)

    def _score(self, result: Result, folder: Path | None, pause: Callable[[], None] | None = None) -> None:
        """Add the metrics that `result` lacks, and write the predictions behind them."""
        tasks, metrics = self.plan.tasks, result["metrics"]
        # Validation comes first, because it sets any thresholds for the others.
        for split in sorted(
            self.plan.splits_to_score(result), key=lambda name: role_of(name) != "validation"
        ):
            examples = self.prepared.examples[split]
            evaluation = self._evaluate(split, examples, pause)
            if folder:
                run_folder.write_predictions(folder, split, evaluation.predictions)
            if folder and role_of(split) == "test":
                write_mistakes(
                    folder, split, worst_mistakes(tasks[examples.part], examples.rows, evaluation.predictions)
                )
            metrics[split] = metrics.get(split, {}) | evaluation.metrics
            if cut_off := sum("cut_off" in row for row in evaluation.predictions):
                log.warning(
                    f"Cut off at task.max_new_tokens: {cut_off:,} of {len(examples):,} {split} predictions."
                )
        if quoted := signatures(name for values in metrics.values() for name in values):
            result["signatures"] = quoted
        in_order = {name: metrics[name] for name in self.plan.dataset.splits if name in metrics}
        result["metrics"] = tasks.with_overall(in_order)

    def _baselines(self) -> Baselines:
        try:
            with working_on("Fitting the baselines"):
                return baselines_of(self.plan.tasks, self.plan.dataset, self.plan.config.data.cache_dir)
        except Exception as error:  # Whatever it is, it must not cost a run that has trained.
            log.warning(f"The report will have no baselines: fitting them failed ({first_line(error)}).")
            return {}

    def _evaluate(self, name: str, examples: Examples, pause: Callable[[], None] | None = None) -> Evaluation:
        task, calibrates = self.plan.tasks[examples.part], role_of(name) == "validation"
        with working_on(f"Predicting {name}"):
            return evaluate(self.model, task, examples, self.micro_batches, pause, calibrates)
