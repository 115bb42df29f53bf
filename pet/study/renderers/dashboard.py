"""A wandb workspace for one table. One for the whole study would average curves across tasks."""

from typing import Any

from pet.errors import UserError
from pet.study.results_table import ResultsTable


def workspace(contest: ResultsTable, study: str, entity: str, project: str) -> Any:
    """Of the runs that the report shows, so that a losing trial does not drag its method's curve down."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError as error:
        raise UserError(
            "pet dashboard needs wandb-workspaces. Run `pip install wandb-workspaces`."
        ) from error

    metric = contest.result.metric
    curves = [
        panels.LinePlot(
            title=key, y=[key], groupby="method", groupby_aggfunc="mean", groupby_rangefunc="minmax"
        )
        for key in dict.fromkeys([f"validation/{contest.result.watched}", "validation/loss", "loss"])
    ]
    score = panels.SummaryMetric(f"test/{metric}")
    costs = [
        panels.ScatterPlot(
            title="Score against size", x=panels.SummaryMetric("parameters/trainable"), y=score, log_x=True
        ),
        panels.ScatterPlot(title="Score against time", x=panels.SummaryMetric("cost/train_seconds"), y=score),
    ]
    runs = [run.result for entry in contest.entries for run in entry.runs.values()]
    filters = [spaces.Config("identity").isin([result.identity for result in runs])]
    return spaces.Workspace(
        entity=entity,
        project=project,
        # wandb refuses some characters here, emoji among them.
        name="".join(c if c.isascii() or c.isalnum() else "_" for c in f"{study}: {contest.title}"),
        sections=[
            spaces.Section("Curves", curves, is_open=True),
            spaces.Section("Cost", costs, is_open=True),
        ],
        runset_settings=spaces.RunsetSettings(filters=filters, groupby=[spaces.Config("method")]),
    )
