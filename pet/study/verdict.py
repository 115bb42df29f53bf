"""Which method to take, in a few plain lines. Validation chooses it; the test rows say how sure that is."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import fmean

from pet.config.command import to_suggest
from pet.formatting.wording import counted, listed
from pet.study.across import Standings
from pet.study.intervals import Difference, regret_of
from pet.study.result_row import ResultRow
from pet.study.results_table import ResultsTable
from pet.study.wording import why_unjudged, with_interval

# Sizes or times within this factor of each other count as the same cost.
LIKE_COST = 1.25
# A headline names no more rivals than these.
_MOST_NAMED = 3

Leads = Mapping[str, Difference]


@dataclass(frozen=True)
class Verdict:
    title: str
    method: str  # The label of the recommended row.
    shortlist: list[str]  # The labels of the rows that could be best, from the best on validation down.
    regret: float | None  # The most points that the choice could lose to any row. None if that can't be told.
    is_main: Leads  # Of the choice over each other row, by label.
    headline: str
    reasons: list[str]  # Three at most.
    run: Path | None = None  # None in a verdict over several tasks.
    command: str = ""  # Predicts with the recommended run.


def verdict_of(contest: ResultsTable, baseline: str | None) -> Verdict:
    pick, run = contest.recommended, contest.recommended_run
    is_main = {rival.label: lead for rival, lead in contest.rivals.items()}
    rows = {entry.label: [entry] for entry in contest.entries}
    against = [entry.label for entry in contest.baselines(baseline) if entry is not pick]
    score = _score(contest)
    if len(against) == 1:
        score += f" Its lead over the baseline, {against[0]}, is {with_interval(is_main[against[0]])}."
    headline = _no_method(contest) or _headline(pick.label, is_main)
    shortlist = _shortlist(pick.label, [*rows], is_main)
    reasons = [score, _risk(pick.label, shortlist, is_main), _cheaper(pick.label, rows, is_main)]

    own = to_suggest([word for word in run.result.command if word == "--config-dir"])
    path = f"./{run.folder}" if str(run.folder).startswith("-") else str(run.folder)
    own += ["--task", run.result.parts[0].name] if len(run.result.parts) > 1 else []
    command = shlex.join(["pet", "predict", path, "rows.csv" if run.result.columns else "rows.jsonl", *own])
    regret, reasons = regret_of(is_main.values()), [*filter(None, reasons)]
    return Verdict(
        contest.title, pick.label, shortlist, regret, is_main, headline, reasons, run.folder, command
    )


def overall_verdict(standings: Standings) -> Verdict:
    """For someone who wants one method for all of the tasks."""
    first, is_main = standings.rows[0], standings.is_main
    name, rows = first.label, {row.label: row.entries for row in standings.rows}
    title = f"{listed(standings.tasks)} together, with {standings.model}"
    if first.validation_mean is None or first.test_mean is None:
        headline = f"Take {name} for now: it has the best mean rank on validation."
        reason = "The tasks' metrics share no scale, so only each task's own differences are judged."
        return Verdict(title, name, [*rows], None, is_main, headline, [reason])
    score = (
        f"Its mean score over these tasks is {first.validation_mean:.1f} on validation, which chose it, and "
        f"{first.test_mean:.1f} on test."
    )
    shortlist = _shortlist(name, [*rows], is_main)
    reasons = [*filter(None, [score, _risk(name, shortlist, is_main), _cheaper(name, rows, is_main)])]
    return Verdict(
        title, name, shortlist, regret_of(is_main.values()), is_main, _headline(name, is_main), reasons
    )


def _shortlist(name: str, labels: Sequence[str], is_main: Leads) -> list[str]:
    """The rows that the choice is not shown to beat, and the choice unless it is shown to lose to one."""
    intervals = {rival: lead.interval or (-inf, inf) for rival, lead in is_main.items()}
    beaten = {rival for rival, (low, _) in intervals.items() if low > 0}
    beaten |= {name} if any(high < 0 for _, high in intervals.values()) else set()
    return [label for label in labels if label not in beaten]


def _with(outcome: str, is_main: Leads) -> list[str]:
    return [rival for rival, lead in is_main.items() if lead.outcome == outcome]


def _headline(name: str, is_main: Leads) -> str:
    if not is_main:
        return f"Only {name} has finished here, so there is nothing to compare."
    if all(lead.noise is None or lead.is_vague for lead in is_main.values()):
        return f"Take {name} for now, though there is too little data to tell whether a difference is real."
    if worse := _with("worse", is_main):
        return f"Validation chooses {name}, but the test rows disagree: they favour {listed(worse)}."
    better, close = _with("better", is_main), _with("unresolved", is_main)
    if len(better) == len(is_main):
        return f"Take {name}: it is better than every other method."
    beats = listed(better) if len(better) <= _MOST_NAMED else counted(len(better), "method")
    if close:
        rest = listed(close, last="or") if len(close) <= _MOST_NAMED else f"the other {len(close)} methods"
        if better:
            return f"Take {name}: it is better than {beats}, though not shown to be better than {rest}."
        return f"Take {name}, though it is not shown to be better than {rest}."
    ties = f"{listed(_with('equivalent', is_main))} would do as well"
    return f"Take {name}: it is better than {beats}, and {ties}." if better else f"Take {name}; {ties}."


def _no_method(contest: ResultsTable) -> str:
    """The headline where none of the methods is worth taking."""
    pick = contest.recommended
    if (best := contest.best_baseline) and all(
        contest.sign * (best.validation.mean - entry.validation.mean) >= 0 for entry in contest.entries
    ):
        scores = (contest.shown(row.validation.mean) for row in (best, pick))
        return (
            f"Fine-tuning has not paid off so far: no method beats {best.name} on validation, where that has "
            f"{next(scores)} and {pick.label} has {next(scores)}."
        )
    if all(run.test.collapsed for run in pick.runs.values()):
        return f"Take none yet: even {pick.label}, the best on validation, gives each test row one answer."
    return ""


def _score(contest: ResultsTable) -> str:
    pick, metric = contest.recommended, contest.result.metric
    if (nested := contest.nested) and contest.rivals:
        choices = listed([f"{label} in {count}" for label, count in nested.choices.most_common()])
        sentence = (
            f"Expect a test {metric} of {contest.shown(nested.score)}, which comes of choosing inside each "
            f"fold ({choices})"
        )
    else:
        interval = f" ({' to '.join(map(contest.shown, pick.interval))})" if pick.interval else ""
        sentence = (
            f"Over {pick.repeats}, {pick.label} has a test {metric} of "
            f"{contest.shown(pick.test.mean)}{interval}"
        )
    if best := contest.best_baseline:
        sentence += f"; {best.name} has {contest.shown(best.test.mean)}"
    return f"{sentence}.{_how_chosen(contest)}"


def _how_chosen(contest: ResultsTable) -> str:
    """Said only where the table's order would not explain the choice."""
    pick, (first, *rest) = contest.recommended, contest.entries
    if pick is first:
        ties = [entry.label for entry in rest if abs(entry.validation.mean - pick.validation.mean) < 1e-9]
        return f" It ties with {listed(ties)} on validation, and ties go to the lower loss." if ties else ""
    if "data.drop" in first.setting and "data.drop" not in pick.setting:
        reason = "did not train on all rows"
    elif any(run.result.diverged for run in first.failures):
        reason = "diverged on a seed"
    else:
        reason = "from one seed" if len(first.runs) == 1 else "not on the seeds that it shares with others"
    return f" {first.label} has the best mean on validation, but {reason}."


