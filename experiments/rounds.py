"""Measuring contenders in turns, each time in a new process, so that a busy machine slows them alike."""

import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import TypeVar

import pet
from pet.config.command import tidy
from pet.config.compose import compose
from pet.plan import plan_job

T = TypeVar("T")


def in_rounds(
    contenders: Mapping[str, Callable[[list[str]], T]], overrides: list[str], repeats: int
) -> dict[str, list[T]]:
    try:
        plan = plan_job(compose(tidy(overrides)))
    except pet.UserError as error:
        raise SystemExit(str(error)) from None
    print(f"{plan.config.task.name}, {plan.checkpoint.name}, {plan.recipe.steps} steps, {plan.hardware}")

    measured: dict[str, list[T]] = {name: [] for name in contenders}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for repeat in range(1, repeats + 1):
            for name, contender in contenders.items():
                measured[name].append(pool.submit(_quietly, contender, overrides).result())
                print(f"round {repeat}: {name}: {measured[name][-1]}", flush=True)
    return measured


def summary(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _quietly(contender: Callable[[list[str]], T], overrides: list[str]) -> T:
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return contender([*overrides, f"output_dir={scratch}"])
