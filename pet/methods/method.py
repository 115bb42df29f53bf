"""The interface of a method: which parameters train, in which phases, and what is shipped."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import PositiveFloat

from pet.config.typed import Options, as_plain, build
from pet.config.values import Text
from pet.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from peft import PeftConfig
    from torch import Tensor
    from torch.nn import Parameter

    from pet.models.model import Model

# Both go by name. The quotes let a method's file use them without importing torch.
Parameters = Mapping[str, "Parameter"]
Tensors = Mapping[str, "Tensor"]

_ONE_WHOLE_MODEL = {"runs_sharded": False, "runs_in_stages": False}
# For each hook, this is what a class that defines it is taken to support, unless it declares otherwise.
_UNLESS_DECLARED = {
    "attach": {"merges": False},
    "merge": {"merges": True},
    **dict.fromkeys(["phases", "penalty"], _ONE_WHOLE_MODEL),
    "prelude": _ONE_WHOLE_MODEL | {"has_prelude": True},
    "before_step": _ONE_WHOLE_MODEL | {"keeps_weights_frozen": False},
    "after_step": _ONE_WHOLE_MODEL | {"keeps_weights_frozen": False, "resumes_exactly": False},
    "state": {"resumes_exactly": True},
}


class UnknownOption(UserError):
    """The method has no such key. In a sweep, the key may be meant for the other methods."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Phase:
    """A phase is a stretch of steps with an optimizer and a schedule of its own."""

    name: str
    parameters: Parameters  # These are on the backbone's side. The head always trains.
    steps: int
    updates: bool = True  # A burn-in does not update, and only shows each gradient to `Method.after_step`.
    selectable: bool = True  # Only the last phase is selectable. It is validated and makes the history.
    final_size_from: int = 0  # Before this step the method is too large, and so no checkpoint is selected.
    lr_share: float = 1.0  # `parameters` train at this share of `optimizer.lr`.
    # Those of `parameters` that are not weights, such as gates, get these learning rates and no weight decay.
    own_lrs: Mapping[str, float] = field(default_factory=dict)


class Size(NamedTuple):
    """This counts a method's backbone-side parameters. For most methods all three counts are the same."""

    trainable: int  # This is the method's final size, which budgets and comparisons use.
    trained: int  # This is the most that are updated at any time.
    shipped: int  # The artifact holds this many.


class PeftAdapter(NamedTuple):
    """This is a delta in the form that peft saves."""

    config: PeftConfig
    tensors: dict[str, Tensor]


