"""How often a report claims a difference that is not there, and how often it finds one that is.

    make check-statistics

Each simulated report draws new validation rows, test rows and seeds. It chooses on validation, and is judged
by the report's own intervals. The command ends with its targets, and exits with 1 if it misses one.
"""

from collections.abc import Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import ttest_1samp

from pet.metrics import totals
from pet.study.intervals import Difference, Level, over_folds, over_tasks, regret_of
from pet.study.panel import Panel, Sample, contenders

# By the number of methods.
REPORTS = {2: 2000, 4: 2000, 8: 1000}
# A figure that is near its target rests on this many times as many.
CLOSER_LOOK = 5
ACCURACY = 0.8
MAJORITY = 0.6  # The share of the larger of two classes, which a collapsed run always predicts.
FEATURES, SIGNAL = 30, 0.12  # Of the cross-validated classifiers, which can reach an accuracy of 74%.


@dataclass(frozen=True)
class World:
    """A run gets a row right if the row's difficulty for it is below the run's ability.

    The difficulty is a sum of three parts: the row's own, one for this method on this row that no number of
    seeds averages away, and one for this run on this row.
    """

    name: str
    seed_spread: float  # Of a run's true accuracy, in points.
    method_share: float  # Of the variance of the difficulty.
    run_share: float
    collapse: float = 0.0  # The chance that a run predicts one class.
    unstable: int | None = None  # How many methods have that spread, if not all.
    calm_spread: float = 0.0  # Of the others.
    metric: str = "accuracy"


TYPICAL = World("typical", seed_spread=1, method_share=0.1, run_share=0.1)
WORLDS = [
    TYPICAL,
    World("seeds dominate", seed_spread=4, method_share=0, run_share=0.02),
    World("rows dominate", seed_spread=0, method_share=0.3, run_share=0),
    World("two unstable methods", seed_spread=4, method_share=0.05, run_share=0.02, unstable=2),
    World("one unstable method", 4, method_share=0.05, run_share=0.02, unstable=1, calm_spread=0.5),
    replace(TYPICAL, name="one run in ten collapses", collapse=0.1),
    replace(TYPICAL, name="Matthews", metric="matthews"),
    replace(TYPICAL, name="Pearson", metric="pearson"),
]


class Plan(NamedTuple):
    """The runs of a study."""

    seeds: int
    max_seeds: int = 0
    tasks: int = 1


PLANS = {
    **{f"{seeds} seeds": Plan(seeds) for seeds in (3, 5, 10)},
    "3 seeds, `max_seeds=10`": Plan(3, max_seeds=10),
    "3 seeds, over 3 tasks": Plan(3, tasks=3),
}


class Report(NamedTuple):
    choice: int
    leads: dict[int, Difference]  # Of the choice, over each rival.
    others: list[Difference]  # The pairs without it.

    @property
    def claims_a_difference(self) -> bool:
        return any(pair.outcome in ("better", "worse") for pair in (*self.leads.values(), *self.others))


def report(
    random: np.random.Generator, world: World, plan: Plan, methods: int, rows: int, gap: float = 0
) -> Report:
    """The first method is truly better by `gap` points."""
    tables = [table(random, world, plan, methods, rows, gap) for _ in range(plan.tasks)]
    if plan.tasks == 1:
        return judged(tables[0])
    means = [[np.asarray(each.validation).mean() for each in own.samples.values()] for own in tables]
    choice, level = int(np.mean(means, axis=0).argmax()), Level.of_choice(methods)
    leads = {
        rival: over_tasks([own.difference(choice, rival, level) for own in tables], level)
        for rival in range(methods)
        if rival != choice
    }
    return Report(choice, leads, [])


def judged(panel: Panel[int]) -> Report:
    """As a report does, this compares two methods at a time on the seeds that both have."""
    on_validation = {name: np.asarray(each.validation) for name, each in panel.samples.items()}
    choice, *rest = sorted(on_validation, key=lambda name: -on_validation[name].mean())
    for rival in rest:
        shared = min(len(on_validation[choice]), len(on_validation[rival]))
        choice = max((choice, rival), key=lambda name: on_validation[name][:shared].mean())
    pairs = [pair for pair in combinations(on_validation, 2) if choice not in pair]
    others = [panel.difference(*pair, Level.of_others(len(on_validation), len(pairs))) for pair in pairs]
    return Report(choice, panel.leads(choice), others)


