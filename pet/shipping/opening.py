"""Opening a finished run: everything that can be checked before torch is imported."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pet.artifacts.manifest import Artifact, open_artifact
from pet.config.typed import import_from, source_fingerprints
from pet.errors import UserError
from pet.logs import log
from pet.models.checkpoint import Checkpoint, cached_checkpoint, find_checkpoint
from pet.runs.result import Result, finished_result
from pet.tasks import Tasks


@dataclass(frozen=True)
class OpenedRun:
    path: Path
    artifact: Artifact
    result: Result | None  # None for an artifact without its run.
    tasks: Tasks
    checkpoint: Checkpoint


def open_run(
    run: str | Path, model: str | Path | None = None, config_dir: str | Path | None = None
) -> OpenedRun:
    path = Path(run).expanduser()
    if config_dir is not None:
        if not (own := Path(config_dir).expanduser().absolute()).is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no such folder.")
        import_from(own)
    artifact = open_artifact(path, trusted=config_dir is not None)
    result = finished_result(path)
    tasks, method = artifact.tasks(), artifact.method()
    if source_fingerprints(method, *tasks) != artifact.manifest.sources:
        log.warning(
            f"The source of {', '.join(artifact.manifest.sources)} has changed since this run was trained."
        )
    return OpenedRun(path, artifact, result, tasks, _backbone(artifact, model))


def _backbone(artifact: Artifact, model: str | Path | None) -> Checkpoint:
    backbone = artifact.manifest.backbone
    cure = "Give the folder or the hub name of that backbone with --model (model= in Python)."
    if model is None and backbone.revision:
        # The cache may hold the same files under a later commit, and then the hub need not be asked.
        with suppress(UserError):
            if (cached := cached_checkpoint(backbone.name)) and not backbone.difference(cached):
                return cached
    try:
        checkpoint = (
            find_checkpoint(str(model)) if model else find_checkpoint(backbone.name, backbone.revision)
        )
    except UserError as error:
        reason = str(error).rpartition(". ")[0]
        raise UserError(f"{artifact.folder} needs its backbone, {backbone.name}. {reason}. {cure}") from error
    if difference := backbone.difference(checkpoint):
        raise UserError(f"{artifact.folder} {difference}. {cure}")
    return checkpoint
