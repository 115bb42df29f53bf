"""The study's own run in wandb, with the tables, the figures and the page."""

from io import BytesIO
from typing import Any

from pet.config.schema import Config
from pet.runs.tracking import tracked_summary
from pet.study.comparison import Comparison


def track_summary(comparison: Comparison, config: Config) -> None:
    with tracked_summary(config, comparison.folder) as tracker:
        tracker.log(lambda: _contents(comparison))


def _contents(comparison: Comparison) -> dict[str, Any]:
    import wandb
    from PIL import Image

    from pet.study.renderers import figures, page
    from pet.study.renderers.plots import plots_of

    plots = plots_of(comparison)
    rows = [
        {
            "table": table.title,
            "method": entry.label,
            "recommended": entry is table.recommended,
            "metric": table.result.metric,
            "seeds": len(entry.runs),
            "validation": entry.validation.mean,
            "test": entry.test.mean,
            "sd": entry.test.sd,
            **dict(zip(("low", "high"), entry.interval or (None, None), strict=True)),
            "trainable": entry.trainable,
            "lr": entry.lr,
            "seconds": entry.seconds,
            "memory_mb": entry.memory_mb,
            "artifact_bytes": entry.artifact_bytes,
        }
        for table in comparison.contests
        for entry in table.entries
    ]
    verdicts = [*comparison.overall, *comparison.verdicts]
    sentences: Any = [[v.title, v.method, " ".join([v.headline, *v.reasons])] for v in verdicts]
    header: Any = [*rows[0]] if rows else ["method"]
    contents: dict[str, Any] = {
        "study/comparison": wandb.Table(header, [[*row.values()] for row in rows]),
        "study/verdicts": wandb.Table(["table", "method", "verdict"], sentences),
        # The user's texts stay on the user's machine.
        "study/page": wandb.Html(page.render(comparison, plots, texts=False), inject=False),
    }
    for title, own in plots.items():
        for plot in own:
            picture = Image.open(BytesIO(figures.saved(plot, "png")))
            image = wandb.Image(picture, caption=f"{title}: {plot.title}")
            contents.setdefault(f"study/{plot.name}", []).append(image)
    return contents
