"""All runs under a folder, compared."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pet.errors import UserError, did_you_mean
from pet.study.across import Standings, standings_of
from pet.study.records import RunRecord, read_records
from pet.study.result_row import ResultRow, by_rate
from pet.study.results_table import ResultsTable
from pet.study.settings import Setting, as_asked, labels, model_key, row_key, table_key
from pet.study.verdict import Verdict, overall_verdict, verdict_of
from pet.study.warnings import cautions

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `pet.compare` returns. Scores and differences are in points, a hundred to the unit."""

    folder: Path
    baseline: str | None
    margin: float
    contests: list[ResultsTable]  # One for each task and model on which a run has finished.
    verdicts: list[Verdict]  # One for each contest.
    standings: list[Standings]  # One for each model that has several tasks.
    overall: list[Verdict]  # One for each of those, over its tasks.
    warnings: list[str]
    labels: dict[RunRecord, str]  # Every run, with the label of its row.
    skipped: dict[Path, str]  # Folders that could not be used, with the reason.

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def failures(self) -> list[RunRecord]:
        return [run for run in self.labels if run.result.failed]

    def __repr__(self) -> str:
        verdicts = "".join(
            f"\n  {verdict.title}: {verdict.headline}" for verdict in [*self.overall, *self.verdicts]
        )
        return f"<Comparison of {len(self.labels)} runs in {self.folder}{verdicts}>"


def compare(
    folder: Path, baseline: str | None = None, margin: float = 1.0, early: Collection[Path] = ()
) -> Comparison:
    """`early` are the folders of runs that are left out, because the rest of their round has not run."""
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
    everything = _contests(without_repeats(records, skipped), margin)
    contests = [contest for contest in everything if contest.entries]
    if baseline is not None and contests and not any(contest.baselines(baseline) for contest in contests):
        names = list(dict.fromkeys(entry.label for contest in contests for entry in contest.entries))
        raise UserError(
            f"baseline={baseline} has no finished run in {folder}.{did_you_mean(baseline, names)} "
            f"The choices are {', '.join(names)}."
        )
    for contest in contests:
        contest.judge(baseline)
    by_model = _grouped(contests, lambda contest: model_key(contest.result))
    standings = [found for group in by_model if (found := standings_of(group))]
    entries = [entry for each in everything for entry in [*each.entries, *each.failed, *each.tuning]]
    return Comparison(
        folder,
        baseline,
        margin,
        contests,
        [verdict_of(contest, baseline) for contest in contests],
        standings,
        [*map(overall_verdict, standings)],
        cautions(everything, baseline),
        {run: entry.label for entry in entries for runs in by_rate(entry.records).values() for run in runs},
        skipped,
    )


def without_repeats(records: Sequence[RunRecord], skipped: dict[Path, str]) -> list[RunRecord]:
    """The same run in two studies is one observation. The others are added to `skipped`."""
    kept = []
    for same in _grouped(records, lambda run: (row_key(run.result), run.result.lr, run.result.repeat)):
        first, *repeats = sorted(same, key=lambda run: not run.result.finished)
        kept.append(first)
        skipped |= {
            run.folder: f"It is the same run as {first.folder}, which counts once." for run in repeats
        }
    return kept


def _contests(records: Sequence[RunRecord], margin: float) -> list[ResultsTable]:
    in_order = sorted(records, key=lambda run: (run.result.task, run.result.model, table_key(run.result)))
    tables = _grouped(in_order, lambda run: table_key(run.result))
    rows = [_grouped(table, lambda run: row_key(run.result)) for table in tables]
    settings = [[as_asked(runs[0].result) for runs in table] for table in rows]
    models = [model_key(table[0].result) for table in tables]
    by_model: dict[str, list[Setting]] = defaultdict(list)
    for model, its_settings in zip(models, settings, strict=True):
        by_model[model] += its_settings

    contests = []
    for title, table, its_settings, model in zip(_titles(tables), rows, settings, models, strict=True):
        entries = [*map(ResultRow, labels(its_settings, by_model[model]), table)]
        failed = [entry for entry in entries if not entry.runs and entry.failures]
        tuning = [entry for entry in entries if not entry.runs and not entry.failures]
        contests.append(
            ResultsTable(title, [entry for entry in entries if entry.runs], failed, tuning, margin)
        )
    return contests


def _titles(tables: Sequence[Sequence[RunRecord]]) -> list[str]:
    """Where a task and a model have several tables, each title says what sets it apart."""
    results = [max(table, key=lambda run: run.result.finished).result for table in tables]
    titles = [
        f"{'+'.join(part.name for part in result.parts)} with {Path(result.model).name}" for result in results
    ]
    details = [
        [f"by {result.metric}" for result in results],
        [
            f"{result.folds} folds" if result.folds else f"{result.test_rows:,} test rows"
            for result in results
        ],
        *(
            [f"{part} {table_key(r)[place][:6]}" for r in results]
            for part, place in [("backbone", 1), ("rows", 3), ("validation rows", 4)]
        ),
    ]
    for detail in details:
        kinds = Counter(title for title, _ in {*zip(titles, detail, strict=True)})
        titles = [f"{t}, {word}" if kinds[t] > 1 else t for t, word in zip(titles, detail, strict=True)]
    return titles


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
