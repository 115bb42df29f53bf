"""What can't work together, found on a meta model before any weights are loaded."""

from dataclasses import replace
from importlib.util import find_spec

from pet.artifacts.initial_weights import InitialWeights
from pet.errors import UserError
from pet.job.plan import Plan
from pet.methods import Method
from pet.models.compiling import require_compiler
from pet.models.loading import ModelLoader
from pet.models.model import Model

_TRACKERS = {"tensorboard": "tensorboard", "mlflow": "mlflow-skinny sqlalchemy alembic"}


def check_job(plan: Plan, meta_model: Model, method: Method) -> None:
    """Raise UserError for the first conflict. `method` is attached to the model."""
    options, trained = plan.model.options, {*method.parameters(meta_model).values()}
    if not method.reach(meta_model) and not meta_model.always_trained():
        raise UserError(
            f"peft={method.name} would train nothing: a generative model has no new head. "
            "Try peft=lora, or train.epochs=0 with it for the untuned model."
        )
    if not (options.pretrained or plan.initial or {*meta_model.pretrained_matrices()} <= trained):
        raise UserError(
            f"peft={method.name} would freeze the random weights of model.pretrained=false. Use peft=full."
        )
    for head in plan.tasks.heads:
        head.check(plan.config)
    for part in plan.schedule.max_grad_norms.keys() - {"embeddings"}:
        if getattr(meta_model.architecture, part) is None:
            raise UserError(f"{plan.model.pretrained.name} has no {part}. Drop train.max_grad_norms.{part}.")
    if options.quantize and changes_linear_layers(meta_model, method):
        raise UserError(
            f"peft={method.name} changes the linear layers themselves, which model.quantize freezes. "
            "Use a method that adds parameters, such as peft=lora, or model.dtype=bf16."
        )
    if (tracker := plan.config.tracker) and not find_spec(tracker):
        raise UserError(f"tracker={tracker} needs its library. Run `pip install {_TRACKERS[tracker]}`.")
    if plan.config.hardware.compile and plan.hardware.present:
        require_compiler(plan.hardware.device == "cuda")


def checked_initial_weights(plan: Plan, loader: ModelLoader, meta_model: Model) -> InitialWeights | None:
    """Check the weights of `init_from`, and find out whether the method trains them on."""
    if plan.initial is None:
        return None
    plan.initial.check_head(meta_model)
    initial = replace(
        plan.initial, continues=plan.initial.saved.continued_by(plan.method, loader.meta_model())
    )
    if (options := plan.model.options).is_low_precision and initial.merges:
        raise UserError(
            f"init_from would be merged into weights of {options.quantize or options.dtype}, which would "
            "round it away. Write it with `pet export --merge`, and set model.name to that folder."
        )
    return initial


def changes_linear_layers(meta_model: Model, method: Method) -> bool:
    layers = map(meta_model.network.get_submodule, meta_model.find_layers(["all"]))
    own = (p for layer in layers for p in getattr(layer, "base_layer", layer).parameters(recurse=False))
    return not {*method.reach(meta_model).values()}.isdisjoint(own)
