"""What is made of a trained model: predictions, metrics, mistakes and submissions."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from pathlib import Path
from typing import Any

from pet.data.dataset import role_of
from pet.data.rows import Row
from pet.job.completion import splits_to_score, submissions_to_write
from pet.job.preparation import Preparation
from pet.job.tokenizing import tokenize_split
from pet.metrics import signatures
from pet.metrics.own import influence, is_own
from pet.runs import folder as run_folder
from pet.runs.mistakes import MOST_MISTAKES, write_mistakes
from pet.runs.result import Result
from pet.system.logs import log
from pet.tasks import Task
from pet.terminal.progress import working_on
from pet.training.evaluation import evaluate
from pet.training.strategies import Strategy


def score_splits(
    prepared: Preparation,
    strategy: Strategy,
    result: Result,
    folder: Path | None,
    pause: Callable[[], None] | None = None,
) -> Result:
    """Add the metrics that the result lacks. The main process writes the predictions to `folder`."""
    plan, metrics = prepared.plan, dict(result.metrics)
    # Validation comes first, because it sets any temperature and thresholds for the others.
    for split in sorted(splits_to_score(plan, result), key=lambda name: role_of(name) != "validation"):
        examples, role = prepared.examples[split], role_of(split)
        task = plan.tasks[examples.task_index]
        calibrates = role == "validation" and not result.finished  # An artifact keeps what it has.
        with working_on(f"Predicting {split}"):
            predictions, found = evaluate(strategy, task, examples, task.metrics, pause, calibrates)
        if folder and strategy.group.is_main:
            run_folder.write_predictions(folder, split, predictions)
            groups = run_folder.write_groups(folder, split, (row.group for row in examples.rows))
            if is_own(task.config.metric) and role in ("validation", "test"):
                with warnings.catch_warnings(action="ignore"):
                    run_folder.write_influence(
                        folder, split, influence(task.config.metric, predictions, groups).tolist()
                    )
            if role == "test":
                write_mistakes(folder, split, _worst_mistakes(task, examples.rows, predictions))
        metrics[split] = metrics.get(split, {}) | found
        if split == "test" and (quoted := signatures(found, predictions)):
            result = result.changed(signatures=result.signatures | quoted)
        if cut_off := sum("cut_off" in row for row in predictions):
            log.warning(
                f"Cut off at task.max_new_tokens: {cut_off:,} of {len(examples):,} {split} predictions."
            )
    in_order = {name: metrics[name] for name in plan.dataset.splits if name in metrics}
    return result.changed(metrics=plan.tasks.with_overall(in_order))


def write_submissions(prepared: Preparation, strategy: Strategy) -> None:
    plan = prepared.plan
    for file in strategy.group.broadcast(submissions_to_write(plan)):
        examples = tokenize_split(plan, prepared.recipe.loader, plan.dataset.unlabelled[file])
        task = plan.tasks[examples.task_index]
        with working_on(f"Predicting {file}"):
            predictions = evaluate(strategy, task, examples, None).predictions
        if strategy.group.is_main:
            submitted = ((row["index"], task.submitted(row["prediction"])) for row in predictions)
            run_folder.write_submission(plan.folder, file, submitted)
        log.info(f"Wrote submission/{file}: {len(examples):,} rows, {examples.tokens.truncated:,} truncated.")


def _worst_mistakes(
    task: Task, rows: Sequence[Row], predictions: Sequence[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    wrong = ((amount, -place) for place, line in enumerate(predictions) if (amount := task.wrongness(line)))
    for amount, place in nlargest(MOST_MISTAKES, wrong):
        line, texts = predictions[-place], task.quote(rows[-place])
        answers = {key: line[key] for key in ("index", "label", "prediction", "tokens") if key in line}
        yield answers | {"wrongness": amount} | {key: text for key, text in texts.items() if text}
