"""From the command's overrides to one composed config for each combination. It imports no torch."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext

from pet.config.command import SWEEP_KEYS, Command, as_typed, key_of, left_to_preset
from pet.config.compose import compose
from pet.config.loader import method_keys
from pet.config.schema import Config
from pet.errors import UserError
from pet.methods import UnknownOption, load_method
from pet.runs.result import Repeat

MOST_JOBS = 20_000
_OF_METHOD = ("peft", "experiment")


@dataclass(frozen=True)
class Request:
    command: Command  # It has this job's overrides.
    varied: frozenset[str]  # These keys differ between the jobs of the sweep.
    config: Config
    cluster_gpus: float | None = None  # A job that will run on another machine gets this many GPUs there.
    result_to_replace: str | None = None  # See `pet.job.completion`.

    @property
    def arguments(self) -> list[str]:
        return as_typed(self.command, self.command.overrides, self.config.policies)

    def name(self, *without: str) -> str:
        return _name(self.command, self.varied - {*without}) or f"peft={self.config.peft.get('name')}"

    def at(self, lr: float, repeat: Repeat) -> "Request":
        config = replace(self.config, seed=repeat.seed, optimizer=replace(self.config.optimizer, lr=lr))
        moved = self._with({"optimizer.lr": lr, "seed": repeat.seed}, config)
        return moved if repeat.fold is None else moved.in_fold(repeat.fold)

    def in_fold(self, fold: int) -> "Request":
        config = replace(self.config, data=replace(self.config.data, fold=fold))
        return self._with({"data.fold": fold}, config)

    def _with(self, new: Mapping[str, float], config: Config) -> "Request":
        overrides = [text for text in self.command.overrides if key_of(text) not in new]
        overrides += [f"{key}={value!r}" for key, value in new.items()]
        command = replace(self.command, overrides=overrides)
        return Request(command, self.varied | {*new}, config, self.cluster_gpus)


def requests_of(
    command: Command, params: Mapping[str, Any], arguments: Sequence[str], context: HydraContext
) -> list[Request]:
    """Return a request for each job. `params` are a preset's sweep, which the arguments override by key."""
    texts = [*left_to_preset(params, arguments), *arguments]
    parsed = OverridesParser.create(context.config_loader).parse_overrides(texts)
    # Of two overrides of one key, the later counts.
    choices = {each.get_key_element(): _choices(each) for each in parsed}
    _refuse_too_many(math.prod(map(len, choices.values())))
    combinations = [*product(*([f"{key}={value}" for value in values] for key, values in choices.items()))]
    if not combinations:
        empty = next(o for o in parsed if o.is_sweep_override() and not list(o.sweep_string_iterator()))
        raise UserError(f"{empty.input_line} gives no value, so the sweep has no job. Change it.")
    varied = frozenset(key_of(column[0]) for column in zip(*combinations, strict=True) if len({*column}) > 1)
    if single := sorted(varied & {*SWEEP_KEYS, "dry_run"}):
        raise UserError(f"{single[0]} holds for the whole sweep. Give it one value.")

    requests: dict[tuple[str, ...], Request] = {}
    unused: dict[str, UnknownOption] = {}
    dropped: dict[tuple[str, ...], set[str]] = defaultdict(set)  # It goes by the method's overrides.
    for overrides in combinations:
        known = dropped[tuple(text for text in overrides if text.lstrip("+~").startswith(_OF_METHOD))]
        own = [text for text in overrides if text not in known]
        request = _request(replace(command, overrides=own, multirun=False), varied, unused)
        if request.config.is_trial:
            raise UserError(f"seed={request.config.seed} is kept for the trials of tune. Choose another.")
        known |= {*own} - {*request.command.overrides}
        requests.setdefault(tuple(request.command.overrides), request)
    used = {key_of(text) for overrides in requests for text in overrides}
    for key in [key for key in unused if key not in used]:
        # A preset's key may be for a method that the command has left out.
        if key in map(key_of, arguments) or key not in method_keys(command):
            raise UserError(f"No method in the sweep has {key}. {unused[key]}")
    data = [request.config.data for request in requests.values()]
    _refuse_too_many(sum(each.folds or 1 for each in data if each.all_folds))
    return [each for request in requests.values() for each in _folds_of(request)]


def _choices(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if not override.is_discrete_sweep():
        raise UserError(f"{override.input_line} is a continuous range. List values, or use another sweeper.")
    return [*islice(override.sweep_string_iterator(), MOST_JOBS + 1)]


def _refuse_too_many(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise UserError(f"This sweep has more than {MOST_JOBS:,} jobs, the limit. Give fewer values.")


def _folds_of(request: Request) -> list[Request]:
    data = request.config.data
    return [*map(request.in_fold, range(data.folds or 0))] if data.all_folds else [request]


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error}\nThat is in the job {name}." if name else str(error)) from error


def _request(command: Command, varied: frozenset[str], unused: dict[str, UnknownOption]) -> Request:
    """Compose a request without the `peft.` keys that its method lacks, and add those to `unused`."""
    with blaming(_name(command, varied)):
        while True:
            config = compose(command)
            try:
                load_method(config.peft, budgeted=config.budget is not None)
            except UnknownOption as error:
                theirs = [t for t in command.overrides if key_of(t).split(".")[:2] == ["peft", error.key]]
                if not theirs:
                    raise
                unused |= {key_of(text): error for text in theirs}
                command = replace(command, overrides=[t for t in command.overrides if t not in theirs])
            else:
                return Request(command, varied, config)


def _name(command: Command, keys: frozenset[str]) -> str:
    chosen = [text for text in command.overrides if key_of(text) in keys]
    return " ".join(word for word in as_typed(command, chosen)[-len(chosen) :] if chosen)
