"""A job's training, whose events go to the history file, the tracker and the terminal."""

from contextlib import closing
from itertools import chain

from accelerate import Accelerator

from pet.hardware.load import LoadMeter
from pet.job.attempt import Attempt
from pet.job.preparation import Preparation
from pet.job.result import after_training
from pet.runs.folder import append_history
from pet.terminal.progress import training_progress
from pet.training.loop import Trainer
from pet.training.strategies import Strategy


def train_model(
    prepared: Preparation, strategy: Strategy, accelerator: Accelerator, attempt: Attempt, brief: bool
) -> Trainer:
    """Train to the end, or a tuning trial to its cut, and bring the attempt's result up to date."""
    plan, model, load = prepared.plan, strategy.model, LoadMeter(strategy.group.local_size)
    rows = prepared.of_each_task("train"), prepared.of_each_task("validation")
    trainer = Trainer(
        plan.tasks, plan.method, plan.schedule, strategy, accelerator, attempt.checkpoints, *rows
    )
    # The smaller models that the progress might suggest can't generate.
    size = model.backbone_size if model.head_parameters() else 0
    with training_progress(size, brief) as progress, closing(trainer.run(until=plan.schedule.cut)) as events:
        for event in chain(events, trainer.validate()):
            if attempt.folder:
                append_history(attempt.folder, event)
            attempt.tracker.notify(event)
            attempt.board.notify(event)
            progress.notify(event)
    attempt.result = after_training(attempt.result, plan, trainer, load.read())
    return trainer
