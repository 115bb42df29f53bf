"""Warnings about whatever could change a report's conclusion."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from pet.formatting.wording import counted, listed
from pet.runs.result import Repeat, Result
from pet.study.choice import EXTENSIONS
from pet.study.records import RunRecord
from pet.study.result_row import ResultRow, by_lr
from pet.study.results_table import ResultsTable
from pet.study.settings import grouped
from pet.study.verdict import LIKE_COST

# Truncated inputs, or predictions that were cut off, are worth a warning from this share of rows.
_HEAVY = 0.05


def warnings_of(tables: Sequence[ResultsTable], baseline: str | None) -> list[str]:
    """List the warnings. One that holds for several tables is given once."""
    titles = defaultdict(list)
    for table in tables:
        found = [*_failures(table)]
        if table.entries:
            for check in (_rows, _budgets, _seeds, _tuning, _versions, _runs):
                found += check(table)
            if baseline and not table.baselines(baseline):
                found.append(f"The baseline, {baseline}, has no run here, so all pairs are compared.")
        for text in found:
            titles[text].append(table.title)
    return [text if len(on) == len(tables) else f"On {listed(on)}: {text}" for text, on in titles.items()]


def _failures(table: ResultsTable) -> Iterator[str]:
    if table.failed:
        yield f"Every run of {listed([entry.label for entry in table.failed])} failed."
    if table.tuning:
        yield f"There are only tuning trials of {listed([entry.label for entry in table.tuning])} so far."
    if gaps := [f"{e.label} ({counted(len(e.failures), 'run')})" for e in table.entries if e.failures]:
        yield f"Failed runs are left out of the means, which may flatter {listed(gaps)}."


def _budgets(table: ResultsTable) -> Iterator[str]:
    """Warn of unequal sizes. A study is fair if every method that has a size to set ran at each size."""
    sizes = defaultdict(set)
    sized = [e for e in table.entries if e.result.has_size]
    sized = [e for e in sized if all(budget.fit != "no_knob" for budget in e.result.budgets)]
    for entry in sized:
        sizes[entry.method].add(entry.trainable)

    def has_like(size: int, others: set[int]) -> bool:
        return any(max(size, other) <= LIKE_COST * min(size, other) for other in others)

    if not all(has_like(size, others) for own in sizes.values() for size in own for others in sizes.values()):
        each = [f"{name} {' or '.join(f'{n:,}' for n in sorted(sizes[name]))}" for name in sorted(sizes)]
        yield f"The budgets are unequal. Trainable parameters: {'; '.join(each)}."
    missed = {
        f"{entry.label} ({budget.share_used:,.0%} of {budget.asked})"
        for entry in sized
        for budget in entry.result.budgets
        if not 1 / LIKE_COST <= budget.share_used <= 1
    }
    if missed:
        yield f"These could not be sized to their budget: {listed(sorted(missed))}."


def _seeds(table: ResultsTable) -> Iterator[str]:
    folds = table.result.folds
    if not folds and any(run.result.max_seeds for run in table.runs):
        return  # The sweep has given further seeds to the contenders alone.
    if each := _unequal(table, lambda entry: _repeats(entry.runs)):
        what = "folds or seeds" if folds else "seeds"
        yield f"The {what} are unequal, and a pair is compared on those that both have: {each}."
    elif folds and (done := len({fold for _, fold in table.entries[0].runs})) < folds:
        yield f"Only {done} of the {folds} folds have run."


def _rows(table: ResultsTable) -> Iterator[str]:
    """Yield the warnings about the data from before training, and what the limits on length have cost."""
    yield from table.recommended_run.result.warnings
    runs = {entry.label: [*entry.runs.values()] for entry in table.entries}
    result = max((own[0].result for own in runs.values()), key=_share_truncated)
    if (share := _share_truncated(result)) >= _HEAVY:
        yield f"{share:.0%} of the rows were truncated, which hides part of them. Raise data.max_length."
    shares = {
        label: fmean(run.test.cut_off / max(1, run.result.test_rows) for run in own)
        for label, own in runs.items()
    }
    if cut := [f"{label} ({share:.0%})" for label, share in sorted(shares.items()) if share >= _HEAVY]:
        yield f"Predictions were cut off for {listed(cut)}, which lowers scores. Raise task.max_new_tokens."


def _share_truncated(result: Result) -> float:
    return sum(result.truncated.values()) / max(1, sum(result.rows.get(name, 0) for name in result.truncated))


def _tuning(table: ResultsTable) -> Iterator[str]:
    def effort(entry: ResultRow) -> str:
        """Count the further learning rates that `tune` tries as part of the same effort."""
        tried, asked = len(entry.tried), max(run.result.tune or 0 for run in entry.records)
        is_tuned = entry.trials or 1 < asked <= tried <= asked + EXTENSIONS
        return counted(asked if is_tuned else tried, "learning rate")

    if each := _unequal(table, effort):
        yield f"The tuning is unequal, which favours those that tried more: {each}. Use tune=3 for all."
    lrs = {entry: [*by_lr(entry.records)] for entry in table.entries}
    if edge := listed(sorted(e.label for e, lr in lrs.items() if len(lr) > 2 and e.lr in (lr[0], lr[-1]))):
        yield f"The best learning rate for {edge} is at the edge of those tried. A better one may lie beyond."


def _versions(table: ResultsTable) -> Iterator[str]:
    versions = defaultdict(set)
    for run in table.runs:
        for library, version in run.result.environment.versions.items():
            versions[library].add(str(version))
    if mixed := [f"{name} {' and '.join(sorted(own))}" for name, own in versions.items() if len(own) > 1]:
        yield f"The runs used different library versions: {'; '.join(mixed)}."


def _runs(table: ResultsTable) -> Iterator[str]:
    def still_improving(run: RunRecord) -> bool:
        if run.curve is None or len(run.curve) < 2:
            return False
        scores = run.curve[:, 1] * (1 if run.result.scale_of(run.result.watched).higher_is_better else -1)
        return bool(scores[-1] > scores[:-1].max())

    def never_improved(run: RunRecord) -> bool:
        """Leave out a probe that trains alone, since it is already fitted at its start."""
        result = run.result
        is_probe_alone = "probe" in result.baselines and not result.parameters["trainable"]
        return result.best_step == 0 and bool(result.steps) and not is_probe_alone

    if each := _among_runs(table, lambda run: run.test.collapsed):
        hint = "more steps" if all(len(by_lr(entry.records)) > 1 for entry in table.entries) else "tune=3"
        yield f"Some runs collapsed to one class or value for every test row: {each}. Try {hint}."
    if each := _among_runs(table, never_improved):
        yield f"Some runs never did better on validation than before their first step: {each}. Try tune=3."
    if each := _among_runs(table, still_improving):
        yield f"Some runs were still improving at their last step: {each}. Train for longer."
    if each := _among_runs(table, lambda run: not len(run.test.influence)):
        yield f"Some runs' predictions don't give their recorded score, so they can't be judged: {each}."
    if each := _among_runs(table, lambda run: run.curve is None):
        yield f"Some runs have a damaged history.jsonl, and so no learning curve: {each}."


def _unequal(table: ResultsTable, value: Callable[[ResultRow], str]) -> str:
    groups = grouped(sorted(table.entries, key=lambda entry: entry.label), value)
    each = [f"{found} for {listed([entry.label for entry in group])}" for found, group in groups.items()]
    return "; ".join(each) if len(each) > 1 else ""


def _among_runs(table: ResultsTable, holds: Callable[[RunRecord], bool]) -> str:
    found = {e.label: [repeat for repeat, run in e.runs.items() if holds(run)] for e in table.entries}
    word = "" if table.result.folds else "seed "
    return listed([f"{name} ({word}{_repeats(own)})" for name, own in sorted(found.items()) if own])


def _repeats(repeats: Iterable[Repeat]) -> str:
    """Describe the repeats, as in `0,1,2` or `fold 0,1 of seed 0`."""
    folds: dict[int, list[str]] = defaultdict(list)
    for seed, fold in repeats:
        folds[seed] += [] if fold is None else [str(fold)]
    if not any(folds.values()):
        return ",".join(map(str, folds))
    return ", ".join(f"fold {','.join(own)} of seed {seed}" for seed, own in folds.items())
