"""Writing out a comparison. `tables` says what a report holds, and each renderer how its format looks."""

from pathlib import Path

from pet.errors import UserError
from pet.study.comparison import Comparison
from pet.study.renderers.files import place_files


def write_report(comparison: Comparison, texts: bool = True, folder: Path | None = None) -> Path:
    """Write the report, by default beside the runs, and return its page. Without `texts`, quote no row."""
    from pet.study.renderers import csv, figures, latex, markdown, page
    from pet.study.renderers.plots import plots_of

    plots, folder = plots_of(comparison), folder or comparison.folder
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
        return place_files(folder, files)["report.html"]
    except OSError as error:
        hint = "Link or copy the runs into a folder that is writable and has room."
        raise UserError(f"Can't write the report to {folder}: {error.strerror}. {hint}") from error
