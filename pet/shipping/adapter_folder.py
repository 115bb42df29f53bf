"""The folder of an exported adapter, and the one-line ways in which the libraries load it.

Both libraries take a model's label names and shape only from a config that lies beside a backbone's weights.
So where the hub's config would not do, the folder has a copy of the backbone.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import safe_open
from torch import Tensor

from pet.artifacts import peft_folder
from pet.artifacts.saved_weights import task_identity
from pet.errors import first_line
from pet.models.architectures import describe
from pet.models.loading import ModelLoader
from pet.models.quantization import in_full_precision
from pet.shipping.exportable import BACKBONE, Destination, public_name
from pet.shipping.opening import OpenedRun
from pet.shipping.trained import TrainedModel
from pet.system.files import write_json
from pet.system.logs import log
from pet.system.tensors import read_tensors, share_like_folder, write_tensors

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_AUTO_CLASSES = {
    None: "AutoPeftModel",
    "SEQ_CLS": "AutoPeftModelForSequenceClassification",
    "TOKEN_CLS": "AutoPeftModelForTokenClassification",
    "QUESTION_ANS": "AutoPeftModelForQuestionAnswering",
    "CAUSAL_LM": "AutoPeftModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoPeftModelForSeq2SeqLM",
}


def needs_backbone(run: OpenedRun) -> bool:
    build = run.artifact.manifest.build
    return bool(
        build.added_tokens or build.config or not (run.tasks.heads[0].generates and run.pretrained.revision)
    )


def write_adapter(
    trained: TrainedModel, folder: Path, averaging_block: str | None, dtype: torch.dtype
) -> None:
    model, manifest, pretrained = trained.model, trained.run.artifact.manifest, trained.run.pretrained
    adapter, head = trained.method.peft_adapter(model), trained.run.tasks.heads[0]
    assert adapter
    config: Any = adapter.config
    config.task_type, config.inference_mode = head.peft_task_type, True
    # peft's class for answers drops the token types, and it has none for choices. Its plain one serves both.
    drops_types = config.task_type == "QUESTION_ANS" and model.passes.takes_types
    cls = type(model.network)
    if (drops_types or cls.__name__.endswith("ForMultipleChoice")) and not config.is_prompt_learning:
        config.task_type = None
    auto_mapping = (
        None if config.task_type else {"base_model_class": cls.__name__, "parent_library": cls.__module__}
    )
    config.base_model_name_or_path, config.revision = public_name(pretrained), pretrained.revision
    whole = model.head_parameters()
    if model.added_rows:
        # Of peft's methods, LoRA alone can carry single rows. All load whole tables.
        model.added_rows.merge()
        tables = {*model.architecture.word_weights}
        whole |= {name: p for name, p in model.network.named_parameters() if p in tables}
    config.modules_to_save = model.architecture.head_modules or None
    if averaging_block:
        # peft adds the block as a copy of the first, however the backbone was loaded, and then replaces it.
        model.network.config.num_hidden_layers -= 1
        config.layer_replication = [(0, model.network.config.num_hidden_layers), (0, 1)]
        config.modules_to_save.append(averaging_block)
        whole |= dict(model.network.get_submodule(averaging_block).named_parameters(averaging_block))
    # peft wraps a model with virtual tokens once, and one with adapted layers twice.
    prefix = "base_model." if config.is_prompt_learning else peft_folder.PREFIX
    config.save_pretrained(folder, auto_mapping_dict=auto_mapping)
    tensors = adapter.tensors | {prefix + name: p for name, p in whole.items()}
    write_tensors(folder / peft_folder.WEIGHTS, {name: _cast(t, dtype) for name, t in tensors.items()})
    # The adapter's own config has no place for the label names, or for the way to search.
    model.network.config.save_pretrained(folder)
    if model.network.can_generate():
        model.network.generation_config.save_pretrained(folder)
    notes = {"task": task_identity(manifest.task), "backbone_fingerprint": manifest.backbone.fingerprint}
    notes |= {"backbone": public_name(pretrained), "split_by": manifest.task.split_by}
    notes |= {"added_tokens": manifest.build.added_tokens} if model.added_rows else {}
    notes |= {"pooling": manifest.build.pooling} if manifest.build.pooling else {}
    if (temperature := trained.run.tasks[0].fitted.get("temperature")) and not head.generates:
        notes["calibration"] = {"temperature": temperature, "layer": [*model.head_layers()][-1]}
    if averaging_block:
        notes["averaging"] = {"block": averaging_block, "head": [*model.head_layers()]}
    write_json(folder / peft_folder.NOTES, {"format": peft_folder.NOTES_FORMAT, **notes})


def write_backbone(backbone: Any, folder: Path, dtype: torch.dtype) -> None:
    """Save it with the embeddings of any added tokens, and without the head, which the adapter has."""
    from transformers import GenerationConfig

    saved, own = read_tensors(folder / peft_folder.WEIGHTS), backbone.state_dict()
    names = {name: name.removeprefix(peft_folder.PREFIX).removeprefix("base_model.") for name in saved}
    backbone.load_state_dict({names[key]: t for key, t in saved.items() if names[key] in own}, strict=False)
    if backbone.can_generate():
        backbone.generation_config = GenerationConfig.from_pretrained(folder)
    is_head = describe(backbone).is_head
    kept = {name: tensor for name, tensor in backbone.to(dtype).state_dict().items() if not is_head(name)}
    backbone.save_pretrained(folder / BACKBONE, state_dict=kept, max_shard_size="100TB")
    share_like_folder(folder / BACKBONE / _WEIGHTS)
    # The index lets the folder's own config find them too.
    with safe_open(folder / BACKBONE / _WEIGHTS, "pt") as file:
        places = dict.fromkeys(file.keys(), f"{BACKBONE}/{_WEIGHTS}")
    write_json(folder / _INDEX, {"metadata": {}, "weight_map": places})


def add_shortcuts(
    run: OpenedRun,
    loader: ModelLoader,
    draft: Path,
    destination: Destination,
    fault_of: Callable[[Any], str | None],
) -> list[str]:
    """Arrange the folder for transformers' and peft's own loading, and return the calls that prove right."""
    import peft
    import transformers
    from transformers.pipelines import SUPPORTED_TASKS

    config, adapter = (json.loads((draft / name).read_bytes()) for name in (_CONFIG, peft_folder.CONFIG))
    options: dict[str, Any] = loader.storage_options()
    if (draft / BACKBONE).exists():
        options = {"dtype": torch.float32} | {
            key: options[key] for key in {*options} & {"attn_implementation"}
        }
        # The name of a repository on the hub can't lead to a subfolder.
        base, named = draft / BACKBONE, f"{destination.relative}/{BACKBONE}"
        base, named = (draft, destination.repository) if destination.repository else (base, named)
        final = adapter | {"base_model_name_or_path": named, "revision": None}
    else:
        (draft / _CONFIG).unlink()  # transformers would look for a backbone beside it.
        base, final = run.pretrained.folder, adapter
    write_json(draft / peft_folder.CONFIG, adapter | {"base_model_name_or_path": str(base), "revision": None})
    trust: Mapping[str, Any] = {"trust_remote_code": run.pretrained.runs_code}

    def works(call: str, load: Callable[[], Any]) -> list[str]:
        try:
            model = in_full_precision(load()).eval()
            has_names = {str(key): name for key, name in model.config.id2label.items()} == config.get(
                "id2label"
            )
            fault = fault_of(model) if has_names or "id2label" not in config else "it has other label names"
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Whatever the library raises here, it would raise for the user.
            fault = first_line(error)
        if fault:
            log.warning(f"{call} can't load this adapter ({fault}). The model card has code that can.")
        return [] if fault else [call]

    name, tag, auto_class = repr(destination.name), run.tasks.heads[0].pipeline_tag or "", loader.auto_class
    if auto_class in cast(Any, SUPPORTED_TASKS).get(tag, {}).get("pt", ()):
        pipeline: Any = transformers.pipeline
        calls = works(
            f"transformers.pipeline({tag!r}, model={name})",
            lambda: pipeline(tag, model=str(draft), device="cpu", model_kwargs=options, **trust).model,
        )
    else:
        calls = works(
            f"transformers.{auto_class.__name__}.from_pretrained({name})",
            lambda: auto_class.from_pretrained(draft, **options, **trust),
        )
    auto_peft = _AUTO_CLASSES[adapter["task_type"]]
    if (
        not calls
    ):  # With a config and no weights, transformers fails, where it might have given wrong answers.
        write_json(draft / _CONFIG, config)
        (draft / _INDEX).unlink(missing_ok=True)
    if calls or base != draft:
        calls += works(
            f"peft.{auto_peft}.from_pretrained({name})",
            lambda: getattr(peft, auto_peft).from_pretrained(str(draft), **options, **trust),
        )
    write_json(draft / peft_folder.CONFIG, final if calls else adapter)
    return calls


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
