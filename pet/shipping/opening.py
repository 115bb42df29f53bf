"""Opening a finished run: everything that can be checked before torch is imported."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pet.artifacts.manifest import Artifact, open_artifact
from pet.config.sources import source_fingerprints
from pet.config.typed import as_plain, build, import_from
from pet.errors import UserError
from pet.models.pretrained import PretrainedSource, cached_pretrained, find_pretrained
from pet.runs.result import Result, finished_result
from pet.system.logs import log
from pet.tasks import Tasks, WritingTask


@dataclass(frozen=True)
class OpenedRun:
    path: Path
    artifact: Artifact
    result: Result | None  # An artifact without its run has none.
    tasks: Tasks
    pretrained: PretrainedSource

    def check_embeds(self, task_index: int) -> None:
        if getattr(self.tasks.heads[task_index], "choices", 0):
            raise UserError(
                f"A row of {self.path} is a text for each choice, and has no one vector. Use predict."
            )

    def autoencoder(self) -> WritingTask:
        """Return the task of a run that can generate a text from a vector."""
        task = self.tasks[0]
        if not (isinstance(task, WritingTask) and getattr(self.tasks.heads[0], "bottleneck", False)):
            raise UserError(
                f"{self.path} can't generate from a vector. That takes task.kind=autoencoder or "
                "task=atomic2020, with task.bottleneck=true."
            )
        return task

    def search_with(self, beams: int | None, max_new_tokens: int | None) -> None:
        """Generate with these settings from now on, in place of the run's own."""
        task = self.tasks[0]
        for key, value in {"beams": beams, "max_new_tokens": max_new_tokens}.items():
            if value is not None:
                if not isinstance(task, WritingTask):
                    raise UserError(
                        f"{key} is for a run that generates text, which {self.path} does not. Drop it."
                    )
                task.settings = build(type(task.settings), as_plain(task.settings) | {key: value})


def open_run(
    run: str | Path,
    model: str | Path | None = None,
    config_dir: str | Path | None = None,
    trust_remote_code: bool = False,
) -> OpenedRun:
    path = Path(run).expanduser()
    if config_dir is not None:
        if not (own := Path(config_dir).expanduser().absolute()).is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no such folder.")
        import_from(own)
    artifact = open_artifact(path, trusted=config_dir is not None)
    result = finished_result(path)
    tasks, method = artifact.tasks(), artifact.method()
    if source_fingerprints(method, *tasks, *tasks.heads) != artifact.manifest.sources:
        log.warning(
            f"The source of {', '.join(artifact.manifest.sources)} has changed since this run was trained."
        )
    # What a run's own files say of trust counts for nothing.
    pretrained = replace(_backbone(artifact, model), runs_code=trust_remote_code)
    return OpenedRun(path, artifact, result, tasks, pretrained)


def _backbone(artifact: Artifact, model: str | Path | None) -> PretrainedSource:
    backbone, weights = artifact.manifest.backbone, artifact.manifest.build.pretrained
    hint = "Give the folder or the hub name of that backbone with --model (model= in Python)."
    if model is None and backbone.revision:
        # The cache may hold the same files under a later commit, and then the hub need not be asked.
        with suppress(UserError):
            if (cached := cached_pretrained(backbone.name, weights)) and not backbone.difference(cached):
                return cached
    try:
        name, revision = (str(model), None) if model else (backbone.name, backbone.revision)
        pretrained = find_pretrained(name, revision, weights)
    except UserError as error:
        reason = str(error).rpartition(". ")[0]
        raise UserError(f"{artifact.folder} needs its backbone, {backbone.name}. {reason}. {hint}") from error
    if difference := backbone.difference(pretrained):
        raise UserError(f"{artifact.folder} {difference}. {hint}")
    return pretrained
