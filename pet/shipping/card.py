"""The model card of an export."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import yaml

from pet.formatting.markdown import code, table, text
from pet.models.heads.classification import answer_code
from pet.shipping.exportable import BACKBONE, Destination, Form, public_name
from pet.shipping.opening import OpenedRun
from pet.terminal.settings import method_options, option_facts

_MERGED = """\
from transformers import pipeline

classify = pipeline("{tag}", model={folder!r}, {options}{trust})
print(classify({row!r}))
"""
_SENTENCES = """\
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig

model, config = SentenceTransformer({folder!r}{trust}), AutoConfig.from_pretrained({folder!r}{trust})
logits = model.encode([{row}], convert_to_tensor=True)
print({answer})
"""
_WHOLE = """\
from transformers import {imports}, AutoTokenizer

model = {auto_class}.from_pretrained({folder!r}{trust})
config = model.config
"""
_ADAPTER = """\
from peft import PeftModel
from transformers import AutoConfig, {imports}, AutoTokenizer

config = AutoConfig.from_pretrained({config!r}{trust})  # has any label names, and the vocabulary's size
backbone = {auto_class}.from_pretrained(  # the adapter has any tensor that this calls new or mismatched
    {backbone!r}, revision={revision!r}, config=config, ignore_mismatched_sizes=True{storage}
)
{search}model = PeftModel.from_pretrained(backbone, {folder!r}).eval()
"""
_SEARCH = "backbone.generation_config = GenerationConfig.from_pretrained({folder!r})\n"
_OUTPUTS: dict[str | None, str] = {"text-generation": "text", "question-answering": "a span of the context"}
_QUANTIZED = {
    "4bit": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True',
    "8bit": "load_in_8bit=True, llm_int8_threshold=0.0",
}
_PROSE = ("task.prompt=", "task.about=", "task.answer=", "task.separator=", "task.labels=")
# This matches the folders of a path that starts at the root, at home or above the working directory.
_FOLDERS = re.compile(r"""(?:^|(?<=[=,:\['"]))(?:~|\.\.)?/(?:[^,'"\]]*/)?(?=[^/])""")


def model_card(
    run: OpenedRun, form: Form, usage: str, calls: Sequence[str] = (), task_index: int = 0, remark: str = ""
) -> str:
    manifest, method, backbone = run.artifact.manifest, run.artifact.method(), run.pretrained
    task, build, head = manifest.task.parts[task_index], manifest.build, run.tasks.heads[task_index]
    tokens, merged = build.added_tokens, form != "peft"
    header: dict[str, Any] = {"library_name": form}
    header |= {"pipeline_tag": head.pipeline_tag} if head.pipeline_tag else {}
    header |= {"base_model": backbone.name} if backbone.revision and build.pretrained else {}
    header["tags"] = ["pet", method.name]

    facts = {
        "Task": task.name + (f": {task.about}" if task.about else ""),
        "Output": ", ".join(task.labels) if task.labels else _OUTPUTS.get(head.pipeline_tag, "one number"),
        "Backbone": public_name(backbone)
        + (f" at revision {backbone.revision}" if backbone.revision else ""),
        "Method": " ".join([method.name, *method_options(method)]),
        "Longest row": f"{manifest.max_length} tokens",
    }
    facts |= {"Model": "; ".join(changes)} if (changes := option_facts(build)) else {}
    facts |= {"Added tokens, which a text must spell just so": " ".join(tokens)} if tokens else {}
    facts |= {"Prompt": repr(prompt)} if (prompt := task.settings.get("prompt")) else {}
    if run.result:
        sizes = run.result.parameters
        in_head = f", and {sizes['head']:,} in the head" if sizes["head"] else ""
        facts["Trainable parameters"] = f"{sizes['trainable']:,} of {sizes['backbone']:,}{in_head}"

    adapter = "peft adapter" if head.generates else "peft adapter with its head"
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {text(task.name)} with {text(method.name)}",
        f"A {'model' if merged else adapter}, trained with pet.",
        "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items()),
        "## Use",
        code(usage, "python"),
        *(["Each of these loads it too:", code("\n".join(calls), "text")] if calls else []),
        *([text(remark)] if remark else []),
        *_training(run),
    ]
    return "\n\n".join(parts) + "\n"


def usage(
    run: OpenedRun, auto_class: str, form: Form, destination: Destination, files: Collection[str]
) -> str:
    """Return the code that loads and runs a folder with these files."""
    head, options, folder = run.tasks.heads[0], run.artifact.manifest.build, destination.name
    trust = ", trust_remote_code=True" if run.pretrained.runs_code or run.pretrained.is_built_in else ""
    if form == "sentence-transformers":
        row = repr(["A first text.", "A second text."] if head.pairs else "A text.")
        return _SENTENCES.format(folder=folder, trust=trust, row=row, answer=answer_code(head.settings))
    merged = form == "transformers"
    if merged and (call := head.pipeline_call()):
        return _MERGED.format(tag=head.pipeline_tag, folder=folder, options=call[0], trust=trust, row=call[1])
    backbone = public_name(run.pretrained)
    if BACKBONE in files and not run.pretrained.revision:  # The copy has the numbers that the run had.
        backbone, options = f"{folder}/{BACKBONE}", replace(options, quantize=None, dtype="fp32")
        merged = destination.repository is not None  # transformers then loads the copy with its adapter.
    dtype = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[options.storage("fp32")]
    imports, storage = [auto_class], f'{trust}, dtype="{dtype}"'
    if options.quantize and not merged:
        imports.append("BitsAndBytesConfig")
        skipped = (
            ""
            if head.generates
            else ', llm_int8_skip_modules=["pooler", "pre_classifier", "classifier", "score", "qa_outputs"]'
        )
        storage += f",\n    quantization_config=BitsAndBytesConfig({_QUANTIZED[options.quantize]}{skipped})"
    if head.generates and not merged:
        imports.append("GenerationConfig")
    loading = (_WHOLE if merged else _ADAPTER).format(
        folder=folder,
        imports=", ".join(imports),
        auto_class=auto_class,
        backbone=backbone,
        config=folder if "config.json" in files else backbone,
        revision=run.pretrained.revision,
        trust=trust,
        storage=storage,
        search=_SEARCH.format(folder=folder) if head.generates else "",
    )
    return f"{loading}tokenizer = AutoTokenizer.from_pretrained({folder!r}{trust})\n{head.usage(auto_class)}"


def _training(run: OpenedRun) -> list[str]:
    if (result := run.result) is None:
        return ["The artifact was exported without its run, so its metrics and its command are unknown."]
    names = list(dict.fromkeys(name for metrics in result.metrics.values() for name in metrics))
    rows = []
    for split in filter(result.rows.__contains__, result.metrics):  # The means over several tasks have none.
        metrics = result.metrics[split]
        scores = [f"{metrics[name]:.4f}" if name in metrics else "" for name in names]
        rows.append([text(split), f"{result.rows[split]:,}", *scores, text(result.origin[split])])
    return [
        "## Metrics",
        f"One run, with seed {result.seed}. "
        f"These are the weights of step {result.best_step:,} of {result.steps:,}.",
        table(["split", "rows", *names, "origin"], f"lr{'r' * len(names)}l", rows),
        *(f"{name} by sacrebleu: {text(each)}" for name, each in result.signatures.items()),
        "## Command",
        code(
            shlex.join(word if word.startswith(_PROSE) else _FOLDERS.sub("", word) for word in result.command)
        ),
    ]
