"""Trying a user's own metrics before the first step."""

import numpy as np
import torch

from pet.job.plan import Plan
from pet.metrics import Scale, find_scale, score
from pet.metrics.own import is_own

_MOST_ROWS = 1000


def own_scales(plan: Plan) -> dict[str, Scale]:
    """Call each on made-up predictions, and give each task the scale of its main metric if that is one."""
    for task, split in zip(plan.tasks, plan.tasks.splits("validation"), strict=True):
        if not (names := [*filter(is_own, task.metrics)]):
            continue
        own = plan.dataset.splits[split].rows
        sample = own[:: 1 + len(own) // _MOST_ROWS]
        if (blind := task.blind_logits(own.labels)) is None:
            rows = [*map(task.perfect_prediction, sample)]
        else:
            rows = [task.prediction(torch.tensor(np.asarray(blind)), row.label) for row in sample]
            rows = [{**row, "prediction": row["label"]} for row in rows]
        if is_own(task.config.metric):
            task.scales[task.config.metric] = find_scale(task.config.metric, rows)
        score(names, rows)
    return {name: scale for task in plan.tasks for name, scale in task.scales.items()}
