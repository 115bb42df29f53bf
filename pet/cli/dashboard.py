"""Save a wandb workspace for each task and model under a folder: curves by method, and score against size."""

from collections.abc import Sequence

from pet.api import compare
from pet.cli.arguments import Parser
from pet.config.stored import read_literal
from pet.errors import UserError
from pet.runs.tracking import online
from pet.study.renderers.dashboard import workspace
from pet.terminal.console import err, out


def dashboard(arguments: Sequence[str]) -> None:
    parser = Parser("dashboard", __doc__)
    parser.add_argument("folder", metavar="DIR", help="a study, such as multirun/default")
    parser.add_argument("--project", help="the runs' own wandb.project by default")
    parser.add_argument("--entity", help="the runs' own wandb.entity, or else your default")
    parsed = parser.parse_intermixed_args(arguments)
    comparison = compare(parsed.folder)
    if not comparison.contests:
        raise UserError(f"No run in {comparison.folder} has finished. Run the sweep again first.")
    with online() as api:
        for contest in comparison.contests:
            config = contest.recommended_run.folder / "config.yaml"
            project = parsed.project or read_literal(config, "wandb.project")
            entity = parsed.entity or read_literal(config, "wandb.entity") or api.default_entity
            if not (project and entity):
                raise UserError("The runs don't say where they were logged. Give --entity and --project.")
            saved = workspace(contest, comparison.name, str(entity), str(project)).save()
            out.print(f"{contest.title}: {saved.url}")
    offline = (path for run in comparison.labels for path in run.folder.glob("wandb/offline-run-*"))
    if any(not any(path.glob("*.synced")) for path in offline):
        err.print("Some runs were logged offline, and appear only after `wandb sync`.", style="yellow")
