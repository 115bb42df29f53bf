"""The report's tables and fixed sentences, as plain text for any renderer."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pet.config.command import to_suggest
from pet.formatting.wording import counted, duration, listed, megabytes
from pet.study.across import Standings, size_series, spread_against_score, thinned
from pet.study.comparison import Comparison
from pet.study.result_row import ResultRow, Spread, by_lr
from pet.study.results_table import ResultsTable
from pet.study.wording import TOO_LITTLE, brief_hint, with_interval

NONE = "-"


@dataclass
class ReportTable:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""  # It has l or r for each column. By default, only the first column is on the left.
    marked: int | None = None  # This row is recommended.

    def __post_init__(self) -> None:
        self.align = self.align or "l".ljust(len(self.header), "r")


def overview(comparison: Comparison) -> str:
    failed, skipped = len(comparison.failures), len(comparison.skipped)
    trials = sum(run.result.is_trial and not run.result.failed for run in comparison.labels)
    parts = [f"{counted(len(comparison.labels) - failed - trials, 'run')} finished"]
    parts += [f"{counted(trials, 'tuning trial')} ran"] if trials else []
    parts += [f"{count:,} {word}" for word, count in {"failed": failed, "skipped": skipped}.items() if count]
    scales = {table.result.metric: table.scale for table in comparison.contests}
    plain = sorted(name for name, scale in scales.items() if scale.points == 1 and not scale.relative)
    units = ["the metric times 100"] if any(scale.points != 1 for scale in scales.values()) else []
    if plain:
        units.append(f"for {listed(plain)} the metric's own unit" if units else "the metric's own unit")
    sentences = [listed(parts)]
    if units:
        sentences.append(f"Scores and differences are in points: {', or '.join(units)}")
    sentences += [f"A difference in {name} is in points of 1%" for name in scales if scales[name].relative]
    return ". ".join(sentences) + "."


def method_of_judging(comparison: Comparison) -> str:

    text = (
        "Methods are compared on the same seeds and test rows, and an interval counts the noise of both. The "
        "methods of a table pool what they show about the noise of seeds. Within a table, the intervals of "
        "all pairs hold together with 95% confidence, and those of the chosen method are the narrowest. A "
        "method's own interval counts the same noise. Two of those can overlap though the pair differs, "
        "because a hard row is hard for both. "
        f"A pair is equivalent if its interval lies within {comparison.margin:g} of zero, one side is better "
        "if the interval excludes zero, and otherwise the pair is unresolved, which is not a tie. "
    )
    if any(table.result.folds for table in comparison.contests):
        text += (
            "Under cross-validation they are compared fold by fold. Folds share most of their training rows, "
            "so those intervals are widened as in Nadeau and Bengio (2003). "
        )
    return text + "Checkpoints, learning rates and the recommendation are chosen on validation alone."


def scores(table: ResultsTable) -> ReportTable:
    result, entries = table.result, table.entries
    columns: dict[str, Callable[[ResultRow], str]] = {
        "runs" if result.folds else "seeds": _run_count,
        "valid.": lambda e: table.shown(e.validation.mean),
        "test": lambda e: table.shown(e.test.mean),
        "sd": lambda e: NONE if e.test.sd is None else table.shown(e.test.sd),
        "95% interval": lambda e: " to ".join(map(table.shown, e.interval)) if e.interval else TOO_LITTLE,
        "forgetting": lambda e: f"{table.forgetting[e]:+.3f}" if e in table.forgetting else NONE,
        "trainable": lambda e: f"{e.trainable:,}",
        "of budget": lambda e: f"{e.result.budgets[0].share_used:,.0%}" if e.result.budgets else NONE,
        "learning rate": _learning_rate,
        "time": lambda e: NONE if e.seconds is None else duration(e.seconds, fine=True),
        "memory": lambda e: NONE if e.memory_mb is None else megabytes(e.memory_mb),
        "artifact": lambda e: NONE if e.artifact_bytes is None else megabytes(e.artifact_bytes / 1e6),
    }
    if not any(entry.result.budgets for entry in entries):
        del columns["of budget"]
    if not table.forgetting:
        del columns["forgetting"]
    rows = [[entry.label, *(cell(entry) for cell in columns.values())] for entry in entries]
    rows += [[entry.label, f"0 of {len(entry.failures)}", NONE, "failed"] for entry in table.failed]
    for baseline in table.baseline_rows:
        spread = [baseline.test.sd] if result.folds and baseline.test.sd is not None else []
        numbers = [baseline.validation.mean, baseline.test.mean, *spread]
        rows.append([baseline.name, NONE, *map(table.shown, numbers)])
    header = ["method", *columns]
    rows = [row + [NONE] * (len(header) - len(row)) for row in rows]
    note = f"{_what_is_scored(table)} An interval counts {noise_of(table)}."
    if table.forgetting:
        note += " Forgetting is the rise in the loss per token on task.retain, over the untuned model."
    note += f" Times are from {table.hardware}."
    if untimed := len(table.untimed):
        note += f" They leave out {counted(untimed, 'run')} on other hardware or under other load."
    if signature := result.signatures.get(result.metric):
        note += f" sacrebleu's signature is {signature}."
    for row in table.baseline_rows:
        if 0 < row.rows < table.baseline_rows[0].rows:
            note += f" The baseline of {row.name} saw a sample of {row.rows:,} training rows."
    return ReportTable(table.title, note, header, rows, marked=entries.index(table.recommended))


def _what_is_scored(table: ResultsTable) -> str:
    result = table.result
    metric = result.metric if table.sign > 0 else f"{result.metric} (lower is better)"
    if len(result.parts) > 1:
        metric = "of " + " + ".join(f"{part.weight:.2g} {part.name} {part.metric}" for part in result.parts)
    if result.folds:
        return f"Mean {metric} over {result.folds} folds, each held out in turn; sd is between folds."
    size = counted(result.test_rows, "test row") if result.test_rows else "the test rows"
    origin = result.origin.get("test", "as given")
    return f"Mean {metric} over seeds, on {size}{'' if origin == 'as given' else f' ({origin})'}."


def other_tests(table: ResultsTable) -> ReportTable | None:
    """Tabulate each task of a multi-task run, MNLI's mismatched set, and a test set outside the folds."""
    result, columns = table.result, {}
    metrics = {part.name: part.metric for part in result.parts}
    for split in result.metrics:
        metric = metrics.get(split.partition(".")[2], result.metric)
        is_other_test = split.startswith("test") and split != "test"
        if is_other_test and all(metric in run.result.metrics.get(split, {}) for run in table.runs):
            columns[split] = metric

    def cell(entry: ResultRow, split: str, metric: str) -> str:
        points = result.scale_of(metric).points
        return _mean_and_sd(table, entry.spread_of(lambda run: run.metrics[split][metric] * points))

    rows = [[entry.label, *(cell(entry, *column) for column in columns.items())] for entry in table.entries]
    header = ["method", *(f"{split} ({metric})" for split, metric in columns.items())]
    note = "Each cell has the mean and sd. These are not tested for chance."
    if any(split.startswith("test_given") for split in columns):
        note += " The given test set was in no fold."
    title, marked = f"Each test set of {table.title}", table.entries.index(table.recommended)
    return ReportTable(title, note, header, rows, marked=marked) if columns else None


