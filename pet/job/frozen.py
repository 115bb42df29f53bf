"""Work on the pretrained model as it is, which the runs of a study share through the cache."""

import gc
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pet.artifacts.building import ModelRecipe, build_model
from pet.data.cache import key_of_call, read_cached, write_cached
from pet.hardware.allocator import give_back_memory
from pet.hardware.process_group import ProcessGroup
from pet.job.preparation import Preparation
from pet.methods import Method
from pet.models.model import Model
from pet.system import signals
from pet.system.logs import log
from pet.terminal.progress import working_on
from pet.training.strategies import Strategy

T = TypeVar("T")


@dataclass
class _NoMethod(Method):
    def parameters(self, model: Model) -> dict[str, Any]:
        return {}


def once_for_all_runs(
    prepared: Preparation,
    strategy: Strategy,
    doing: str,
    work: Callable[..., T],
    *arguments: Any,
    with_method: bool = False,
) -> T:
    """Return `work(strategy, *arguments)`, where a copy of the strategy holds the frozen model.

    If that is `with_method`, as it stands before training, only runs of the same method and seed share this.
    """
    plan, group, job = prepared.plan, strategy.group, prepared.recipe
    method, seed = (copy(job.method), job.seed) if with_method else (_NoMethod("frozen", 1.0), 0)
    # Only generation takes long enough to be worth the padding-free path's check.
    packs = plan.tasks.heads[0].generates and not job.loader.meta_model().passes.why_not_packed()
    recipe = ModelRecipe(job.loader, method, seed, packing="auto" if packs and job.packing else False)
    cache_dir, key = plan.config.data.cache_dir, key_of_call(work, recipe, plan.hardware.device, *arguments)
    if (found := group.broadcast(read_cached(cache_dir, key) if group.is_main else None)) is None:
        log.debug(f"{doing}.")
        with working_on(doing):
            own = replace(strategy, micro_batches=copy(strategy.micro_batches))
            build_model(recipe, own)
            found = work(own, *arguments)
            del own, recipe, method
        gc.collect()  # A model refers to itself by way of its hooks.
        give_back_memory()
        if group.is_main:
            write_cached(cache_dir, key, found)
    return found


def stop_if_asked(group: ProcessGroup) -> Callable[[], None]:
    """Return a pause for work that has nothing to save."""

    def pause() -> None:
        if stop := group.all_max(signals.requested())[0]:
            raise signals.Interrupted(stop)

    return pause