def table(
    random: np.random.Generator, world: World, plan: Plan, methods: int, rows: int, gap: float
) -> Panel[int]:
    """The test rows of one task. A lucky seed is lucky on validation too."""
    spreads = np.where(np.arange(methods) < (world.unstable or methods), world.seed_spread, world.calm_spread)
    noise = spreads[:, None, None] * random.standard_normal((methods, max(plan.seeds, plan.max_seeds), 1))
    noise[0] += gap
    ability = np.clip(ACCURACY + noise / 100, 0.01, 0.99)
    collapsed = random.random(noise.shape) < world.collapse
    validation, test = (evaluated(random, world, ability, collapsed, rows) for _ in range(2))
    counts, active = dict.fromkeys(range(methods), plan.seeds), [*range(methods)]
    for seeds in range(plan.seeds, plan.max_seeds):
        leader = max(active, key=lambda name: validation[0][name, :seeds].mean())
        if not (active := contenders(panel_of(validation, counts), leader, active)):
            break
        counts |= dict.fromkeys(active, seeds + 1)
    return panel_of(test, counts, validation[0])


def panel_of(
    scored: tuple[totals.Array, totals.Array],
    counts: Mapping[int, int],
    validation: totals.Array | None = None,
) -> Panel[int]:
    """Of the first so many seeds of each method."""
    scores, influence = scored
    samples = {
        name: Sample(
            range(n),
            scores[name, :n],
            influence[name, :n],
            None if validation is None else validation[name, :n],
        )
        for name, n in counts.items()
    }
    return Panel(samples, margin=1, validation_ratio=1)


def evaluated(
    random: np.random.Generator, world: World, ability: totals.Array, collapsed: NDArray[np.bool], rows: int
) -> tuple[totals.Array, totals.Array]:
    """On new rows: [methods, seeds] scores, and [methods, seeds, rows] influences."""
    methods, seeds, _ = ability.shape
    difficulty = (
        np.sqrt(1 - world.method_share - world.run_share) * random.standard_normal(rows)
        + np.sqrt(world.method_share) * random.standard_normal((methods, 1, rows))
        + np.sqrt(world.run_share) * random.standard_normal((methods, seeds, rows))
    )
    if world.metric == "pearson":
        labels = random.standard_normal(rows)
        x, y = np.broadcast_arrays(labels, ability * labels + np.sqrt(1 - ability**2) * difficulty)
        scores, influence = scored(totals.PEARSON, np.stack([x**0, x, y, x * x, y * y, x * y], axis=-1))
    else:
        second = random.random(rows) > MAJORITY
        right = np.where(collapsed, ~second, difficulty < ndtri(ability))
        if world.metric == "accuracy":
            scores, influence = 100 * right.mean(axis=-1), 100.0 * right
        else:
            label, prediction = (np.stack([~c, c], -1) for c in np.broadcast_arrays(second, second == right))
            counts = np.stack([label, prediction, label & prediction], axis=-2).astype(float)
            scores, influence = scored(totals.MATTHEWS, counts)
    return scores, influence


def scored(metric: totals.Totals, terms: totals.Array) -> tuple[totals.Array, totals.Array]:
    """As `totals.jackknife`, for all methods and seeds at once."""
    sums = terms.sum(axis=2, keepdims=True)
    without = metric.value(sums - terms)
    influence = (terms.shape[2] - 1) * (without.mean(axis=2, keepdims=True) - without)
    return 100 * metric.value(sums)[..., 0], 100 * influence


def false_claims(world: World, plan: Plan, methods: int, rows: int) -> float:
    """The share of reports in which any pair of equal methods is said to differ."""
    random, count = np.random.default_rng([WORLDS.index(world), *plan, methods, rows]), REPORTS[methods]

    def claims(reports: int) -> list[bool]:
        return [report(random, world, plan, methods, rows).claims_a_difference for _ in range(reports)]

    found = claims(count)
    return float(np.mean(found + claims((CLOSER_LOOK - 1) * count) if np.mean(found) > 0.04 else found))


def power(plan: Plan, methods: int, rows: int, gap: int, times: int = 1) -> float:
    """The share of its rivals that the truly better method is chosen over, and shown to beat."""
    random, count = np.random.default_rng([*plan, methods, rows, gap]), times * REPORTS[8]
    reports = (report(random, TYPICAL, plan, methods, rows, gap) for _ in range(count))
    leads = (lead for each in reports if each.choice == 0 for lead in each.leads.values())
    return sum(lead.outcome == "better" for lead in leads) / count / (methods - 1)


def regret_covers(world: World, plan: Plan, methods: int, gap: int) -> float:
    """With 408 rows. The true loss is the gap, unless the first method is chosen."""
    random, count = np.random.default_rng([WORLDS.index(world), *plan, methods, gap]), REPORTS[8]
    reports = (report(random, world, plan, methods, 408, gap) for _ in range(count))
    return sum(each.choice == 0 or (regret_of(each.leads.values()) or 0) >= gap for each in reports) / count


