"""The pooling that a checkpoint was trained for, as sentence-transformers or its own config records it."""

import json
from pathlib import Path

from pet.config.schema import Pooling
from pet.errors import UserError, first_line
from pet.models.pretrained import PretrainedSource
from pet.system.logs import quiet

POOLING_FILE = "1_Pooling/config.json"
# sentence-transformers has these names for each, in its newer files and in its older ones.
POOLING_NAMES: dict[Pooling, tuple[str, str]] = {
    "first": ("cls", "pooling_mode_cls_token"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}


def trained_pooling(pretrained: PretrainedSource) -> Pooling | None:
    """Return None for a checkpoint that says nothing, whose architecture then decides."""
    if pretrained.settings.get("is_encoder_decoder"):
        return None
    values = {"pooling_mode": pretrained.settings.get("classifier_pooling")}
    if (path := _pooling_file(pretrained)) and path.is_file():
        try:
            values = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path} is not a JSON object ({first_line(error)}). Set model.pooling."
            ) from error
    for pooling, (name, flag) in POOLING_NAMES.items():
        if values.get("pooling_mode") in (name, [name]) or values.get(flag):
            return pooling
    return None


def _pooling_file(pretrained: PretrainedSource) -> Path | None:
    """Fetch the file if need be. Only a backbone that was saved without any head can have one."""
    path, classes = pretrained.folder / POOLING_FILE, pretrained.settings.get("architectures") or []
    is_bare = any(name.endswith("Model") and "LMHead" not in name for name in classes)
    if path.is_file() or not pretrained.revision or not is_bare:
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if try_to_load_from_cache(pretrained.name, POOLING_FILE, revision=pretrained.revision) is not None:
        return None  # The cache knows that there is none.
    try:
        with quiet("huggingface_hub"):
            return Path(hf_hub_download(pretrained.name, POOLING_FILE, revision=pretrained.revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The HTTP client's errors share no base class with the disk's.
        raise UserError(
            f"The hub can't be asked which pooling {pretrained.name} was trained for ({first_line(error)}). "
            "Set model.pooling to mean for a sentence-embedding model, and otherwise to null."
        ) from error
