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

    from pet.study.forms import page
    from pet.study.forms.plots import plots, styles_of, with_legend

    rows = [
        {
            "table": contest.title,
            "method": entry.label,
            "recommended": entry is contest.recommended,
            "metric": contest.result.metric,
            "seeds": len(entry.runs),
            "validation": entry.validation.mean,
            "test": entry.test.mean,
            "sd": entry.test.sd,
            **dict(zip(("low", "high"), entry.test.interval or (None, None), strict=True)),
            "trainable": entry.trainable,
            "lr": entry.lr,
            "seconds": entry.seconds,
            "memory_mb": entry.memory_mb,
            "artifact_bytes": entry.artifact_bytes,
        }
        for contest in comparison.contests
        for entry in contest.entries
    ]
    verdicts: Any = [[v.title, v.method, " ".join([v.headline, *v.reasons])] for v in comparison.verdicts]
    contents: dict[str, Any] = {
        "study/comparison": wandb.Table(
            [*rows[0]] if rows else ["method"], [[*row.values()] for row in rows]
        ),
        "study/verdicts": wandb.Table(["table", "method", "verdict"], verdicts),
        # The user's texts stay on the user's machine.
        "study/page": wandb.Html(page.render(comparison, texts=False), inject=False),
    }
    styles = styles_of(comparison)
    for contest in comparison.contests:
        for plot in plots(contest, styles):
            picture = BytesIO()
            with_legend(plot).savefig(picture, format="png", dpi=150, bbox_inches="tight")
            image = wandb.Image(Image.open(picture), caption=f"{contest.title}: {plot.title}")
            contents.setdefault(f"study/{plot.name}", []).append(image)
    return contents
