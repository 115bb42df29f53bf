"""Which method to take, in plain words. Validation chooses it; the test rows say how sure that is."""

import shlex
from dataclasses import dataclass
from math import inf
from pathlib import Path

from pet.study.across import Standings
from pet.study.contest import Contest, Context, Entry
from pet.study.intervals import Difference, regret_of
from pet.study.wording import what_would_settle, with_interval
from pet.wording import listed

# Sizes or times within this factor of each other count as the same cost.
LIKE_COST = 1.25
_MOST_RIVALS = 7
# More unresolved rivals than these are named together.
_MOST_SPELLED_OUT = 3


@dataclass(frozen=True)
class Verdict:
    title: str
    method: str  # The label of the recommended row.
    shortlist: list[str]  # The labels of the rows that could be best, from the best on validation down.
    regret: float | None  # The most points that the choice could lose to any row. None if that can't be told.
    run: Path
    headline: str
    reasons: list[str]
    command: str  # Predicts with the recommended run.


def verdict_of(contest: Contest, baseline: str | None) -> Verdict:
    pick, run = contest.recommended, contest.recommended_run
    rivals = {
        entry: contest.differences[pick.label, entry.label]
        for entry in contest.entries
        if (pick.label, entry.label) in contest.differences
    }
    reasons = [
        f"{'It is chosen on validation. ' * bool(rivals)}Over {pick.repeats}, its "
        f"{contest.result.metric} is {contest.shown(pick.validation.mean)} on validation and "
        f"{contest.shown(pick.test.mean)} on test."
    ]
    first, *rest_of_table = contest.entries
    if pick is not first:
        reasons.append(f"{first.label} has the best mean there, but {_why_not(first, pick)}.")
    elif ties := [e.label for e in rest_of_table if abs(e.validation.mean - pick.validation.mean) < 1e-9]:
        reasons.append(f"It ties there with {listed(ties)}; ties go to the lower loss.")
    if beaten := [f"{e.label}, by {with_interval(d)}" for e, d in rivals.items() if d.outcome == "better"]:
        rest = f"; and than {len(beaten) - _MOST_RIVALS} more" if len(beaten) > _MOST_RIVALS else ""
        reasons.append(f"It is better than {'; than '.join(beaten[:_MOST_RIVALS])}{rest}.")
    others = [(entry, difference) for entry, difference in rivals.items() if difference.outcome != "better"]
    if len(pick.runs) == 1 and rivals:
        one, cure = ("fold", "without data.fold") if contest.result.folds else ("seed", "with seed=0,1,2,3,4")
        reasons.append(f"With one {one}, pet can't judge any difference. Run the sweep {cure}.")
    else:
        reasons += _against_others(pick, others)
    if len(rivals) < len(contest.entries) - 1:
        reasons.append(f"It was compared with the baseline, {baseline}, alone.")
    shortlist, regret = _shortlist(contest), regret_of(contest.rivals.values())
    if regret:
        best = (
            f"The best method is {listed(shortlist, last='or')}. " if len(shortlist) <= _MOST_RIVALS else ""
        )
        reasons.insert(0, f"{best}Taking {pick.label} loses at most {regret:.1f} points to any other method.")
    reasons += _in_context(contest)

    arguments = run.result.command
    own = arguments[arguments.index("--config-dir") :][:2] if "--config-dir" in arguments else []
    path = f"./{run.folder}" if str(run.folder).startswith("-") else str(run.folder)
    own += ["--task", run.result.parts[0].name] * (len(run.result.parts) > 1)
    command = shlex.join(["pet", "predict", path, "rows.csv" if run.result.columns else "rows.jsonl", *own])
    headline = _headline(contest, rivals)
    return Verdict(contest.title, pick.label, shortlist, regret, run.folder, headline, reasons, command)


def _shortlist(contest: Contest) -> list[str]:
    """The rows that the choice is not shown to beat, and the choice unless it is shown to lose to one."""
    pick = contest.recommended
    intervals = {rival: found.interval or (-inf, inf) for rival, found in contest.rivals.items()}
    beaten = {rival for rival, (low, _) in intervals.items() if low > 0}
    beaten |= {pick} if any(high < 0 for _, high in intervals.values()) else set()
    return [entry.label for entry in contest.entries if entry not in beaten]


def across_tasks(standings: Standings) -> str:
    first = standings.rows[0]
    return (
        f"If one method must serve {listed(standings.tasks)} with {standings.model}, take {first.label}. Its "
        f"mean rank is {first.validation_rank:.1f} on validation and {first.test_rank:.1f} on test. "
        "Ranks are not tested for chance."
    )


