"""pet as a contender: a whole job as a user runs it, but on the workload's batches."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any
from unittest.mock import patch

from turns import Clock
from workload import Workload


def contend(
    work: Workload, clock: Clock, method: Sequence[str], after_burn_in: bool = False
) -> dict[str, Any]:
    """Returns the run's result. With `after_burn_in`, the peak of memory counts from the first real step."""
    import pet
    from pet.hardware.memory import reset_peak_memory
    from pet.runs.events import Event, Stepped
    from pet.terminal.progress import TrainingProgress

    show = TrainingProgress.notify

    def notify(progress: TrainingProgress, event: Event) -> None:
        show(progress, event)
        if isinstance(event, Stepped) and event.phase == "training":
            if after_burn_in and event.step == 1:
                reset_peak_memory("cuda" if work.gpu else "cpu")
            work.stepped(event.step, clock)

    # No contender validates or saves between its steps.
    steps = [f"train.max_steps={len(work.shuffled)}", f"train.eval_every={len(work.shuffled)}"]
    steps.append("train.checkpoint_seconds=null")
    with (
        patch("pet.data.samplers.shuffled_batches", lambda *_: cycle(work.shuffled)),
        patch.object(TrainingProgress, "notify", notify),
    ):
        outputs = [f"output_dir={clock.scratch}", "wandb.mode=disabled"]
        run = pet.run(*method, *steps, "data.max_eval_rows=1", *outputs, *work.overrides)
    model = pet.load(run, device="gpu" if work.gpu else "cpu")
    work.time_prediction(
        lambda rows: model.predict(row[0] if row[1] is None else row[:2] for row in rows), clock
    )
    return run.result
