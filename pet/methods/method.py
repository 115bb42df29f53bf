"""The interface of a method: which values may move, in which phases, and what is shipped."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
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


_ONE_WHOLE_MODEL = {"runs_sharded": False, "runs_in_stages": False}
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
    """In a sweep, this key is for the other methods."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Phase:
    """A stretch of steps with an optimizer and a schedule of its own."""

    name: str
    parameters: Mapping[str, Parameter]  # On the backbone's side. The head always trains.
    steps: int
    # False for a burn-in, which only shows each step's gradient to `Method.after_step`.
    updates: bool = True
    # True for the last phase alone: it is validated and makes the history.
    selectable: bool = True
    # The step from which the method has its final size. No earlier checkpoint is selected.
    final_size_from: int = 0
    # The share of `optimizer.lr` at which `parameters` train.
    lr_share: float = 1.0
    # Those of `parameters` that are no weights, such as gates, with a rate of their own and no weight decay.
    own_lrs: Mapping[str, float] = field(default_factory=dict)


class Size(NamedTuple):
    """Counts of backbone-side values. For most methods all three are the same."""

    trainable: int  # At the method's final size. Budgets and comparisons use this one.
    trained: int  # The most that are updated at any time.
    shipped: int  # In the artifact.


class PeftAdapter(NamedTuple):
    """A delta in the form that peft saves."""

    config: PeftConfig
    tensors: dict[str, Tensor]


@dataclass
class Method(Options, ABC):
    """A subclass's fields are its options, and its YAML file holds their defaults.

    An instance serves one model, so it may keep what it adds to that model in private attributes.
    """

    name: Text
    default_lr: PositiveFloat

    # The option that `budget` sets. Its YAML value is null, and its default stands in `default_<knob>`.
    knob: ClassVar[str | None] = None
    # Whether the head trains at `optimizer.lr`, and not at the rate that all other methods give it.
    head_follows_lr: ClassVar[bool] = False
    # Whether `attach` may compute with the pretrained weights, or change them.
    rewrites_weights: ClassVar[bool] = False
    # Whether `merge` leaves a plain transformers model.
    merges: ClassVar[bool] = True
    # Whether `peft_adapter` gives one.
    has_peft_adapter: ClassVar[bool] = False
    # Whether it runs under hardware=fsdp, where a pretrained matrix is whole only within its block's pass.
    runs_sharded: ClassVar[bool] = True
    # Whether it runs under hardware=pipeline, where the weights of the other stages are placeholders.
    runs_in_stages: ClassVar[bool] = True
    # Whether it leaves frozen weights alone within a phase, so that pet may compute with copies of them.
    keeps_weights_frozen: ClassVar[bool] = True
    # Whether `state` holds all that `after_step` has noted.
    resumes_exactly: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        """Give a class that adds a hook the cautious values, for whatever it does not declare itself."""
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
            keys = [f"peft.{key}" for key in names]
            # `rank` for `r`: a short name has too few letters to be found by likeness.
            near = next((key for key in names if unknown.startswith(key)), unknown)
            hint = did_you_mean(near, names).replace("mean ", "mean peft.")
            hint = " Did you mean optimizer.lr?" if unknown == "lr" else hint
            name = options.get("name")
            raise UnknownOption(
                f"Unknown key peft.{unknown} for peft={name}.{hint} Its keys are {', '.join(keys)}.", unknown
            )
        return build(cls, options, "peft.")

    def options(self) -> dict[str, Any]:
        """What defines the method in a run's identity. The rate is there already, as the effective one."""
        return {key: value for key, value in as_plain(self).items() if key != "default_lr"}

    # Training

    def attach(self, model: Model) -> None:
        """Add the method's layers.

        To check and size a job, this is also called on models without values. Work that reads the weights
        belongs in `phases`, where it also counts toward the run's cost.
        """

    @abstractmethod
    def parameters(self, model: Model) -> Mapping[str, Parameter]:
        """The backbone-side values that can change, by name."""

    def reach(self, model: Model) -> Mapping[str, Parameter]:
        """The tensors in which a value may change, whichever the method will choose."""
        return self.parameters(model)

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        """Each phase is asked for when the one before has run, so it can depend on what happened there."""
        yield Phase("training", self.parameters(model), steps)

    def before_step(self, model: Model, phase: Phase, step: int) -> None:
        """The place to draw noise: it holds for all of the step's micro-batches, and leaves dropout alone."""

    def penalty(self, model: Model, phase: Phase) -> Tensor | None:
        """Added once to each step's loss."""
        return None

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        """Called while the step's gradient, summed over micro-batches and processes, is still in place."""

    # Resuming

    def state(self, model: Model) -> Mapping[str, Tensor]:
        """What the steps so far have told the method. A checkpoint has the parameters already."""
        return {}

    def load_state(self, model: Model, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`, after `attach`. Called before `phases`.

        The phases that are over are skipped, and then the parameters get their saved values.
        """

    # Size

    def size(self, model: Model) -> Size:
        values = count(self.parameters(model))
        return Size(values, values, values)

    def extra_parameters(self, model: Model) -> int:
        """The most that it holds besides those that train, for the estimate of its memory."""
        return 0

    def positions(self, model: Model) -> int:
        """How many of the model's positions it takes from the rows."""
        return 0

    def ceiling(self, model: Model) -> int:
        """The largest sensible value of the knob on this model, before the method is attached."""
        raise UserError(
            f"{type(self).__name__} has a knob, so a budget needs its largest value. "
            "Give the class a `ceiling`."
        )

    def resized(self, value: float) -> Self:
        assert self.knob
        return replace(self, **{self.knob: value})  # type: ignore[arg-type]

    def sized_to(self, limit: int, meta_model: Callable[[], Model]) -> tuple[Self, bool]:
        """The largest with at most `limit` values, or else the smallest; and whether it is at its ceiling."""
        low, ceiling = 1, self.ceiling(meta_model())
        high = ceiling
        while low < high:
            # Doubling first, because the answer is mostly small, and a trial builds layers of its size.
            value = min(2 * low, (low + high + 1) // 2)
            if self.resized(value).size_on(meta_model()).trainable <= limit:
                low = value
            else:
                high = value - 1
        return self.resized(low), low >= ceiling

    def size_on(self, meta_model: Model) -> Size:
        """The size on a model that is used up by this. The method itself stays unattached."""
        trial = replace(self)
        trial.attach(meta_model)
        return trial.size(meta_model)

    # Shipping

    def delta(self, model: Model) -> Mapping[str, Tensor]:
        """What the artifact holds besides the head."""
        return self.parameters(model)

    def load_delta(self, model: Model, delta: Mapping[str, Tensor]) -> None:
        """The inverse of `delta`, after `attach`. Raises ValueError for tensors that don't fit."""
        copy_into(self.delta(model), delta)

    def merge(self, model: Model) -> None:
        """Fold the delta into the weights, and leave a plain transformers model."""

    def peft_adapter(self, model: Model) -> PeftAdapter | None:
        return None

    def skip_to_last_phase(self, model: Model) -> None:
        """Become as costly as in that phase, without running those before it. For a profile."""


def count(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors.values())


def copy_into(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Raises ValueError unless the names and the shapes are the same."""
    for name in sorted({*tensors, *values}):
        if name not in tensors or name not in values or tensors[name].shape != values[name].shape:
            raise ValueError(f"the tensor {name} does not fit the model")
    for name, tensor in tensors.items():
        tensor.detach().copy_(values[name])
