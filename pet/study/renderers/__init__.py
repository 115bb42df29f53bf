"""Writing out a comparison. `tables` says what a report holds, and each renderer how its format looks."""

from pathlib import Path

from pet.errors import UserError
from pet.study.comparison import Comparison
from pet.study.renderers.files import place_files


def write_report(comparison: Comparison, texts: bool = True) -> Path:
    """Write the report into its folder, and return the page's path. Without `texts`, quote no row."""
    from pet.study.renderers import csv, figures, latex, markdown, page
    from pet.study.renderers.plots import plots_of

    plots = plots_of(comparison)
    files = {
        "results.csv": csv.render(comparison).encode(),
        "report.md": markdown.render(comparison, texts).encode(),
        "report.tex": latex.render(comparison).encode(),
        "report.html": page.render(comparison, plots, texts).encode(),
    }
    if comparison.contests:
        files["figures/table.tex"] = latex.render_for_a_paper(comparison).encode()
        files |= {f"figures/{name}": content for name, content in figures.files_of(plots).items()}
    try:
        return place_files(comparison.folder, files)["report.html"]
    except OSError as error:
        hint = "Link or copy the runs into a folder that is writable and has room."
        raise UserError(f"Can't write the report to {comparison.folder}: {error.strerror}. {hint}") from error