@dataclass
class Method(Options, ABC):
    """A subclass's fields are its options, and its YAML file holds their defaults.

    An instance serves one model, so it may keep what it adds to that model in private attributes.
    """

    name: Text
    default_lr: PositiveFloat

    # `budget` sets this option. Its YAML value is null, and its default stands in `default_<knob>`.
    knob: ClassVar[str | None] = None
    # If true, the head trains at `optimizer.lr`, and not at the learning rate that other methods give it.
    head_follows_lr: ClassVar[bool] = False
    rewrites_weights: ClassVar[bool] = False  # If true, `attach` may read or change the pretrained weights.
    # If true, attaching it leaves the model's outputs as they were, so the frozen model's probe suits it.
    starts_as_pretrained: ClassVar[bool] = True
    merges: ClassVar[bool] = True  # If true, `merge` leaves a plain transformers model.
    has_peft_adapter: ClassVar[bool] = False  # If true, `peft_adapter` returns an adapter.
    # If true, a phase computes its initial values, so it can't continue an adapter that peft saved.
    computes_start: ClassVar[bool] = False
    # If true, it runs under hardware=fsdp, where a pretrained matrix is whole only within its block's pass.
    runs_sharded: ClassVar[bool] = True
    # If true, it runs under hardware=pipeline, where the weights of the other stages are placeholders.
    runs_in_stages: ClassVar[bool] = True
    # If true, it leaves frozen weights alone within a phase, so that pet may compute with copies of them.
    keeps_weights_frozen: ClassVar[bool] = True
    resumes_exactly: ClassVar[bool] = True  # If true, `state` holds all that `after_step` has noted.

    def __init_subclass__(cls) -> None:
        """Withdraw the support that a newly defined hook could break, unless the class declares it."""
        mixins = (base for base in cls.__bases__ if not issubclass(base, Method))
        own = {*vars(cls), *(name for base in mixins for name in dir(base))}
        for hook in (hook for hook in _UNLESS_DECLARED if hook in own):
            for name in _UNLESS_DECLARED[hook].keys() - own:
                setattr(cls, name, _UNLESS_DECLARED[hook][name])

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        own = [field.name for field in fields(cls)]
        if unknown := next((key for key in options if key not in own), None):
            names = [key for key in own if key != "name"]
            # A short name has too few letters to be found by likeness, so `rank` finds `r` as its prefix.
            near = next((key for key in names if unknown.startswith(key)), unknown)
            hint = did_you_mean(near, names).replace("mean ", "mean peft.")
            hint = " Did you mean optimizer.lr?" if unknown == "lr" else hint
            name, keys = options.get("name"), ", ".join(f"peft.{key}" for key in names)
            message = f"Unknown key peft.{unknown} for peft={name}.{hint} Its keys are {keys}."
            raise UnknownOption(message, unknown)
        return build(cls, options, "peft.")

    def options(self) -> dict[str, Any]:
        """Return what defines the method in a run's identity, which has the learning rate already."""
        return {key: value for key, value in as_plain(self).items() if key != "default_lr"}

    # Training

    def attach(self, model: Model) -> None:
        """Add the method's layers.

        To check and size a job, this is also called on meta models. Work that reads the weights belongs in
        `phases`, where it also counts toward the run's cost.
        """

    @abstractmethod
    def parameters(self, model: Model) -> Parameters:
        """Return the backbone-side parameters that can change."""

    def reach(self, model: Model) -> Parameters:
        """Return every tensor in which an entry may change, whichever entries the method will choose."""
        return self.parameters(model)

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        """Yield the phases. Each is asked for when the one before has run, and so can depend on that."""
        yield Phase("training", self.parameters(model), steps)

    def before_step(self, model: Model, phase: Phase, step: int) -> None:
        """Draw any noise here, so that it holds for all the step's micro-batches and leaves dropout alone."""

    def penalty(self, model: Model, phase: Phase) -> Tensor | None:
        """Return a term that is added once to each step's loss."""
        return None

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        """Act while the step's gradient, summed over micro-batches and processes, is still in place."""

    # Resuming

    def state(self, model: Model) -> Tensors:
        """Return what the method has noted in the steps so far. A checkpoint has the parameters already."""
        return {}

    def load_state(self, model: Model, state: Tensors) -> None:
        """Restore what `state` returned. This is called after `attach` and before `phases`.

        The phases that are over are skipped, and then the parameters get their saved values.
        """

    # Size

    def size(self, model: Model) -> Size:
        total = count(self.parameters(model))
        return Size(total, total, total)

    def extra_parameters(self, model: Model) -> int:
        """Count the most parameters that it holds besides those that train, for the memory estimate."""
        return 0

    def positions(self, model: Model) -> int:
        """Count the model's positions that the method takes away from the rows."""
        return 0

    def ceiling(self, model: Model) -> int:
        """Return the largest sensible value of the knob on this model, before the method is attached."""
        name = type(self).__name__
        raise UserError(f"A budget needs the largest value of {name}'s knob. Give the class a `ceiling`.")

    def knob_values(self, model: Model) -> Sequence[int]:
        """List the values among which a budget chooses, from the smallest size to the largest."""
        return range(1, max(1, self.ceiling(model)) + 1)

    def resized(self, value: float) -> Self:
        assert self.knob
        return replace(self, **{self.knob: value})  # type: ignore[arg-type]

    def sized_to(self, limit: int, meta_model: Callable[[], Model]) -> tuple[Self, bool]:
        """Return the largest size within `limit`, or else the smallest, and whether it is at its ceiling."""
        values = self.knob_values(meta_model())
        low, high = 0, len(values) - 1
        while low < high:
            # This doubles first, because the answer is mostly small, and a trial builds layers of its size.
            place = min(2 * low + 1, (low + high + 1) // 2)
            if self.resized(values[place]).size_on(meta_model()).trainable <= limit:
                low = place
            else:
                high = place - 1
        return self.resized(values[low]), low == len(values) - 1

    def size_on(self, meta_model: Model) -> Size:
        """Return the size on a meta model, which this uses up. The method itself stays unattached."""
        trial = replace(self)
        trial.attach(meta_model)
        return trial.size(meta_model)

    # Shipping

    def delta(self, model: Model) -> Tensors:
        """Return what the artifact holds besides the head."""
        return self.parameters(model)

    def load_delta(self, model: Model, delta: Tensors) -> None:
        """Restore what `delta` returned, after `attach`. Raise ValueError for tensors that don't fit."""
        copy_into(self.delta(model), delta)

    def merge(self, model: Model) -> None:
        """Fold the delta into the weights, and leave a plain transformers model."""

    def peft_adapter(self, model: Model) -> PeftAdapter | None:
        return None

    def skip_to_last_phase(self, model: Model) -> None:
        """Become as costly as in the last phase without running the others, so that it can be profiled."""


def count(tensors: Tensors) -> int:
    return sum(tensor.numel() for tensor in tensors.values())


def copy_into(tensors: Tensors, values: Tensors) -> None:
    """Copy the values into the tensors, or raise ValueError if their names or shapes differ."""
    for name in sorted({*tensors, *values}):
        if name not in tensors or name not in values or tensors[name].shape != values[name].shape:
            raise ValueError(f"the tensor {name} does not fit the model")
    for name, tensor in tensors.items():
        tensor.detach().copy_(values[name])
