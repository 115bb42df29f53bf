"""wandb: one run per job. It never prompts, never waits long, and a fault in it never costs a run."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

from pet.config.schema import Config, WandbConfig
from pet.config.typed import as_plain
from pet.errors import PetError, UserError, first_line
from pet.runs.events import Event, history_line
from pet.runs.result import Result
from pet.system.logs import log

CONNECT_SECONDS = 15.0
UPLOAD_SECONDS = 60.0
_SLOW_UPLOAD_BYTES_PER_SECOND = 1e6


class Tracker:
    def __init__(self, run: Any) -> None:
        self._run = run
        self._held: dict[str, Any] = {}  # These are the latest step's lines, which are not logged yet.
        self._first_step = self._safely(lambda run: run.step if run.resumed else 0) or 0

    def notify(self, event: Event) -> None:
        if line := history_line(event):
            self.catch_up([line])

    def catch_up(self, history: Iterable[Mapping[str, Any]]) -> None:
        """Log the lines that wandb lacks. A run that it has resumed may be ahead of the checkpoint."""
        for line in history:
            if line["step"] >= self._first_step:
                if line["step"] != self._held.get("step"):
                    self.flush()
                self._held |= line

    def flush(self) -> None:
        """Log the held step. wandb never reopens one, and a run can stop before a step's validation."""
        held, self._held = self._held, {}
        if held:
            step = held.pop("step")
            self._safely(lambda run: run.log(held, step=step, commit=True))

    def summarise(self, result: Result) -> None:
        summary = result.model_dump(include={"steps", "best_step", "packed"})
        sections: dict[str, Any] = {**result.metrics, "parameters": result.parameters, "cost": result.cost}
        for section, values in sections.items():
            summary |= {f"{section}/{name}": value for name, value in values.items()}
        summary |= {"forgetting": result.forgetting.rise} if result.forgetting else {}
        self.flush()  # Otherwise the last validation would overwrite the chosen one in the summary.
        self._safely(lambda run: run.summary.update(summary))

    def log(self, values: Callable[[], Mapping[str, Any]]) -> None:
        """Log what `values` returns. It is called only if there is a wandb run."""
        self._safely(lambda run: run.log(values()))

    def upload(self, artifact: Path, identity: str) -> None:
        self._safely(lambda run: run.log_artifact(artifact, name=f"run-{identity}", type="model"))

    def finish(self, failed: bool) -> None:
        def close(run: Any) -> None:
            name = Path(run.settings.sync_dir).name
            try:
                run.finish(exit_code=int(failed))
            except TimeoutError:
                log.warning(
                    "wandb's upload took too long, so the run there is incomplete. "
                    f"To send the rest, run `wandb sync wandb/{name}` in the run's folder."
                )

        self._safely(close)
        self._run = None

    def _safely(self, action: Callable[[Any], Any]) -> Any:
        """Apply the action to the wandb run, if there is one. After a fault, there is none."""
        try:
            return action(self._run) if self._run else None
        except Exception as error:
            log.warning(f"wandb failed ({first_line(error)}). The run goes on without it.")
            self._run = None


def tracked(config: Config, result: Result, name: str, folder: Path) -> AbstractContextManager[Tracker]:
    """Open a job's wandb run. `task` and `model` become names to group by, so their sections are renamed."""
    values = as_plain(config)
    values |= {"task_config": values["task"], "model_config": values["model"]}
    values |= result.model_dump(include={"task", "model", "method", "identity"})
    values |= {"fold": config.data.fold} if config.data.folds else {}
    values["trainable"] = result.parameters["trainable"]
    # All attempts are one run. An offline log can't be resumed, so a new one takes its place and its id.
    earlier = sorted([*folder.glob("wandb/run-*"), *folder.glob("wandb/offline-run-*")])
    same = {"id": earlier[0].name.rpartition("-")[2]} if earlier else {}
    for offline in folder.glob("wandb/offline-run-*"):
        shutil.rmtree(offline, ignore_errors=True)
    sizes = result.parameters
    uploaded = 4 * (sizes.get("shipped", sizes["trainable"]) + sizes["head"]) if config.wandb.artifacts else 0
    return _tracked(config, folder, uploaded, name=name, job_type="train", config=values, **same)


def tracked_summary(config: Config, folder: Path) -> AbstractContextManager[Tracker]:
    values = {"study": config.study, "baseline": config.baseline, "margin": config.margin}
    return _tracked(config, folder, 0, name=f"{config.study}-summary", job_type="summary", config=values)


def track_failure(config: Config, result: Result, folder: Path) -> None:
    """Log the failure of a job that could not, since an offline log cut short would sync as finished."""
    # The server itself marks an online run that has gone silent.
    if not any(folder.glob("wandb/run-*")):
        with tracked(config, result, folder.name, folder) as tracker:
            tracker.finish(failed=True)


@contextmanager
def online() -> Iterator[Any]:
    """Yield wandb's API, for a command that can't do without the server."""
    wandb = _import_wandb()
    try:
        wandb.setup(wandb.Settings(silent=True))
        if not wandb.login(prompt=False, verify=False):
            raise UserError("wandb has no login. Run `wandb login` first.")
        yield wandb.Api(timeout=int(CONNECT_SECONDS))
    except PetError:
        raise
    except Exception as error:  # wandb's errors, its service's and pydantic's share no base class.
        message = f"wandb failed ({first_line(error)}). Check the network, entity and project."
        raise PetError(message) from error


def _import_wandb() -> Any:
    # wandb would send its own crash reports even from an offline run.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


@contextmanager
def _tracked(job: Config, folder: Path, artifact_bytes: int, **names: Any) -> Iterator[Tracker]:
    seconds = UPLOAD_SECONDS + artifact_bytes / _SLOW_UPLOAD_BYTES_PER_SECOND
    tracker = Tracker(_start(job.wandb, folder, seconds, names | {"group": job.study}))
    try:
        yield tracker
    except BaseException as error:
        if isinstance(error, Exception):
            tracker.flush()
        tracker.finish(failed=True)
        raise
    tracker.finish(failed=False)


def _start(config: WandbConfig, folder: Path, upload_seconds: float, names: Mapping[str, Any]) -> Any:
    wanted = os.environ.get("WANDB_MODE", "auto") if config.mode == "auto" else config.mode
    if wanted == "disabled":
        return None
    wandb = _import_wandb()

    def start(mode: Literal["online", "offline"]) -> Any:
        settings = wandb.Settings(
            silent=True,
            console="off",
            init_timeout=CONNECT_SECONDS,
            finish_timeout=upload_seconds,
            finish_timeout_raises=True,
        )
        return wandb.init(
            project=config.project,
            entity=config.entity,
            dir=folder,
            mode=mode,
            reinit="create_new",
            resume="allow" if mode == "online" and "id" in names else None,
            settings=settings,
            **names,
        )

    if wanted in ("auto", "online"):
        try:
            wandb.setup(wandb.Settings(silent=True))
            if wandb.login(prompt=False, verify=False):
                run = start("online")
                log.info(f"wandb: {run.url}")
                return run
            if wanted == "online":
                log.warning("wandb has no login, so it logs offline. Run `wandb login`, then `wandb sync`.")
        except Exception as error:
            log.warning(f"wandb can't go online ({first_line(error)}), so it logs offline.")
            names = {key: value for key, value in names.items() if key != "id"}  # wandb keeps that id in use.
    try:
        return start("offline")
    except Exception as error:
        log.warning(f"wandb failed ({first_line(error)}). The run goes on without it.")
        return None
