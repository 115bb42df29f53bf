"""`build_model`: the one way from a job's plan or from an artifact to a model that is ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import torch

from pet.artifacts.initial_weights import InitialWeights
from pet.artifacts.packing_check import packing_mismatch
from pet.artifacts.saved_weights import attach
from pet.data.batches import Examples
from pet.errors import UserError
from pet.hardware.process_group import ProcessGroup
from pet.methods import Method
from pet.models.loading import ModelLoader
from pet.models.model import Model
from pet.models.storage import DTYPES
from pet.system.logs import log


class Placer(Protocol):
    """A placer puts a model on its device, as every strategy does."""

    device: torch.device
    splits_model: ClassVar[bool]

    @property
    def group(self) -> ProcessGroup: ...

    def apply(self, model: Model, method: Method) -> None: ...


@dataclass(frozen=True)
class ModelRecipe:
    loader: ModelLoader
    method: Method
    seed: int
    initial: InitialWeights | None = None
    packing: Literal["auto", True, False] = "auto"
    activation_checkpointing: bool = False
    compile: bool = False
    exact: bool = False  # If so, low-precision weights become the fp32 values that they stand for.

    def loads_as_stored(self, splits_model: bool) -> bool:
        """Say whether the matrices keep their file's type until they are placed.

        That serves a job that holds them in 16 bits or splits them, and a trained adapter, whose memory would
        else peak as it loads. A method that rewrites them first needs their final type, unless each matmul
        would round them to 16 bits anyway. Merging earlier weights into 16 bits would lose the small changes.
        """
        options, precision = self.loader.options, self.loader.precision
        if self.exact or (self.initial and self.initial.merges):
            return False
        if options.dtype == "auto" and precision != "fp32":
            return True
        is_trained = self.initial is not None and self.method.has_peft_adapter
        gains = splits_model or is_trained or options.storage(precision) != "fp32"
        return gains and not self.method.rewrites_weights

    def why_not_packed(self, model: Model, mismatch: str | None = None) -> str | None:
        """Give the reason why the model must run padded, and refuse one that was asked to run packed."""
        if (reason := model.passes.why_not_packed() or mismatch) and self.packing is True:
            raise UserError(f"hardware.packing=true, but {reason}. Set hardware.packing=auto to run padded.")
        return reason


def build_model(recipe: ModelRecipe, placer: Placer, samples: Sequence[Examples] | None = ()) -> Model:
    """Load the model, attach the method, place it, and put it on the padding-free path if that proves exact.

    The proof takes made-up rows and some of each sample. With None for those, the path is taken on trust.
    """
    loader, method, initial = recipe.loader, recipe.method, recipe.initial
    new_head, as_stored = not (initial and initial.keeps_head), recipe.loads_as_stored(placer.splits_model)
    model = loader.load(recipe.seed, new_head, placer.device, as_stored, recipe.exact)
    if initial:
        initial.apply(model, method, recipe.seed)
    else:
        attach(method, model, recipe.seed)
    placer.apply(model, method)

    packed = recipe.packing is not False and _runs_packed(recipe, model, placer, samples)
    model.passes.configure(packed, placer.device, DTYPES[loader.precision])
    if recipe.activation_checkpointing:
        model.passes.checkpoint_activations()
    if recipe.compile:
        log.info("Compiling makes the first step and the first validation slow.")
        model.passes.compile()
    return model


def _runs_packed(
    recipe: ModelRecipe, model: Model, placer: Placer, samples: Sequence[Examples] | None
) -> bool:
    reason = recipe.why_not_packed(model)
    if samples is None:
        return not reason
    if not reason:
        own = packing_mismatch(model, samples, placer.device, can_recover=not placer.splits_model)
        reason = recipe.why_not_packed(model, next(filter(None, placer.group.all_gather(own)), None))
    if reason:
        tell = log.info if model.architecture.is_recurrent else log.warning
        tell(f"Running padded, in micro-batches of like length: {reason}.")
    return not reason
