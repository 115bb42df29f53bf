"""The local launcher: Hydra runs each job as ever, but in a process of its own."""

from collections.abc import Sequence
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from pet.sweep.isolation import Crashed, isolated


def launch(
    context: HydraContext, task_function: Any, config: DictConfig, overrides: Sequence[str], number: int
) -> JobReturn:
    setup_globals()
    node = context.config_loader.load_sweep_config(config, list(overrides))
    with open_dict(node):
        node.hydra.job.id = node.hydra.job.num = number
    state = Singleton.get_state()

    def job() -> JobReturn:
        Singleton.set_state(state)
        return run_job(task_function, node, "hydra.sweep.dir", "hydra.sweep.subdir", context)

    try:
        return isolated(job)
    except Crashed as crash:
        return JobReturn(overrides, status=JobStatus.FAILED, _return_value=crash)
