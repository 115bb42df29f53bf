"""TensorBoard and MLflow, through Accelerate's trackers. As with wandb, a fault in one never costs a run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from pet.config.schema import Config
from pet.config.stored import flattened
from pet.config.typed import as_plain
from pet.errors import first_line
from pet.runs.events import Event, history_line
from pet.runs.folder import TENSORBOARD, read_history
from pet.runs.ownership import remove, tensorboard_files
from pet.runs.result import Result
from pet.system.logs import log, quiet


class Board:
    def __init__(self, name: str | None = None) -> None:
        self._name = name
        self._tracker: Any = None
        self._stack = ExitStack()

    def start(self, config: Config, planned: Result, run: str, folder: Path) -> None:
        """Open the log, and fill it with the history that a resumed run has."""
        values = flattened(as_plain(config)) | planned.model_dump(
            include={"task", "model", "method", "identity"}
        )
        with self._guarded():
            self._tracker = (
                _tensorboard(folder, self._stack)
                if self._name == "tensorboard"
                else _mlflow(config, run, self._stack)
            )
            self._tracker.store_init_configuration(
                {
                    key: value if isinstance(value, int | float) else str(value)
                    for key, value in values.items()
                }
            )
        for line in read_history(folder):
            self._log(line)

    def notify(self, event: Event) -> None:
        if line := history_line(event):
            self._log(line)

    def summarise(self, result: Result) -> None:
        """Log the chosen weights' scores, under names that keep them apart from the curves."""
        sections: dict[str, Any] = {**result.metrics, "parameters": result.parameters, "cost": result.cost}
        final = {
            f"final/{part}/{name}": value for part, own in sections.items() for name, value in own.items()
        }
        self._log({"step": result.steps, **final})

    def finish(self, error: BaseException | None) -> None:
        with self._guarded():
            self._stack.__exit__(type(error) if error else None, error, None)

    def _log(self, line: Mapping[str, Any]) -> None:
        if self._tracker:
            with self._guarded():
                self._tracker.log(
                    {key: value for key, value in line.items() if key != "step"}, step=line["step"]
                )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with quiet("mlflow", "alembic"):
                yield
        except Exception as error:
            log.warning(f"{self._name} failed ({first_line(error)}). The run goes on without it.")
            self._tracker = None


@contextmanager
def board_of(config: Config, planned: Result, run: str, folder: Path) -> Iterator[Board]:
    board = Board(config.tracker)
    try:
        if config.tracker:
            board.start(config, planned, run, folder)
        yield board
    except BaseException as error:
        board.finish(error)
        raise
    board.finish(None)


def _tensorboard(folder: Path, stack: ExitStack) -> Any:
    from accelerate.tracking import TensorBoardTracker

    # An earlier attempt's log may go beyond the checkpoint from which this one starts.
    remove(folder, tensorboard_files(folder))
    tracker = TensorBoardTracker(TENSORBOARD, folder)
    tracker.start()
    stack.callback(tracker.finish)
    return tracker


def _mlflow(config: Config, run: str, stack: ExitStack) -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow
    from accelerate.tracking import MLflowTracker

    root = Path(config.output_dir).expanduser().absolute()
    # Accelerate puts the name between such quotes, in a query.
    tracker = MLflowTracker(config.study.replace("'", "_"), run_name=run)
    if not mlflow.is_tracking_uri_set():
        mlflow.set_tracking_uri(f"sqlite:///{root / 'mlflow.db'}")
        stack.callback(mlflow.set_tracking_uri, cast(Any, None))
    # Jobs side by side would race to create the database and the experiment.
    with FileLock(root / ".mlflow.lock"), quiet("mlflow", "alembic"):
        tracker.start()
    stack.push(lambda error, *_: mlflow.end_run("FAILED" if error else "FINISHED"))
    return tracker
