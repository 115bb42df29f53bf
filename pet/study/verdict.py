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
    method: str  # This is the label of the recommended row.
    shortlist: list[str]  # These rows could be best. The best on validation comes first.
    regret: float | None  # The choice could lose at most so many points to any row. None means unknown.
    leads: Leads  # These are the choice's leads over the other rows, by label.
    headline: str
    reasons: list[str]  # There are at most three.
    run: Path | None = None  # It is None in a verdict over several tasks.
    command: str = ""  # It predicts with the recommended run.


def verdict_of(table: ResultsTable, baseline: str | None) -> Verdict:
    pick, run = table.recommended, table.recommended_run
    leads = {rival.label: lead for rival, lead in table.rivals.items()}
    rows = {entry.label: [entry] for entry in table.entries}
    against = [entry.label for entry in table.baselines(baseline) if entry is not pick]
    score = _score(table)
    if len(against) == 1:
        score += f" Its lead over the baseline, {against[0]}, is {with_interval(leads[against[0]])}."
    headline = _no_method(table) or _headline(pick.label, leads)
    shortlist = _shortlist(pick.label, [*rows], leads)
    reasons = [score, _risk(pick.label, shortlist, leads), _cheaper(pick.label, rows, leads)]

    own = to_suggest([word for word in run.result.command if word == "--config-dir"])
    path = f"./{run.folder}" if str(run.folder).startswith("-") else str(run.folder)
    own += ["--task", run.result.parts[0].name] if len(run.result.parts) > 1 else []
    command = shlex.join(["pet", "predict", path, "rows.csv" if run.result.columns else "rows.jsonl", *own])
    regret, reasons = regret_of(leads.values()), [*filter(None, reasons)]
    return Verdict(table.title, pick.label, shortlist, regret, leads, headline, reasons, run.folder, command)


def overall_verdict(standings: Standings) -> Verdict:
    """Return the verdict for someone who wants one method for all of the tasks."""
    first, leads = standings.rows[0], standings.leads
    name, rows = first.label, {row.label: row.entries for row in standings.rows}
    title = f"{listed(standings.tasks)} together, with {standings.model}"
    if first.validation_mean is None or first.test_mean is None:
        headline = f"Take {name} for now: it has the best mean rank on validation."
        reason = "The tasks' metrics share no scale, so only each task's own differences are judged."
        return Verdict(title, name, [*rows], None, leads, headline, [reason])
    means = f"{first.validation_mean:.1f} on validation, which chose it, and {first.test_mean:.1f} on test"
    score = f"Its mean score over these tasks is {means}."
    shortlist = _shortlist(name, [*rows], leads)
    reasons = [*filter(None, [score, _risk(name, shortlist, leads), _cheaper(name, rows, leads)])]
    return Verdict(title, name, shortlist, regret_of(leads.values()), leads, _headline(name, leads), reasons)


def _shortlist(name: str, labels: Sequence[str], leads: Leads) -> list[str]:
    """List the rows that the choice is not shown to beat, and the choice unless it is shown to lose."""
    intervals = {rival: lead.interval or (-inf, inf) for rival, lead in leads.items()}
    beaten = {rival for rival, (low, _) in intervals.items() if low > 0}
    beaten |= {name} if any(high < 0 for _, high in intervals.values()) else set()
    return [label for label in labels if label not in beaten]


def _with(outcome: str, leads: Leads) -> list[str]:
    return [rival for rival, lead in leads.items() if lead.outcome == outcome]


def _headline(name: str, leads: Leads) -> str:
    if not leads:
        return f"Only {name} has finished here, so there is nothing to compare."
    if all(lead.noise is None or lead.is_vague for lead in leads.values()):
        return f"Take {name} for now, though there is too little data to tell whether a difference is real."
    if worse := _with("worse", leads):
        return f"Validation chooses {name}, but the test rows disagree: they favour {listed(worse)}."
    better, close = _with("better", leads), _with("unresolved", leads)
    if len(better) == len(leads):
        return f"Take {name}: it is better than every other method."
    lead = f"Take {name}: it is better than {_named(better)}" if better else f"Take {name}"
    equal = _with("equivalent", leads)
    ties = f"{_named(equal)} would do as well"
    if not close:
        return f"{lead}, and {ties}." if better else f"{lead}; {ties}."
    rest = _named(close, "or") if equal or len(close) <= _MOST_NAMED else f"the other {len(close)} methods"
    doubt = f"{lead}, though {'' if better else 'it is '}not shown to be better than {rest}"
    return f"{doubt}; {ties}." if equal else f"{doubt}."


def _named(rivals: Sequence[str], last: str = "and") -> str:
    return listed(rivals, last=last) if len(rivals) <= _MOST_NAMED else counted(len(rivals), "method")


