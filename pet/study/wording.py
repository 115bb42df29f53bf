"""How a report speaks of a difference."""

from pet.study.intervals import Difference

TOO_LITTLE = "too little data"


def signed(points: float) -> str:
    return f"{points:+z.1f}"


def with_interval(difference: Difference) -> str:
    if (interval := difference.interval) is None:
        return signed(difference.mean)
    reach = TOO_LITTLE if difference.is_vague else " to ".join(map(signed, interval))
    return f"{signed(difference.mean)} ({reach})"


def why_unjudged(difference: Difference) -> str:
    if difference.folds is not None:
        return "without two folds in common"
    if difference.seeds < 2:
        return "on one seed" if difference.seeds else "without seeds in common"
    return "from these predictions"


def brief_hint(difference: Difference) -> str:
    """Say what would settle the pair, briefly enough for a table's cell. A settled pair needs nothing."""
    if difference.noise is None:
        return f"can't be judged {why_unjudged(difference)}"
    if difference.outcome != "unresolved":
        return ""
    if difference.folds:
        return "more rows"
    if seeds := difference.seeds_needed:
        return f"about {seeds} seeds"
    return "more seeds and test rows" if difference.narrowest else "a larger test set"
