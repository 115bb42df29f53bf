"""The report's tables and fixed sentences, as plain text for any form."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from pet.config.command import to_suggest
from pet.formatting.wording import counted, duration, listed, megabytes
from pet.metrics import scale_of
from pet.runs.result import Result
from pet.study.across import Standings, size_series, spread_against_score, thinned
from pet.study.comparison import Comparison
from pet.study.renderers.table import NONE, ReportTable
from pet.study.result_row import ResultRow, by_rate
from pet.study.results_table import ResultsTable
from pet.study.wording import TOO_LITTLE, cure_in_brief, with_interval

_OF_FOLDS = (
    "Under cross-validation they are compared fold by fold. Folds share most of their training rows, so "
    "those intervals are widened as in Nadeau and Bengio (2003). "
)


def overview(comparison: Comparison) -> str:
    failed, skipped = len(comparison.failures), len(comparison.skipped)
    trials = sum(run.result.is_trial and not run.result.failed for run in comparison.labels)
    parts = [f"{counted(len(comparison.labels) - failed - trials, 'run')} finished"]
    parts += [f"{counted(trials, 'tuning trial')} ran"] if trials else []
    parts += [f"{count:,} {word}" for word, count in {"failed": failed, "skipped": skipped}.items() if count]
    scales = {contest.result.metric: contest.scale for contest in comparison.contests}
    plain = sorted(name for name, scale in scales.items() if scale.points == 1 and not scale.relative)
    units = ["the metric times 100"] * any(scale.points != 1 for scale in scales.values())
    units += [f"{f'for {listed(plain)} ' * bool(units)}the metric's own unit"] * bool(plain)
    sentences = [
        listed(parts),
        *[f"Scores and differences are in points: {', or '.join(units)}"] * bool(units),
    ]
    sentences += [f"A difference in {name} is in points of 1%" for name in scales if scales[name].relative]
    return ". ".join(sentences) + "."


def method_of_judging(comparison: Comparison) -> str:
    return (
        "Methods are compared on the same seeds and test rows, and an interval counts the noise of both. The "
        "methods of a table pool what they show about the noise of seeds. Within a table, the intervals of "
        "all pairs hold together with 95% confidence, and those of the chosen method are the narrowest. A "
        "method's own interval counts the same noise. Two of those can overlap though the pair differs, "
        "because a hard row is hard for both. "
        f"A pair is equivalent if its interval lies within {comparison.margin:g} of zero, one side is better "
        "if the interval excludes zero, and otherwise the pair is unresolved, which is not a tie. "
        f"{_OF_FOLDS * any(contest.result.folds for contest in comparison.contests)}"
        "Checkpoints, learning rates and the recommendation are chosen on validation alone."
    )


def scores(contest: ResultsTable) -> ReportTable:
    result, entries = contest.result, contest.entries
    columns: dict[str, Callable[[ResultRow], str]] = {
        "runs" if result.folds else "seeds": lambda e: (
            f"{len(e.runs)} of {len(e.runs) + len(e.failures)}" if e.failures else f"{len(e.runs)}"
        ),
        "valid.": lambda e: contest.shown(e.validation.mean),
        "test": lambda e: contest.shown(e.test.mean),
        "sd": lambda e: _sd(contest, e),
        "95% interval": lambda e: _interval(contest, e),
        "trainable": lambda e: f"{e.trainable:,}",
        "of budget": lambda e: f"{e.result.budgets[0].share_used:,.0%}" if e.result.budgets else NONE,
        "learning rate": _rate,
        "time": lambda e: NONE if e.seconds is None else duration(e.seconds, fine=True),
        "memory": lambda e: NONE if e.memory_mb is None else megabytes(e.memory_mb),
        "artifact": lambda e: NONE if e.artifact_bytes is None else megabytes(e.artifact_bytes / 1e6),
    }
    if not any(entry.result.budgets for entry in entries):
        del columns["of budget"]
    rows = [[entry.label, *(cell(entry) for cell in columns.values())] for entry in entries]
    rows += [
        [e.label, f"0 of {len(e.failures)}", NONE, "failed", *[NONE] * (len(columns) - 3)]
        for e in contest.failed
    ]
    for row in contest.context:
        cells = [contest.shown(row.validation.mean), contest.shown(row.test.mean)]
        cells += [contest.shown(row.test.sd)] if result.folds and row.test.sd is not None else []
        rows.append([row.name, NONE, *cells, *[NONE] * (len(columns) - 1 - len(cells))])
    note = f"{_what_is_scored(contest)} An interval counts {noise_of(contest)}."
    note += f" Times are from {contest.hardware}."
    if contest.untimed:
        note += (
            f" They leave out {counted(len(contest.untimed), 'run')} on other hardware or under other load."
        )
    if signature := result.signatures.get(result.metric):
        note += f" sacrebleu's signature is {signature}."
    if len({row.rows for row in contest.context}) > 1:
        note += f" TF-IDF saw a sample of {contest.context[-1].rows:,} training rows."
    align = "l" + "r" * len(columns)
    return ReportTable(
        contest.title, note, ["method", *columns], align, rows, entries.index(contest.recommended)
    )


def _what_is_scored(contest: ResultsTable) -> str:
    result = contest.result
    metric = f"{result.metric}{' (lower is better)' * (contest.sign < 0)}"
    if len(result.parts) > 1:
        metric = "of " + " + ".join(f"{part.weight:.2g} {part.name} {part.metric}" for part in result.parts)
    if result.folds:
        return f"Mean {metric} over {result.folds} folds, each held out in turn; sd is between folds."
    size = counted(result.test_rows, "test row") if result.test_rows else "the test rows"
    origin = result.origin.get("test", "as given")
    return f"Mean {metric} over seeds, on {size}{'' if origin == 'as given' else f' ({origin})'}."


def other_tests(contest: ResultsTable) -> ReportTable | None:
    """Each task of a multi-task run, MNLI's mismatched set, and a test set that stayed outside the folds."""
    result, runs = contest.result, [run.result for entry in contest.entries for run in entry.runs.values()]
    metrics = {part.name: part.metric for part in result.parts}
    columns = {
        split: metrics.get(split.partition(".")[2], result.metric)
        for split in result.metrics
        if split.startswith("test") and split != "test"
    }
    columns = {
        s: metric for s, metric in columns.items() if all(metric in run.metrics.get(s, {}) for run in runs)
    }

    def cell(entry: ResultRow, split: str, metric: str) -> str:
        def score(run: Result) -> float:
            return run.metrics[split][metric] * scale_of(metric).points

        found = entry.spread_of(score)
        return " ± ".join(contest.shown(value) for value in (found.mean, found.sd) if value is not None)

    rows = [[entry.label, *(cell(entry, *column) for column in columns.items())] for entry in contest.entries]
    header = ["method", *(f"{split} ({metric})" for split, metric in columns.items())]
    note = "Mean and sd. These are not tested for chance."
    note += " The given test set was in no fold." * any(split.startswith("test_given") for split in columns)
    marked = contest.entries.index(contest.recommended)
    title = f"Each test set of {contest.title}"
    return ReportTable(title, note, header, "l" + "r" * len(columns), rows, marked) if columns else None


