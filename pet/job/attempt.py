"""The leader's part of a job: it holds the folder, opens and closes an attempt, and keeps the artifact."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from pet.artifacts.manifest import INIT, Backbone, Manifest, Predicting
from pet.artifacts.store import save_artifact
from pet.config.typed import as_plain
from pet.data.copies import keys_of
from pet.hardware.process_group import ProcessGroup
from pet.hardware.sharding import gathered
from pet.job.plan import Plan
from pet.job.preparation import Preparation
from pet.models.model import Model
from pet.runs import attempts
from pet.runs import folder as run_folder
from pet.runs.locks import Busy, claimed
from pet.runs.result import Result, recording_failure, write_result
from pet.runs.tracking import Tracker, tracked
from pet.system.logs import log
from pet.training.checkpoints import Checkpoints
from pet.training.micro_batches import MicroBatches


@contextmanager
def holding(folder: Path, group: ProcessGroup, waits: bool) -> Iterator[None]:
    """If another process has the run, this waits for it, or raises Busy."""
    with ExitStack() as stack:

        def claim() -> Busy | None:
            try:
                stack.enter_context(claimed(folder))
            except Busy as busy:
                return busy
            attempts.tidy(folder)
            return None

        told = False
        while busy := group.broadcast(claim() if group.is_main else None):
            if not waits:
                raise busy
            if not told:
                log.info(f"{busy} Waiting for it.")
            told = True
            time.sleep(0.5)
        yield


@contextmanager
def attempting(
    plan: Plan, group: ProcessGroup, result: Result
) -> Iterator[tuple[Path | None, Checkpoints, Tracker]]:
    """Writes `result` as it stands at the end, or the failure."""
    config = plan.resolved_config()
    if not group.is_main:
        yield None, Checkpoints(None, config.train, plan.hardware, group), Tracker(None)
        return
    with (
        attempts.attempt(plan.folder) as folder,
        recording_failure(folder, result),
        group.catch_rank_failure(),
    ):
        checkpoints = Checkpoints(folder, config.train, plan.hardware, group)
        if attempts.read_attempt(plan.folder) and not checkpoints.source:
            log.info("An earlier attempt at this run left no checkpoint. Starting from the first step.")
        attempts.begin(folder, config, result, checkpoints.source)
        with tracked(config, result, plan.folder.name, folder) as tracker:
            tracker.catch_up(run_folder.read_history(folder))
            yield folder, checkpoints, tracker
        write_result(folder, result)


def keep_artifact(prepared: Preparation, folder: Path | None, model: Model, limits: MicroBatches) -> int:
    """Returns its size in bytes. The processes without a folder only hand over their parts."""
    plan, hardware, group = prepared.plan, prepared.plan.hardware, limits.group
    with torch.no_grad():
        parts = plan.method.delta(model), model.head_parameters(), model.added_parameters()
        delta, head, added = (gathered(part, group) for part in parts)
    if folder is None:
        return 0
    if plan.start:
        plan.start.earlier.copy_to(folder / INIT, merged=not prepared.continues)
    manifest = Manifest(
        backbone=Backbone.of(plan.pretrained),
        build=plan.build,
        method={"_target_": plan.config.peft["_target_"], **as_plain(plan.method)},
        task=plan.config.task,
        fitted=plan.tasks.fitted,
        max_length=plan.config.data.length,
        seed=plan.config.seed,
        predicting=Predicting(hardware.gpu, hardware.precision, model.packed, limits.rows, limits.tokens),
        sources=plan.spec["sources"],
    )
    own = keys_of(row for name in plan.tasks.splits("train") for row in plan.dataset.splits[name].rows)
    seen = {"own": own, "earlier": plan.start.earlier.seen() if plan.start else own[:0]}
    return save_artifact(folder, delta, head, added, plan.bpe, seen, manifest)
