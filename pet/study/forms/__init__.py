"""A comparison, written out. `tables` says what the forms hold, and each other file how one of them looks."""

from pathlib import Path

from pet.errors import UserError
from pet.files import write_atomically
from pet.study.comparison import Comparison


def write_report(comparison: Comparison) -> Path:
    """Into the comparison's folder. Returns the path of the page."""
    from pet.study.forms import csv, latex, markdown, page

    forms = {"results.csv": csv, "report.md": markdown, "report.tex": latex, "report.html": page}
    for name, form in forms.items():
        try:
            write_atomically(comparison.folder / name, form.render(comparison))
        except OSError as error:
            raise UserError(
                f"Can't write {comparison.folder / name}: {error.strerror}. "
                "Link or copy the runs into a folder that you can write to."
            ) from error
    return comparison.folder / "report.html"
