"""How busy the machine is with other work, which decides whether two runs' times can be compared."""

import psutil


class LoadMeter:
    def __init__(self, processes: int = 1) -> None:
        """Take each of the job's processes on this machine to work as hard as this one."""
        self._processes = processes
        self._start = self._seconds()

    def read(self) -> float | None:
        """Return the share of all processors' time since the start that went to other processes."""
        total, others = (now - then for now, then in zip(self._seconds(), self._start, strict=True))
        # The system counts in ticks of 10 ms, so over a moment it can't be told.
        return round(min(1.0, max(0.0, others / total)), 2) if total >= 2 else None

    def _seconds(self) -> tuple[float, float]:
        machine, own = psutil.cpu_times()._asdict(), psutil.Process().cpu_times()
        # Guests' time is in the user's already.
        total = sum(seconds for kind, seconds in machine.items() if not kind.startswith("guest"))
        ours = self._processes * (own.user + own.system)
        return total, total - machine["idle"] - machine.get("iowait", 0) - ours
