"""Reading and changing a transformers config for a run."""

import re
from collections.abc import Mapping
from typing import Any

from pet.errors import UserError, did_you_mean
from pet.models.pretrained import PretrainedSource

_SIZE = r"^[dn]_|dim$|layers$|heads$|(hidden|intermediate)_size|position"


def changed(config: Any, pretrained: PretrainedSource, changes: Mapping[str, Any]) -> Any:
    """Apply `model.config` to the config."""
    if not changes:
        return config
    # In the file's own words, from which the class works out the sizes that follow from others.
    changes = {config.attribute_map.get(key, key): value for key, value in changes.items()}
    known = [key for key in config.to_dict() if not key.startswith("_")]
    if "vocab_size" in changes:
        raise UserError("model.config.vocab_size follows from the tokenizer. Drop it, and see model.bpe.")
    if unknown := [key for key in changes if key not in known]:
        raise UserError(
            f"{config.model_type} has no model.config.{unknown[0]}.{did_you_mean(unknown[0], known)} "
            f"Its sizes are {sizes_in(config.to_dict())}."
        )
    # BART's file says its depth twice, under two names.
    others = {k: v for k, v in pretrained.settings.items() if config.attribute_map.get(k) not in changes}
    return type(config).from_dict(others | changes)


def sizes_in(settings: Mapping[str, Any]) -> str:
    sizes = (key for key, value in settings.items() if type(value) is int and re.search(_SIZE, key))
    return ", ".join(sizes)


def for_vocabulary(tokenizer: Any, config: Any) -> dict[str, Any]:
    """Return the settings that a new vocabulary makes wrong."""
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "pad", "eos")}
    ids |= {"decoder_start_token_id": tokenizer.eos_token_id} if config.is_encoder_decoder else {}
    forced = [key for key in ("forced_bos_token_id", "forced_eos_token_id") if hasattr(config, key)]
    sizes = [key for key in ("vocab_size", "decoder_vocab_size") if hasattr(config, key)]
    return ids | dict.fromkeys(forced) | dict.fromkeys(sizes, len(tokenizer))


def is_dropout_rate(key: str, value: Any) -> bool:
    return bool(re.search("dropout|pdrop", key)) and (value is None or type(value) in (int, float))
