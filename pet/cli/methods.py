"""`pet methods KEY=VALUE...`: each method's idea, options and size on a model."""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pet.config.budget import Budget
from pet.config.command import Command, key_of, tidy
from pet.config.compose import compose
from pet.config.loader import choices
from pet.config.schema import Config
from pet.errors import UserError
from pet.job.max_length import LEAST
from pet.methods import Method, fit_to_budget, load_method
from pet.models.options import ModelOptions, ModelSource
from pet.models.pretrained import PretrainedSource, find_pretrained
from pet.system.logs import log
from pet.tasks import Tasks
from pet.terminal.console import out
from pet.terminal.methods import Listing, show_methods
from pet.terminal.progress import working_on

if TYPE_CHECKING:
    from pet.models.loading import ModelLoader

_HELP = """\
usage: pet methods [--config-dir DIR] [KEY=VALUE ...]

List each method with its idea, its options and its size on a model. It reads no weights and no data.

  pet methods model=minilm budget=0.5%     every method, sized to a budget
  pet methods peft=lora peft.r=16          one method, with options"""


def methods(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        out.print(_HELP)
        return
    command = tidy(arguments)
    if command.multirun:
        raise UserError("pet methods lists the methods for one model and one budget. Drop -m.")
    config = compose(command)
    keys = [key_of(override) for override in command.overrides]
    one = any(key == "peft_method" or key.startswith("peft.") for key in keys)
    nodes = [config.peft] if one else [_method_node(command, n) for n in choices(command, "peft_method")]
    loaded = [load_method(node, budgeted=config.budget is not None) for node in nodes]

    if (model := config.model).bpe:
        raise UserError(
            f"The size of {model.name} depends on the tokenizer that it trains on your data. "
            "To see it, add dry_run=true to the command that trains it."
        )
    try:
        pretrained = find_pretrained(model.name, model.revision, False, model.trust_remote_code)
    except UserError as error:
        if any(key.startswith("model") for key in keys):
            raise
        log.warning(f"Sizes are left out. {error}")
        show_methods([Listing(method, _idea(method)) for method in loaded])
        return
    with working_on("Sizing the methods"):
        from pet.models.loading import ModelLoader

        source, length = ModelSource(pretrained, ModelOptions.of(config)), config.data.max_length
        loader = ModelLoader(source, _any_task(pretrained).heads, LEAST if length == "auto" else length)
        if length != "auto":
            loader.check_length()
        listings = [_sized(method, config, loader, strict=one) for method in loaded]
    show_methods(listings, pretrained.name, loader.meta_model().backbone_size)


def _any_task(pretrained: PretrainedSource) -> Tasks:
    """Return a task that suits the model. No size depends on the head, so the user's task is not read."""
    overrides = ["task=multi30k"] if pretrained.settings.get("is_encoder_decoder") else []
    return Tasks(compose(tidy(overrides)).task)


def _method_node(command: Command, name: str) -> dict[str, Any]:
    return compose(replace(command, overrides=[*command.overrides, f"peft_method={name}"])).peft


def _sized(method: Method, config: Config, loader: "ModelLoader", strict: bool) -> Listing:
    try:
        fit = None
        if config.budget is not None:
            method, fit = fit_to_budget(method, Budget.parse(config.budget), loader.meta_model)
        size = method.size_on(loader.meta_model())
    except UserError as error:
        if strict:
            raise
        return Listing(method, _idea(method), refusal=str(error))
    return Listing(method, _idea(method), size, fit.record(size.trainable) if fit else None)


def _idea(method: Method) -> str:
    text = inspect.getdoc(sys.modules[type(method).__module__]) or ""
    return " ".join(text.partition("\n\n")[0].split())
