"""A method's and a model's settings in words, for a plan, a listing or a model card."""

import json
from typing import Any

from pet.formatting.wording import counted
from pet.methods import Method
from pet.models.options import ModelOptions

FIT_NOTES = {
    "fits": "",
    "no_knob": "has no size to set",
    "at_ceiling": "at its largest sensible size",
    "over": "over the budget at its nearest size",
}


def method_options(method: Method) -> list[str]:
    return [f"{key}={_plain(value)}" for key, value in method.options().items() if key != "name"]


def option_facts(options: ModelOptions) -> list[str]:
    facts = {
        "from scratch": not options.pretrained,
        " ".join(f"{key}={_plain(value)}" for key, value in options.config.items()): options.config,
        f"a BPE tokenizer of up to {options.bpe or 0:,} tokens": options.bpe,
        f"frozen matrices in {options.dtype}": options.pretrained and options.dtype not in ("auto", "fp32"),
        f"linear layers in {options.quantize}": options.quantize,
        f"{options.pooling} pooling": options.pooling,
        counted(len(options.added_tokens), "added token"): options.added_tokens,
    }
    return [fact for fact, holds in facts.items() if holds]


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_plain, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
