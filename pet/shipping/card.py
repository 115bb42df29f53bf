"""The model card of an export."""

import shlex
from typing import Any

import yaml

from pet.formatting.markdown import code, table, text
from pet.models.heads.classification import answer_code
from pet.shipping.exportable import Form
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

config = AutoConfig.from_pretrained({folder!r}{trust})  # has any label names, and the vocabulary's size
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


def model_card(run: OpenedRun, auto_class: str, form: Form, folder: str) -> str:
    manifest, method, backbone = run.artifact.manifest, run.artifact.method(), run.pretrained
    task, build, head = manifest.task, manifest.build, run.tasks.heads[0]
    tokens, merged = build.added_tokens, form != "peft"
    header: dict[str, Any] = {
        "library_name": form,
        "pipeline_tag": head.pipeline_tag,
    }
    header |= {"base_model": backbone.name} if backbone.revision and build.pretrained else {}
    header["tags"] = ["pet", method.name]

    facts = {
        "Task": task.name + (f": {task.about}" if task.about else ""),
        "Output": ", ".join(task.labels) if task.labels else _OUTPUTS.get(head.pipeline_tag, "one number"),
        "Backbone": backbone.name + (f" at revision {backbone.revision}" if backbone.revision else ""),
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
        code(_usage(run, auto_class, form, folder), "python"),
        *_training(run),
    ]
    return "\n\n".join(parts) + "\n"


def _usage(run: OpenedRun, auto_class: str, form: Form, folder: str) -> str:
    head, options = run.tasks.heads[0], run.artifact.manifest.build
    trust = ", trust_remote_code=True" if run.pretrained.runs_code or run.pretrained.is_built_in else ""
    if form == "sentence-transformers":
        row = repr(["A first text.", "A second text."] if head.pairs else "A text.")
        return _SENTENCES.format(folder=folder, trust=trust, row=row, answer=answer_code(head.settings))
    merged = form == "transformers"
    if merged and (call := head.pipeline_call()):
        return _MERGED.format(tag=head.pipeline_tag, folder=folder, options=call[0], trust=trust, row=call[1])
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
        backbone=run.pretrained.name,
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
    for split, metrics in result.metrics.items():
        scores = [f"{metrics[name]:.4f}" if name in metrics else "" for name in names]
        rows.append([text(split), f"{result.rows[split]:,}", *scores, text(result.origin[split])])
    return [
        "## Metrics",
        f"One run, with seed {result.seed}. "
        f"These are the weights of step {result.best_step:,} of {result.steps:,}.",
        table(["split", "rows", *names, "origin"], f"lr{'r' * len(names)}l", rows),
        *(f"{name} by sacrebleu: {text(each)}" for name, each in result.signatures.items()),
        "## Command",
        code(shlex.join(result.command)),
    ]
