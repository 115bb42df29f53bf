"""Ways of fine-tuning, one file each.

A method imports torch and peft inside the functions that use them, so that its options can be checked, and
mistakes reported, without waiting for those imports.
"""

from collections.abc import Mapping
from typing import Any

from pet.config.typed import locate
from pet.errors import UserError
from pet.methods.budget import Fit, fit_to_budget
from pet.methods.method import Method, PeftAdapter, Phase, Size, UnknownOption, copy_into, count
from pet.methods.sparse import BurnIn, Sparse

__all__ = [
    "BurnIn",
    "Fit",
    "Method",
    "PeftAdapter",
    "Phase",
    "Size",
    "Sparse",
    "UnknownOption",
    "copy_into",
    "count",
    "fit_to_budget",
    "load_method",
]


def load_method(node: Mapping[str, Any], budgeted: bool = False) -> Method:
    """Build the method that the config's `peft` node describes, at its default size unless one is given."""
    options = dict(node)
    cls = locate(str(options.pop("_target_", None)), Method, "peft._target_")  # type: ignore[type-abstract]
    if not cls.__module__.startswith("pet."):  # It may call peft, which would import this without the guard.
        from pet.models.quantization import import_bitsandbytes

        import_bitsandbytes()
    if cls.knob:
        default = options.pop(f"default_{cls.knob}", None)
        if options.get(cls.knob) is None:
            options[cls.knob] = default
    method = cls.from_options(options)
    if budgeted and method.knob and node.get(method.knob) is not None:
        knob = f"peft.{method.knob}={node[method.knob]}"
        raise UserError(f"budget and {knob} both set the size of peft={method.name}. Drop one of them.")
    return method