def pairs(contest: ResultsTable) -> ReportTable | None:
    rows = []
    for (first, second), difference in list(contest.differences.items())[::2]:
        if difference.mean < 0:
            first, second, difference = second, first, -difference
        rows.append([first, second, with_interval(difference), difference.outcome, cure_in_brief(difference)])
    header = ["method", "against", "difference (interval)", "finding", "to settle it"]
    note = f"An interval counts {noise_of(contest)}. Unresolved is not a tie."
    return ReportTable(f"Pairs on {contest.title}", note, header, "llrll", rows) if rows else None


def noise_of(contest: ResultsTable) -> str:
    if contest.result.folds:
        return "the noise between folds, and that they share training rows"
    return "the noise of seeds and of test rows"


def further(comparison: Comparison) -> list[ReportTable]:
    """The tables that follow those of the single tasks."""
    return [*map(across, comparison.standings), *_analyses(comparison)]


def across(standings: Standings) -> ReportTable:
    averaged = standings.rows[0].test_mean is not None
    rows = [[row.label, f"{row.validation_rank:.2f}", f"{row.test_rank:.2f}"] for row in standings.rows]
    header = ["method", "rank on valid.", "rank on test"]
    note = f"Means over the tasks that all methods have: {', '.join(standings.tasks)}."
    if averaged:
        header += ["valid.", "test", f"against {standings.rows[0].label}"]
        for cells, row in zip(rows, standings.rows, strict=True):
            lead = standings.is_main.get(row.label)
            cells += [f"{row.validation_mean:.1f}", f"{row.test_mean:.1f}"]
            cells.append(with_interval(-lead) if lead else NONE)
    else:
        note += " Their metrics share no scale, so there is no mean score."
    return ReportTable(
        f"Across tasks with {standings.model}", note, header, "l" + "r" * len(header[1:]), rows, 0
    )


