"""What can't work together, found on a model that has shapes and no weights, before anything is loaded."""

from pet.errors import UserError
from pet.job.plan import Plan
from pet.methods import Method
from pet.models.model import Model


def refuse_misfits(plan: Plan, meta_model: Model, method: Method) -> None:
    """`method` is attached to the skeleton."""
    reach = {*method.reach(meta_model).values()}
    if not reach and not meta_model.always_trained():
        raise UserError(
            f"peft={method.name} would train nothing: a model that writes text has no new head. "
            "Try peft=lora, or train.epochs=0 with it for the untuned model."
        )
    if (
        not plan.build.pretrained
        and not plan.start
        and not {*meta_model.pretrained_matrices()} <= {*method.parameters(meta_model).values()}
    ):
        raise UserError(
            f"peft={method.name} would freeze the random weights of model.pretrained=false. Use peft=full."
        )
    if meta_model.shapes[0].writing:
        _refuse_for_writing(plan)
    for part in plan.schedule.max_grad_norms.keys() - {"embeddings"}:
        if getattr(meta_model.architecture, part) is None:
            raise UserError(f"{plan.pretrained.name} has no {part}. Drop train.max_grad_norms.{part}.")
    if plan.build.quantize and changes_linear_layers(meta_model, method):
        raise UserError(
            f"peft={method.name} changes the linear layers themselves, which model.quantize freezes. "
            "Use a method that adds parameters, such as peft=lora, or model.dtype=bf16."
        )
    if plan.hardware.sharded:
        _refuse_what_cannot_be_sharded(plan, meta_model, method)
    if plan.hardware.staged:
        _refuse_what_cannot_be_staged(plan, meta_model, method)


def changes_linear_layers(meta_model: Model, method: Method) -> bool:
    layers = map(meta_model.network.get_submodule, meta_model.find_layers(["all"]))
    own = (p for layer in layers for p in getattr(layer, "base_layer", layer).parameters(recurse=False))
    return not {*method.reach(meta_model).values()}.isdisjoint(own)


def refuse_rounded_merge(plan: Plan, continues: bool) -> None:
    build = plan.build
    if plan.start and build.is_low_precision and (plan.start.earlier.has_merged or not continues):
        raise UserError(
            f"init_from would be merged into weights of {build.quantize or build.dtype}, which would round "
            "it away. Write it with `pet export --merge`, and set model.name to that folder."
        )


def _refuse_for_writing(plan: Plan) -> None:
    config = plan.config
    if config.model.head_init:
        raise UserError("model.head_init has no effect: a model that writes text has no new head. Drop it.")
    if config.train.sampler == "balanced":
        raise UserError("train.sampler=balanced needs classes, and the labels are texts. Use random.")


def _refuse_what_cannot_be_sharded(plan: Plan, meta_model: Model, method: Method) -> None:
    config, hint = plan.config, "Use hardware=ddp"
    if not method.runs_sharded:
        raise UserError(
            f"peft={method.name} works on whole pretrained matrices, which hardware=fsdp cuts up. {hint}."
        )
    if plan.build.quantize:
        raise UserError(f"hardware=fsdp can't cut up quantized weights. {hint}, or model.dtype=bf16.")
    if config.train.micro_batch_size == "auto":
        raise UserError(
            "hardware=fsdp can't repeat a pass that ran out of memory. Give train.micro_batch_size a number."
        )
    if {*meta_model.pretrained_matrices()} & {*method.parameters(meta_model).values()}:
        if any(segment.optimizer.name == "adafactor" for segment in plan.schedule.segments):
            raise UserError(f"adafactor can't update sharded matrices. {hint}, or optimizer=adamw.")
        if plan.hardware.precision == "fp16":
            raise UserError(f"fp16 can't train sharded matrices. {hint}, or another hardware.precision.")


def _refuse_what_cannot_be_staged(plan: Plan, meta_model: Model, method: Method) -> None:
    config, hardware = plan.config, plan.hardware
    drops = [
        key for key, value in meta_model.network.config.to_dict().items() if "layerdrop" in key and value
    ]
    reasons = {
        f"run peft={method.name}, which works across the blocks. Use hardware=ddp, or another method": (
            not method.runs_in_stages
        ),
        "load only a stage of quantized weights. Use model.dtype=bf16": plan.build.quantize,
        "repeat a pass that ran out of memory. Give train.micro_batch_size a number": (
            config.train.micro_batch_size == "auto"
        ),
        "scale the loss for fp16. Use hardware.precision=bf16 or fp32": hardware.precision == "fp16",
        "compile a stage. Drop hardware.compile": config.hardware.compile,
        "send between two stages on one GPU. Name each in hardware.devices once": (
            hardware.gpu and hardware.backend != "nccl"
        ),
        f"drop layers at random. Set {' '.join(f'+model.config.{key}=0' for key in drops)}": drops,
    }
    for reason, holds in reasons.items():
        if holds:
            raise UserError(f"hardware=pipeline can't {reason}.")
