"""The main process's bookkeeping: it holds the run's folder, and opens and closes an attempt at the run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pet.errors import PetError, is_disk_full
from pet.hardware.process_group import ProcessGroup
from pet.job.boards import Board, board_of
from pet.job.plan import Plan
from pet.job.resolved import resolved_config
from pet.runs import attempts
from pet.runs import folder as run_folder
from pet.runs.locks import Busy, claimed
from pet.runs.result import Result, write_result
from pet.runs.tracking import Tracker, tracked
from pet.system import signals
from pet.system.logs import log
from pet.training.checkpoints import Checkpoints
from pet.training.strategies import Strategy


@dataclass
class Attempt:
    folder: Path | None  # Only the main process has one.
    checkpoints: Checkpoints
    tracker: Tracker
    board: Board
    result: Result  # This is written as it stands when the attempt ends or fails.


@contextmanager
def holding(folder: Path, group: ProcessGroup, waits: bool) -> Iterator[None]:
    """Lock the run's folder. If another process has it, wait for that one, or raise Busy."""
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
def attempting(plan: Plan, strategy: Strategy, planned: Result) -> Iterator[Attempt]:
    """Give the attempt, during which a signal to stop waits for the next checkpoint."""
    config, group = resolved_config(plan), strategy.group
    with signals.deferred(), attempts.attempt(plan.folder) if group.is_main else nullcontext() as folder:
        checkpoints = Checkpoints(folder, config.train, plan.hardware, strategy)
        attempt = Attempt(folder, checkpoints, Tracker(None), Board(), planned)
        if not folder:
            yield attempt
            return
        with _recording_failure(folder, attempt), group.catch_rank_failure():
            if attempts.read_attempt(plan.folder) and not checkpoints.source:
                log.info("An earlier attempt at this run left no checkpoint. Starting from the first step.")
            attempts.begin(folder, config, planned, checkpoints.source)
            with (
                tracked(config, planned, plan.folder.name, folder) as attempt.tracker,
                board_of(config, planned, plan.folder.name, folder) as attempt.board,
            ):
                attempt.tracker.catch_up(run_folder.read_history(folder))
                yield attempt
                if attempt.result.finished:
                    attempt.tracker.summarise(attempt.result)
                    attempt.board.summarise(attempt.result)
                    if config.wandb.artifacts:
                        attempt.tracker.upload(folder / "artifact", plan.identity)
            write_result(folder, attempt.result)


@contextmanager
def _recording_failure(folder: Path, attempt: Attempt) -> Iterator[None]:
    """Store an error as the result. An interrupt is no failure, and leaves the run unfinished."""
    try:
        yield
    except Exception as error:
        log.debug("The run failed.", exc_info=True)
        failure = error
        if is_disk_full(error):
            failure = PetError(
                f"Can't write to {folder}: the disk is full. Its checkpoints are kept. "
                "Make room there, and the same command goes on."
            )
        with suppress(OSError):
            write_result(folder, attempt.result.with_failure(failure))
        if failure is error:
            raise
        raise failure from error