def pairs(table: ResultsTable) -> ReportTable | None:
    rows = []
    for (first, second), difference in list(table.differences.items())[::2]:
        if difference.mean < 0:
            first, second, difference = second, first, -difference
        rows.append([first, second, with_interval(difference), difference.outcome, brief_hint(difference)])
    header = ["method", "against", "difference (interval)", "finding", "to settle it"]
    note = f"An interval counts {noise_of(table)}. Unresolved is not a tie."
    return ReportTable(f"Pairs on {table.title}", note, header, rows, "llrll") if rows else None


def noise_of(table: ResultsTable) -> str:
    if table.result.folds:
        return "the noise between folds, and that they share training rows"
    return "the noise of seeds and of test rows"


def further(comparison: Comparison) -> list[ReportTable]:
    """Return the tables that follow those of the single tasks."""
    return [*map(across, comparison.standings), *_analyses(comparison)]


def across(standings: Standings) -> ReportTable:
    averaged = standings.rows[0].test_mean is not None
    rows = [[row.label, f"{row.validation_rank:.2f}", f"{row.test_rank:.2f}"] for row in standings.rows]
    header = ["method", "rank on valid.", "rank on test"]
    note = f"Means over the tasks that all methods have: {', '.join(standings.tasks)}."
    if averaged:
        header += ["valid.", "test", f"against {standings.rows[0].label}"]
        for cells, row in zip(rows, standings.rows, strict=True):
            lead = standings.leads.get(row.label)
            cells += [f"{row.validation_mean:.1f}", f"{row.test_mean:.1f}"]
            cells.append(with_interval(-lead) if lead else NONE)
    else:
        note += " Their metrics share no scale, so there is no mean score."
    return ReportTable(f"Across tasks with {standings.model}", note, header, rows, marked=0)


