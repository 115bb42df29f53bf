"""A comparison as Python's callers get it: with a data frame, a report and a display for Jupyter."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Self

from pet.runs.keys import RunKeys, differing_keys
from pet.study.comparison import Comparison
from pet.study.renderers import csv, write_report

if TYPE_CHECKING:
    from pandas import DataFrame


class Study(Comparison):
    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        return cls(**vars(comparison))

    def to_frame(self) -> DataFrame:
        """Return the rows of `results.csv`, after a column for each key that differs between the runs."""
        from pandas import DataFrame

        runs = [RunKeys(run.folder, run.result) for run in self.labels]
        swept, rows = differing_keys(runs), []
        for keys, row in zip(runs, csv.rows_of(self), strict=True):
            rows.append({key: keys.value(key) for key in swept} | row | {"folder": keys.folder})
        return DataFrame(rows)

    def save(self, folder: str | Path | None = None, *, texts: bool = True) -> Path:
        """Write the report, by default beside the runs, and return the page's path. See `pet report`."""
        return write_report(self, texts, None if folder is None else Path(folder).expanduser())

    def _repr_html_(self) -> str:
        from pet.study.renderers.page import render_for_a_notebook

        return render_for_a_notebook(self)
