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


def option_facts(build: ModelOptions) -> list[str]:
    facts = {
        "from scratch": not build.pretrained,
        " ".join(f"{key}={_plain(value)}" for key, value in build.config.items()): build.config,
        f"a BPE tokenizer of up to {build.bpe or 0:,} tokens": build.bpe,
        f"frozen matrices in {build.dtype}": build.pretrained and build.dtype not in ("auto", "fp32"),
        f"linear layers in {build.quantize}": build.quantize,
        counted(len(build.added_tokens), "added token"): build.added_tokens,
    }
    return [fact for fact, holds in facts.items() if holds]


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_plain, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