def half_width(plan: Plan, methods: int, rows: int) -> float:
    """The median, of the choice's intervals in the typical world."""
    random = np.random.default_rng([*plan, methods, rows])
    reports = (report(random, TYPICAL, plan, methods, rows) for _ in range(REPORTS[8]))
    return float(np.median([lead.half_width for each in reports for lead in each.leads.values()]))


def cross_validated(random: np.random.Generator, folds: int, rows: int) -> list[float]:
    """Each fold's difference between two nearest-mean classifiers, on features that are equally good."""
    signs = np.resize([-1, 1], rows)
    features = random.standard_normal((2, rows, FEATURES)) + SIGNAL * signs[:, None]
    differences = []
    for held in np.arange(rows) // 2 % folds == np.arange(folds)[:, None]:
        weights = signs[~held] @ features[:, ~held]
        first, second = ((features[:, held] @ weights[..., None])[..., 0] * signs[held] > 0).mean(axis=1)
        differences.append(100 * (first - second))
    return differences


def false_claims_of_folds(folds: int, rows: int) -> tuple[float, float]:
    """By the report's test, and by a plain t test at its level."""
    random = np.random.default_rng([folds, rows])
    samples = [cross_validated(random, folds, rows) for _ in range(REPORTS[2])]
    ours = [
        over_folds(each, folds, rows, Level.of_folds(2), 1).outcome in ("better", "worse") for each in samples
    ]
    return float(np.mean(ours)), float(np.mean(ttest_1samp(samples, 0, axis=1).pvalue < 0.04))


def show_false_claims(workers: Executor) -> float:
    """Returns the worst."""
    print(f"| equal methods | {' | '.join(PLANS)} |\n{'| --- ' * (len(PLANS) + 1)}|")
    worst, sizes = 0.0, [*zip(*product(REPORTS, (56, 277, 1500)), strict=True)]
    for world in WORLDS:
        each = [workers.map(partial(false_claims, world, plan), *sizes) for plan in PLANS.values()]
        worst = max(worst, *(rates := [*map(max, each)]))
        print(f"| {world.name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
    return worst


def show_power(workers: Executor) -> None:
    cases = [*product(REPORTS, (2, 5))]
    print(f"\n| test rows | runs | {' | '.join(f'{count} methods, gap {gap}' for count, gap in cases)} |")
    print("| --- " * 8 + "|")
    for rows, (name, plan) in product((277, 1500), PLANS.items()):
        found = [workers.submit(power, plan, methods, rows, gap) for methods, gap in cases]
        print(f"| {rows:,} | {name} | {' | '.join(f'{s.result():.0%}' for s in found)} |", flush=True)


def main() -> None:
    with ProcessPoolExecutor() as workers:
        worst = show_false_claims(workers)
        show_power(workers)
        shaped = [world for world in WORLDS if world.metric == "accuracy" and not world.collapse]
        cases = product(shaped, (Plan(3), Plan(3, max_seeds=10)), (2, 8), (1, 3))
        covered = min(workers.map(regret_covers, *zip(*cases, strict=True)))
        few, many = workers.map(partial(power, Plan(3), rows=1500, gap=5, times=CLOSER_LOOK), (4, 8))

    print("\n| folds | rows | the report | a plain t test |\n| --- | --- | --- | --- |")
    for folds, rows in product((5, 10), (100, 1000)):
        ours, plain = false_claims_of_folds(folds, rows)
        worst = max(worst, ours)
        print(f"| {folds} | {rows:,} | {ours:.1%} | {plain:.1%} |", flush=True)

    width, found = half_width(Plan(3), 8, 408), f"{few:.1%} and {many:.1%}"
    targets = {
        f"False claims, at worst: {worst:.1%} (at most 5%)": worst <= 0.05,
        f"The regret covers the true loss, at worst: {covered:.1%} (at least 95%)": covered >= 0.95,
        f"Half-width with 8 methods, 3 seeds and 408 rows: {width:.1f} (at most 5.5)": width <= 5.5,
        f"A gap of 5 found with 3 seeds, 1,500 rows, and 4 and 8 methods: {found} (at least 80%)": min(
            few, many
        )
        >= 0.8,
    }
    print("", *(f"{target}: {'met' if met else 'missed'}" for target, met in targets.items()), sep="\n")
    raise SystemExit(not all(targets.values()))


if __name__ == "__main__":
    main()