def _analyses(comparison: Comparison) -> Iterator[ReportTable]:
    """Yield the analyses of Fu et al. 2023 that the runs allow."""
    for table in comparison.contests:
        if series := size_series(table):
            rows = [
                [name, f"{entry.trainable:,}", f"{100 * density(entry):.3g}%", *_test_cells(table, entry)]
                for name, entries in series.items()
                for entry in entries
            ]
            header = ["method", "trainable", "of backbone", "test", "sd"]
            yield ReportTable(f"Score and spread against density on {table.title}", "", header, rows)
        if twins := thinned(table):
            rows = [[e.label, *_test_cells(table, e), *_test_cells(table, whole)] for e, whole in twins]
            header = ["method", "test", "sd", "test with all rows", "sd with all rows"]
            note = "Each seed drops other rows, the same for every method. A stable method's sd stays low."
            yield ReportTable(f"Stability under a changed training set on {table.title}", note, header, rows)
    if found := {each.title: pair for each in comparison.contests if (pair := spread_against_score(each))}:
        rows = [[title, str(count), f"{rho:+.2f}"] for title, (rho, count) in found.items()]
        if len(found) > 1:
            rows.append(["mean", "", f"{fmean(rho for rho, _ in found.values()):+.2f}"])
        note = (
            "This is Spearman's rank correlation between a low sd and a good test score. "
            "Above zero, the stabler methods score better. With few seeds it is mostly noise."
        )
        yield ReportTable("Spread against score", note, ["table", "methods", "correlation"], rows)


def failures(comparison: Comparison) -> ReportTable | None:
    rows = []
    for run in comparison.failures:
        result, seed = run.result, str(run.result.repeat).removeprefix("seed ")
        label = comparison.labels[run]
        rows.append([result.task, label, seed, f"{result.lr:.3g}", result.error, run.folder.name])
    header = ["task", "method", "seed", "learning rate", "error", "folder"]
    return ReportTable("Failed runs", "", header, rows, "llrrll") if rows else None


def warnings(comparison: Comparison, texts: bool) -> list[str]:
    """List the warnings. Without `texts`, each ends where it would begin to quote the user's rows."""
    quote = re.compile(r"""(?<!\w)['"].*""", re.DOTALL)
    shown = [text if texts else quote.sub("(left out).", text) for text in comparison.warnings]
    return shown + skipped(comparison)


def skipped(comparison: Comparison) -> list[str]:
    return [f"Skipped {path}. {reason}" for path, reason in comparison.skipped.items()]


def command(entry: ResultRow) -> str:
    """Return the command that repeats the row's runs. Folds with different learning rates get a line each."""
    by_fold = {run.result.fold: run for run in entry.runs.values()}
    apart = len({*entry.lr_by_fold.values()}) > 1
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


def _run_count(entry: ResultRow) -> str:
    finished = len(entry.runs)
    return f"{finished} of {finished + len(entry.failures)}" if entry.failures else str(finished)


def _learning_rate(entry: ResultRow) -> str:
    lrs, tried = entry.lr_by_fold.values(), len(by_lr(entry.records))
    chosen = " to ".join(dict.fromkeys(f"{lr:.3g}" for lr in (min(lrs), max(lrs))))
    return f"{chosen} (best of {tried})" if tried > 1 else chosen


def _test_cells(table: ResultsTable, entry: ResultRow | None) -> list[str]:
    return [NONE if value is None else table.shown(value) for value in entry.test] if entry else [NONE] * 2


def _mean_and_sd(table: ResultsTable, spread: Spread) -> str:
    return " ± ".join(table.shown(value) for value in spread if value is not None)


def for_a_paper(comparison: Comparison) -> ReportTable:
    """Tabulate methods by tasks. Where there are several models, each row names its own."""
    models = {table: Path(table.result.model).name for table in comparison.contests}
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for table, model in models.items():
        task = table.title.replace(f" with {model}", "", 1)
        for entry in sorted(table.entries, key=lambda entry: entry.label):
            row = f"{model}, {entry.label}" if len({*models.values()}) > 1 else entry.label
            cells[row][task] = _mean_and_sd(table, entry.test)
    tasks = list(dict.fromkeys(task for row in cells.values() for task in row))
    rows = [[row, *(own.get(task, NONE) for task in tasks)] for row, own in cells.items()]
    return ReportTable("", "", ["method", *tasks], rows)