def _against_others(pick: Entry, others: list[tuple[Entry, Difference]]) -> list[str]:
    """Those that it is not shown to beat."""
    others = sorted(others, key=lambda rival: (rival[1].outcome != "worse", not _saving(rival[0], pick)))
    few_seeds = _few_seeds([difference for _, difference in others])
    gaps = {e: f"{e.label} {with_interval(d)}" for e, d in others if d.outcome == "unresolved" and d.interval}
    together = []
    if len(gaps) > _MOST_SPELLED_OUT:
        others = [(e, d) for e, d in others if e not in gaps]
        together = [f"Its lead on test is unresolved against each of these: {'; '.join(gaps.values())}."]
    reasons = [_against(pick, entry, difference) for entry, difference in others[:_MOST_RIVALS]]
    if unnamed := [entry.label for entry, _ in others[_MOST_RIVALS:]]:
        reasons.append(f"Nor is it shown to be better than {listed(unnamed, last='or')}.")
    return reasons + together + few_seeds


def _in_context(contest: Contest) -> list[str]:
    if not contest.context:
        return []
    return [
        f"For context, on test: {listed([f'{row.name} {row.test.mean:.1f}' for row in contest.context])}."
    ]


def _unbeaten_baseline(contest: Contest) -> Context | None:
    """The best one, if no method beats it on validation."""
    best = max(contest.context, key=lambda row: contest.sign * row.validation.mean, default=None)
    leader = contest.entries[0].validation.mean
    return best if best and contest.sign * (best.validation.mean - leader) >= 0 else None


def _few_seeds(differences: list[Difference]) -> list[str]:
    widths = [
        (d.noise.half_width(d.seeds), d.noise.half_width(5)) for d in differences if d.noise and d.seeds < 5
    ]
    now, then = max(widths, default=(0, 0))
    if then >= now / 2:
        return []
    return [
        f"So few seeds make wide intervals: five would take the widest from ±{now:.1f} to about ±{then:.1f}."
    ]


def _why_not(first: Entry, pick: Entry) -> str:
    if "data.drop" in first.setting and "data.drop" not in pick.setting:
        return "did not train on all rows"
    if any(run.result.diverged for run in first.failures):
        return "diverged on a seed"
    return "from one seed" if len(first.runs) == 1 else "loses on the seeds that it shares with another row"


def _headline(contest: Contest, rivals: dict[Entry, Difference]) -> str:
    name, outcomes = contest.recommended.label, {difference.outcome for difference in rivals.values()}
    if all(run.collapsed for run in contest.recommended.runs.values()):
        return f"Take none yet: even {name}, the best on validation, gives every test row the same answer."
    if best := _unbeaten_baseline(contest):
        scores = (contest.shown(row.validation.mean) for row in (best, contest.recommended))
        return (
            f"Fine-tuning has not paid off so far: no method beats {best.name} on validation, where that has "
            f"{next(scores)} and {name} has {next(scores)}."
        )
    if not rivals:
        return f"Only {name} has finished here, so there is nothing to compare."
    if all(difference.noise is None for difference in rivals.values()):
        return f"Take {name} for now, though these runs can't show whether any difference is real."
    if "worse" in outcomes:
        return f"Validation chooses {name}, but the test rows disagree."
    everyone = len(rivals) == len(contest.entries) - 1
    if outcomes == {"better"}:
        return f"Take {name}: it is better than {'every other method' if everyone else 'the baseline'}."
    if "unresolved" in outcomes:
        close = [entry.label for entry, difference in rivals.items() if difference.outcome == "unresolved"]
        if _MOST_SPELLED_OUT < len(close) == len(contest.entries) - 1:
            close = ["any other method"]
        return f"Take {name}, though it is not shown to be better than {listed(close, last='or')}."
    ties = listed([entry.label for entry, difference in rivals.items() if difference.outcome == "equivalent"])
    return f"Take {name}; {ties} would do as well."


def _against(pick: Entry, rival: Entry, difference: Difference) -> str:
    saving, gap = _saving(rival, pick), with_interval(difference)
    if difference.outcome == "worse":
        return (
            f"On test, {rival.label} is better, by {with_interval(-difference)}. The validation set may be "
            "too small, or unlike the test set; check on new rows before you switch."
        )
    if difference.outcome == "equivalent":
        cheaper = f" Take {rival.label} if cost matters: it {saving}." if saving else ""
        return (
            f"It is equivalent to {rival.label}: {gap}, inside the margin of {difference.margin:g}.{cheaper}"
        )
    sentence = f"Against {rival.label} it is unresolved: {gap}; {what_would_settle(difference)}."
    if difference.interval is None:
        return sentence
    low, high = difference.interval
    if saving:
        return f"{sentence} {rival.label} {saving}, but might lose up to {high:.1f} points."
    if own_saving := _saving(pick, rival):
        return f"{sentence} {pick.label} {own_saving}, but might lose up to {-low:.1f} points."
    return f"{sentence} At about the same cost, {rival.label} might lose up to {high:.1f} points."


def _saving(entry: Entry, other: Entry) -> str:
    """How `entry` is the cheaper of the two, if it is: by size, or at the same size by time."""
    if entry.trainable * LIKE_COST < other.trainable:
        return f"trains {entry.trainable:,} values instead of {other.trainable:,}"
    same_size = entry.trainable <= other.trainable * LIKE_COST
    if same_size and entry.seconds and other.seconds and entry.seconds * LIKE_COST < other.seconds:
        return f"trains in {entry.seconds / other.seconds:.0%} of the time"
    return ""
