"""Comparing all runs under a folder."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pet.errors import UserError, did_you_mean
from pet.study.across import Standings, standings_of
from pet.study.records import RunRecord, read_records
from pet.study.result_row import ResultRow, by_lr
from pet.study.results_table import ResultsTable
from pet.study.settings import as_asked, grouped, labels, model_key, row_key, table_key
from pet.study.verdict import Verdict, overall_verdict, verdict_of
from pet.study.warnings import warnings_of


@dataclass(frozen=True, repr=False)
class Comparison:
    """This has all that a report shows. Scores and differences are in points, a hundred to the unit."""

    folder: Path
    baseline: str | None
    margin: float
    contests: list[ResultsTable]  # Each task and model with a finished run has a results table.
    verdicts: list[Verdict]  # Each results table has one.
    standings: list[Standings]  # Each model with several tasks has one.
    overall: list[Verdict]  # Each of those models has one verdict over its tasks.
    warnings: list[str]
    labels: dict[RunRecord, str]  # This maps every run to the label of its row.
    skipped: dict[Path, str]  # This says why each unusable folder was left out.

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def failures(self) -> list[RunRecord]:
        return [run for run in self.labels if run.result.failed]

    def __repr__(self) -> str:
        lines = "".join(f"\n  {each.title}: {each.headline}" for each in [*self.overall, *self.verdicts])
        return f"<Comparison of {len(self.labels)} runs in {self.folder}{lines}>"


def compare(
    folder: Path, baseline: str | None = None, margin: float = 1.0, early: Collection[Path] = ()
) -> Comparison:
    """Compare the runs under `folder`, except those in `early`, whose round of the sweep is incomplete."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Name one with runs in it, such as multirun/default.")
    if not (math.isfinite(margin) and margin >= 0):
        raise UserError(f"margin={margin} is not valid. Give a number of points, such as 1.")
    records, skipped = read_records(folder)
    if not records:
        reason = "".join(f" {path.name}: {why}" for path, why in list(skipped.items())[:1])
        raise UserError(f"{folder} holds no run that has ended.{reason or ' Make some with `pet -m`.'}")
    skipped |= {run.folder: "Its round is not complete." for run in records if run.folder in early}
    records = [run for run in records if run.folder not in early]
    everything = _results_tables(without_repeats(records, skipped), margin)
    tables = [table for table in everything if table.entries]
    if baseline is not None and tables and not any(table.baselines(baseline) for table in tables):
        names = list(dict.fromkeys(entry.label for table in tables for entry in table.entries))
        raise UserError(
            f"baseline={baseline} has no finished run in {folder}.{did_you_mean(baseline, names)} "
            f"The choices are {', '.join(names)}."
        )
    for table in tables:
        table.judge(baseline)
    by_model = grouped(tables, lambda table: model_key(table.result)).values()
    standings = [found for group in by_model if (found := standings_of(group))]
    entries = [entry for each in everything for entry in [*each.entries, *each.failed, *each.tuning]]
    return Comparison(
        folder,
        baseline,
        margin,
        tables,
        [verdict_of(table, baseline) for table in tables],
        standings,
        [*map(overall_verdict, standings)],
        warnings_of(everything, baseline),
        {run: entry.label for entry in entries for runs in by_lr(entry.records).values() for run in runs},
        skipped,
    )


def without_repeats(records: Sequence[RunRecord], skipped: dict[Path, str]) -> list[RunRecord]:
    """Count a run that is in two studies as one observation, and add its copies to `skipped`."""
    kept = []
    for same in grouped(records, lambda r: (row_key(r.result), r.result.lr, r.result.repeat)).values():
        first, *repeats = sorted(same, key=lambda run: not run.result.finished)
        kept.append(first)
        for run in repeats:
            skipped[run.folder] = f"It is the same run as {first.folder}, which counts once."
    return kept


def _results_tables(records: Sequence[RunRecord], margin: float) -> list[ResultsTable]:
    in_order = sorted(records, key=lambda run: (run.result.task, run.result.model, table_key(run.result)))
    by_table = [*grouped(in_order, lambda run: table_key(run.result)).values()]
    by_row = [[*grouped(runs, lambda run: row_key(run.result)).values()] for runs in by_table]
    by_model = grouped((row[0].result for rows in by_row for row in rows), model_key)
    on_any_task = {model: [*map(as_asked, results)] for model, results in by_model.items()}

    tables = []
    for title, rows in zip(_titles(by_table), by_row, strict=True):
        results = [runs[0].result for runs in rows]
        names = labels([*map(as_asked, results)], on_any_task[model_key(results[0])])
        entries = [*map(ResultRow, names, rows)]
        failed = [entry for entry in entries if not entry.runs and entry.failures]
        tuning = [entry for entry in entries if not entry.runs and not entry.failures]
        tables.append(ResultsTable(title, [entry for entry in entries if entry.runs], failed, tuning, margin))
    return tables


def _titles(tables: Sequence[Sequence[RunRecord]]) -> list[str]:
    """Title each table by its task and model, and by what sets it apart if those have several tables."""
    results = [max(table, key=lambda run: run.result.finished).result for table in tables]
    titles = [f"{'+'.join(part.name for part in r.parts)} with {Path(r.model).name}" for r in results]
    details = [
        [f"by {result.metric}" for result in results],
        [f"{r.folds} folds" if r.folds else f"{r.test_rows:,} test rows" for r in results],
        *(
            [f"{part} {table_key(r)[place][:6]}" for r in results]
            for part, place in [("backbone", 1), ("rows", 3), ("validation rows", 4)]
        ),
    ]
    for detail in details:
        kinds = Counter(title for title, _ in {*zip(titles, detail, strict=True)})
        titles = [f"{t}, {word}" if kinds[t] > 1 else t for t, word in zip(titles, detail, strict=True)]
    return titles
