"""A wandb workspace for one table. One for the whole study would average curves across tasks."""

from typing import Any

from pet.errors import UserError
from pet.study.results_table import ResultsTable


def workspace(table: ResultsTable, study: str, entity: str, project: str) -> Any:
    """Show only the report's runs, so that a losing trial does not drag its method's curve down."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError as error:
        hint = "Run `pip install wandb-workspaces`."
        raise UserError(f"pet dashboard needs wandb-workspaces. {hint}") from error

    keys = dict.fromkeys([f"validation/{table.result.watched}", "validation/loss", "loss"])
    by_method = {"groupby": "method", "groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
    curves = [panels.LinePlot(title=key, y=[key], **by_method) for key in keys]
    size, time = panels.SummaryMetric("parameters/trainable"), panels.SummaryMetric("cost/train_seconds")
    score = panels.SummaryMetric(f"test/{table.result.metric}")
    costs = [
        panels.ScatterPlot(title="Score against size", x=size, y=score, log_x=True),
        panels.ScatterPlot(title="Score against time", x=time, y=score),
    ]
    sections = [spaces.Section("Curves", curves, is_open=True), spaces.Section("Cost", costs, is_open=True)]
    filters = [spaces.Config("identity").isin([run.result.identity for run in table.runs])]
    return spaces.Workspace(
        entity=entity,
        project=project,
        # wandb refuses some characters here, emoji among them.
        name="".join(c if c.isascii() or c.isalnum() else "_" for c in f"{study}: {table.title}"),
        sections=sections,
        runset_settings=spaces.RunsetSettings(filters=filters, groupby=[spaces.Config("method")]),
    )