def _no_method(table: ResultsTable) -> str:
    """Return the headline if none of the methods is worth taking, and otherwise nothing."""
    pick = table.recommended
    if (best := table.best_baseline) and all(
        table.sign * (best.validation.mean - entry.validation.mean) >= 0 for entry in table.entries
    ):
        theirs, own = (table.shown(row.validation.mean) for row in (best, pick))
        return (
            f"Fine-tuning has not paid off so far: no method beats {best.name} on validation, "
            f"where that has {theirs} and {pick.label} has {own}."
        )
    if all(run.test.collapsed for run in pick.runs.values()):
        return f"Take none yet: even {pick.label}, the best on validation, gives each test row one answer."
    return ""


def _score(table: ResultsTable) -> str:
    pick, metric = table.recommended, table.result.metric
    if (nested := table.nested) and table.rivals:
        choices = listed([f"{label} in {count}" for label, count in nested.choices.most_common()])
        mean = table.shown(nested.score)
        sentence = f"Expect a test {metric} of {mean}, which comes of choosing inside each fold ({choices})"
    else:
        sentence = f"Over {pick.repeats}, {pick.label} has a test {metric} of {table.shown(pick.test.mean)}"
        if pick.interval:
            sentence += f" ({' to '.join(map(table.shown, pick.interval))})"
    if best := table.best_baseline:
        sentence += f"; {best.name} has {table.shown(best.test.mean)}"
    return f"{sentence}.{_how_chosen(table)}"


def _how_chosen(table: ResultsTable) -> str:
    """Explain the choice, but only where the table's order would not."""
    pick, (first, *rest) = table.recommended, table.entries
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


def _risk(name: str, shortlist: Sequence[str], leads: Leads) -> str:
    """Say what the choice could lose, and what would settle that."""
    if unjudged := {rival: lead for rival, lead in leads.items() if lead.noise is None}:
        lead = next(iter(unjudged.values()))
        what = "A difference" if len(unjudged) == len(leads) else f"Its lead over {listed([*unjudged])}"
        hint = " Add seeds, as with max_seeds=5." if lead.folds is None and lead.seeds < 2 else ""
        return f"{what} can't be judged {why_unjudged(lead)}.{hint}"
    if not leads:
        return ""
    closest = min(leads, key=lambda rival: (leads[rival].interval or (0, 0))[0])
    if not (regret := regret_of(leads.values())):
        return f"Its narrowest lead on test is that over {closest}: {with_interval(leads[closest])}."
    if leads[closest].is_vague:
        return f"There is too little data to say how much it could lose. {_hint(leads)}"
    best = f"The best method is {listed(shortlist, last='or')}."
    return f"{best} Taking {name} loses at most {regret:.1f} points. {_hint(leads)}".strip()


def _hint(leads: Leads) -> str:
    if _with("worse", leads):
        return "Validation may be too small, or unlike the test set; check on new rows before you switch."
    if not (close := {rival: leads[rival] for rival in _with("unresolved", leads)}):
        return ""
    if any(lead.folds for lead in close.values()):
        return "It would take more rows to settle this."
    if needed := {rival: seeds for rival, lead in close.items() if (seeds := lead.seeds_needed)}:
        rival = min(needed, key=needed.__getitem__)
        return f"About {needed[rival]} seeds could settle {'this' if len(close) == 1 else f'it for {rival}'}."
    if any(lead.narrowest for lead in close.values()):
        return "More seeds would narrow this, but the test set is too small to settle it."
    return "The test set is too small to settle this."


def _cheaper(name: str, rows: Mapping[str, Sequence[ResultRow]], leads: Leads) -> str:
    """Name the smallest cheaper rival that is shown to lose little, or else the one that risks least."""
    losses = {
        rival: lead.interval[1]
        for rival, lead in leads.items()
        if lead.interval and not lead.is_vague and _saving(rows[rival], rows[name])
    }
    if safe := [rival for rival, loss in losses.items() if loss <= leads[rival].margin]:
        rival = min(safe, key=lambda rival: _size(rows[rival]))
        loss = f"is shown to lose less than the margin of {counted(leads[rival].margin, 'point')}"
        return f"Take {rival} if cost matters: it {_saving(rows[rival], rows[name])}, and {loss}."
    if close := [rival for rival in losses if leads[rival].outcome == "unresolved"]:
        rival = min(close, key=losses.__getitem__)
        merits = _saving(rows[rival], rows[name])
        if (ahead := -round(leads[rival].mean, 1)) > 0:
            merits += f" and leads by {ahead:.1f} points on test"
        return f"{rival} {merits}, but might lose up to {losses[rival]:.1f} points."
    return ""


def _saving(row: Sequence[ResultRow], other: Sequence[ResultRow]) -> str:
    """Say how `row` is the cheaper of the two, if it is: by size, or at the same size by time."""
    if _size(row) * LIKE_COST < _size(other):
        return f"trains {_size(row):,} parameters instead of {_size(other):,}"
    if _size(row) <= _size(other) * LIKE_COST and all(entry.seconds for entry in (*row, *other)):
        own, theirs = (sum(entry.seconds or 0 for entry in each) for each in (row, other))
        return f"trains in {own / theirs:.0%} of the time" if own * LIKE_COST < theirs else ""
    return ""


def _size(row: Sequence[ResultRow]) -> int:
    return round(fmean(entry.trainable for entry in row))
