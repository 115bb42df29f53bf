"""What is made of a trained model: predictions, metrics, mistakes and submissions, with the baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pet.data.batches import Examples
from pet.data.dataset import role_of
from pet.errors import first_line
from pet.hardware.process_group import ProcessGroup
from pet.job.baselines import Baselines, baselines_of
from pet.job.plan import Plan
from pet.job.preparation import Preparation
from pet.metrics import signatures
from pet.models.model import Model
from pet.runs import folder as run_folder
from pet.runs.mistakes import write_mistakes
from pet.runs.result import Result
from pet.system.logs import log
from pet.terminal.progress import working_on
from pet.training.evaluation import Evaluation, evaluate, worst_mistakes
from pet.training.micro_batches import MicroBatches


@dataclass(frozen=True)
class Scorer:
    prepared: Preparation
    model: Model
    micro_batches: MicroBatches

    @property
    def plan(self) -> Plan:
        return self.prepared.plan

    @property
    def group(self) -> ProcessGroup:
        return self.micro_batches.group

    def score(self, result: Result, folder: Path | None, pause: Callable[[], None] | None = None) -> None:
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
                run_folder.write_groups(folder, split, (row.group for row in examples.rows))
            if folder and role_of(split) == "test":
                write_mistakes(
                    folder, split, worst_mistakes(tasks[examples.part], examples.rows, evaluation.predictions)
                )
            metrics[split] = metrics.get(split, {}) | evaluation.metrics
            if split == "test" and (quoted := signatures(evaluation.metrics, evaluation.predictions)):
                result["signatures"] = result.get("signatures", {}) | quoted
            if cut_off := sum("cut_off" in row for row in evaluation.predictions):
                log.warning(
                    f"Cut off at task.max_new_tokens: {cut_off:,} of {len(examples):,} {split} predictions."
                )
        in_order = {name: metrics[name] for name in self.plan.dataset.splits if name in metrics}
        result["metrics"] = tasks.with_overall(in_order)

    def write_submission(self) -> None:
        for file in self.group.broadcast(self.plan.submissions_to_write()):
            examples = self.prepared.encode(self.plan.dataset.unlabelled[file])
            predictions = self._evaluate(file, examples).predictions
            if self.group.is_main:
                task = self.plan.tasks[examples.part]
                submitted = ((row["index"], task.submitted(row["prediction"])) for row in predictions)
                run_folder.write_submission(self.plan.folder, file, submitted)
            truncated = examples.tokens.truncated.sum()
            log.info(f"Wrote submission/{file}: {len(examples):,} rows, {truncated:,} truncated.")

    def baselines(self) -> Baselines:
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
