"""A comparison, written out. `tables` says what the forms hold, and each other file how one of them looks."""

from pathlib import Path

from pet.errors import UserError
from pet.files import write_atomically
from pet.logs import log
from pet.study.comparison import Comparison
from pet.study.forms.table import SIGNATURE


def write_report(comparison: Comparison, texts: bool = True) -> Path:
    """Into the comparison's folder. Without `texts` it quotes no row. Returns the path of the page."""
    from pet.study.forms import csv, figures, latex, markdown, page
    from pet.study.forms.plots import plots_of

    folder, plots = comparison.folder, plots_of(comparison)
    _write(folder / "results.csv", csv.render(comparison))
    _write(folder / "report.md", markdown.render(comparison, texts))
    _write(folder / "report.tex", latex.render(comparison))
    _write(folder / "report.html", page.render(comparison, plots, texts))
    if comparison.contests:
        table = latex.render_for_a_paper(comparison).encode()
        for name, content in {"table.tex": table, **figures.files_of(plots)}.items():
            _write(folder / "figures" / name, content, is_signed=True)
    return folder / "report.html"


def _write(path: Path, content: str | bytes, is_signed: bool = False) -> None:
    try:
        if is_signed and path.exists() and SIGNATURE.encode() not in path.read_bytes():
            log.warning(f"{path} is not pet's, so it stays as it is. Move it to get the report's.")
            return
        write_atomically(path, content)
    except OSError as error:
        raise UserError(
            f"Can't write {path}: {error.strerror}. Link or copy the runs into a folder that is writable."
        ) from error