def _risk(name: str, shortlist: Sequence[str], is_main: Leads) -> str:
    """What the choice could lose, and what would settle that."""
    if unjudged := {rival: lead for rival, lead in is_main.items() if lead.noise is None}:
        lead = next(iter(unjudged.values()))
        what = "A difference" if len(unjudged) == len(is_main) else f"Its lead over {listed([*unjudged])}"
        hint = " Add seeds, as with max_seeds=5." if lead.folds is None and lead.seeds < 2 else ""
        return f"{what} can't be judged {why_unjudged(lead)}.{hint}"
    if not is_main:
        return ""
    closest = min(is_main, key=lambda rival: (is_main[rival].interval or (0, 0))[0])
    if not (regret := regret_of(is_main.values())):
        return f"Its narrowest lead on test is that over {closest}: {with_interval(is_main[closest])}."
    if is_main[closest].is_vague:
        return f"There is too little data to say how much it could lose. {_hint(is_main)}"
    return (
        f"The best method is {listed(shortlist, last='or')}. Taking {name} loses at most {regret:.1f} "
        f"points. {_hint(is_main)}"
    ).strip()


def _hint(is_main: Leads) -> str:
    if _with("worse", is_main):
        return "Validation may be too small, or unlike the test set; check on new rows before you switch."
    if not (close := {rival: is_main[rival] for rival in _with("unresolved", is_main)}):
        return ""
    if any(lead.folds for lead in close.values()):
        return "It would take more rows to settle this."
    if needed := {rival: seeds for rival, lead in close.items() if (seeds := lead.seeds_needed)}:
        rival = min(needed, key=needed.__getitem__)
        return f"About {needed[rival]} seeds could settle {'this' if len(close) == 1 else f'it for {rival}'}."
    if any(lead.narrowest for lead in close.values()):
        return "More seeds would narrow this, but the test set is too small to settle it."
    return "The test set is too small to settle this."


def _cheaper(name: str, rows: Mapping[str, Sequence[ResultRow]], is_main: Leads) -> str:
    """Of the cheaper rivals, the smallest that is shown to lose little, or else the one that risks least."""
    losses = {
        rival: lead.interval[1]
        for rival, lead in is_main.items()
        if lead.interval and not lead.is_vague and _saving(rows[rival], rows[name])
    }
    if safe := [rival for rival, loss in losses.items() if loss <= is_main[rival].margin]:
        rival = min(safe, key=lambda rival: _size(rows[rival]))
        return (
            f"Take {rival} if cost matters: it {_saving(rows[rival], rows[name])}, and is shown to lose less "
            f"than the margin of {counted(is_main[rival].margin, 'point')}."
        )
    if close := [rival for rival in losses if is_main[rival].outcome == "unresolved"]:
        rival = min(close, key=losses.__getitem__)
        return f"{rival} {_saving(rows[rival], rows[name])}, but might lose up to {losses[rival]:.1f} points."
    return ""


def _saving(row: Sequence[ResultRow], other: Sequence[ResultRow]) -> str:
    """How `row` is the cheaper of the two, if it is: by size, or at the same size by time."""
    if _size(row) * LIKE_COST < _size(other):
        return f"trains {_size(row):,} parameters instead of {_size(other):,}"
    if _size(row) <= _size(other) * LIKE_COST and all(entry.seconds for entry in (*row, *other)):
        own, theirs = (sum(entry.seconds or 0 for entry in each) for each in (row, other))
        return f"trains in {own / theirs:.0%} of the time" if own * LIKE_COST < theirs else ""
    return ""


def _size(row: Sequence[ResultRow]) -> int:
    return round(fmean(entry.trainable for entry in row))
