"""How busy the machine is with other work, which decides whether two runs' times can be compared."""

import psutil


class LoadMeter:
    def __init__(self) -> None:
        self._start = _seconds()

    def read(self) -> float | None:
        """The share of all processors' time since the start that went to other processes."""
        total, others = (now - then for now, then in zip(_seconds(), self._start, strict=True))
        # The system counts in ticks of 10 ms, so over a moment it can't be told.
        return round(min(1.0, max(0.0, others / total)), 2) if total >= 2 else None


def _seconds() -> tuple[float, float]:
    machine, own = psutil.cpu_times()._asdict(), psutil.Process().cpu_times()
    # Guests' time is in the user's already.
    total = sum(seconds for kind, seconds in machine.items() if not kind.startswith("guest"))
    return total, total - machine["idle"] - machine.get("iowait", 0) - own.user - own.system
