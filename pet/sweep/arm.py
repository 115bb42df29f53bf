"""The jobs of one setting, which a report will show as one row."""

from dataclasses import dataclass, field

from pet.runs.result import Repeat
from pet.sweep.jobs import Job
from pet.sweep.tuning import Search, TrialScore

Place = tuple[float, Repeat]
"""A place is the learning rate, seed and fold that tell the jobs of an arm apart."""


@dataclass(eq=False)
class Arm:
    first: Job
    asked: list[Place] = field(default_factory=list)  # The command asked for these.
    jobs: dict[Place, Job] = field(default_factory=dict)  # These have been checked.
    wanted: list[Place] = field(default_factory=list)  # These are needed, as far as is known yet.
    searches: dict[int | None, Search] = field(default_factory=dict)  # Under `tune`, each fold has one.
    trial_scores: dict[Place, TrialScore] = field(default_factory=dict)  # These trials have ended.
    # Each fold's seeds run at these learning rates: the search's winner, and then any fallbacks.
    seed_lrs: dict[int | None, list[float]] = field(default_factory=dict)
    broken_down: dict[Place, bool] = field(default_factory=dict)  # These runs have ended.
    waiting: int = 0  # This many jobs wait for the searches of their table.

    @property
    def name(self) -> str:
        return self.first.request.name("seed", "optimizer.lr", "data.fold")

    @property
    def tune(self) -> int | None:
        return self.first.request.config.tune

    @property
    def is_searching(self) -> bool:
        return not all(search.is_over for search in self.searches.values())

    @property
    def given(self) -> list[Place]:
        """Return the jobs that were asked for, at the learning rates that any search has found."""
        if not self.tune:
            return self.asked
        return [(lr, repeat) for _, repeat in self.asked for lr in self.seed_lrs[repeat.fold]]

    def loses_by_diverging(self, at: Place) -> bool:
        """Return whether this is a trial, or a run that one at a lower learning rate has replaced."""
        lr, repeat = at
        return self.jobs[at].request.config.is_trial or lr in self.seed_lrs.get(repeat.fold, [])[:-1]