def _analyses(comparison: Comparison) -> Iterator[ReportTable]:
    """Those of Fu et al. 2023 that the runs allow."""
    for contest in comparison.contests:
        if series := size_series(contest):
            rows = [
                [
                    name,
                    f"{e.trainable:,}",
                    f"{100 * density(e):.3g}%",
                    contest.shown(e.test.mean),
                    _sd(contest, e),
                ]
                for name, entries in series.items()
                for e in entries
            ]
            header = ["method", "trainable", "of backbone", "test", "sd"]
            yield ReportTable(
                f"Score and spread against density on {contest.title}", "", header, "lrrrr", rows
            )
        if twins := thinned(contest):
            rows = [
                [
                    e.label,
                    contest.shown(e.test.mean),
                    _sd(contest, e),
                    *([contest.shown(w.test.mean), _sd(contest, w)] if w else [NONE] * 2),
                ]
                for e, w in twins
            ]
            header = ["method", "test", "sd", "test with all rows", "sd with all rows"]
            note = "Each seed drops other rows, the same for every method. A stable method's sd stays low."
            yield ReportTable(
                f"Stability under a changed training set on {contest.title}", note, header, "lrrrr", rows
            )
    if found := {
        c.title: correlation for c in comparison.contests if (correlation := spread_against_score(c))
    }:
        rows = [[title, str(count), f"{rho:+.2f}"] for title, (rho, count) in found.items()]
        rows += [["mean", "", f"{fmean(rho for rho, _ in found.values()):+.2f}"]] * (len(found) > 1)
        note = (
            "Spearman's rank correlation between a low sd and a good test score. Above zero, the stabler "
            "methods score better. With few seeds it is mostly noise."
        )
        yield ReportTable("Spread against score", note, ["table", "methods", "correlation"], "lrr", rows)


def failures(comparison: Comparison) -> ReportTable | None:
    rows = [
        [
            r.result.task,
            comparison.labels[r],
            str(r.result.repeat).removeprefix("seed "),
            f"{r.result.lr:.3g}",
            r.result.error,
            r.folder.name,
        ]
        for r in comparison.failures
    ]
    header = ["task", "method", "seed", "rate", "error", "folder"]
    return ReportTable("Failed runs", "", header, "llrrll", rows) if rows else None


def warnings(comparison: Comparison, texts: bool) -> list[str]:
    """Without `texts`, each ends where it would begin to quote the user's rows."""
    quote = re.compile(r"""(?<!\w)['"].*""", re.DOTALL)
    return [text if texts else quote.sub("(left out).", text) for text in comparison.warnings] + skipped(
        comparison
    )


def skipped(comparison: Comparison) -> list[str]:
    return [f"Skipped {path}. {reason}" for path, reason in comparison.skipped.items()]


def command(entry: ResultRow) -> str:
    """That repeats the row's runs. Folds that have chosen different rates each get a line."""
    by_fold = {run.result.fold: run for run in entry.runs.values()}
    apart = len({*entry.rates.values()}) > 1
    seeds = sorted({run.result.seed for run in [*entry.runs.values(), *entry.failures]})
    lines = []
    for run in [*by_fold.values()][: None if apart else 1]:
        dropped = ("seed=",) if apart else ("seed=", "data.fold=")
        arguments = [word for word in to_suggest(run.result.command) if not word.startswith(dropped)]
        if not arguments or "--config-path" in arguments:
            own = to_suggest([word for word in arguments if word == "--config-dir"])
            arguments = ["--config-path", str(run.folder), *own]
        sweeps = ["-m"] if len(seeds) > 1 else []
        lines.append(shlex.join(["pet", *sweeps, *arguments, f"seed={','.join(map(str, seeds))}"]))
    return "\n".join(lines)


def density(entry: ResultRow) -> float:
    return entry.trainable / entry.result.parameters["backbone"]


def _rate(entry: ResultRow) -> str:
    rates, tried = sorted(entry.rates.values()), len(by_rate(entry.records))
    chosen = " to ".join(dict.fromkeys(f"{lr:.3g}" for lr in (rates[0], rates[-1])))
    return f"{chosen} (best of {tried})" if tried > 1 else chosen


def _interval(contest: ResultsTable, entry: ResultRow) -> str:
    return " to ".join(map(contest.shown, entry.interval)) if entry.interval else TOO_LITTLE


def _sd(contest: ResultsTable, entry: ResultRow) -> str:
    return NONE if entry.test.sd is None else contest.shown(entry.test.sd)


def for_a_paper(comparison: Comparison) -> ReportTable:
    """Methods by tasks. Where there are several models, each row names its own."""
    models = {contest: Path(contest.result.model).name for contest in comparison.contests}
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for contest, model in models.items():
        task = contest.title.replace(f" with {model}", "", 1)
        for entry in sorted(contest.entries, key=lambda entry: entry.label):
            row = f"{model}, {entry.label}" if len({*models.values()}) > 1 else entry.label
            cells[row][task] = " ± ".join(contest.shown(value) for value in entry.test if value is not None)
    tasks = list(dict.fromkeys(task for row in cells.values() for task in row))
    rows = [[row, *(own.get(task, NONE) for task in tasks)] for row, own in cells.items()]
    return ReportTable("", "", ["method", *tasks], "l" + "r" * len(tasks), rows)
