"""The model card of an export."""

import shlex
from typing import Any

import yaml

from pet.formatting.markdown import code, table, text
from pet.shipping.opening import OpenedRun
from pet.tasks import WritingTask
from pet.terminal.settings import method_options, option_facts

_MERGED = """\
from transformers import pipeline

classify = pipeline("text-classification", model={folder!r}, truncation=True{trust})
print(classify({row!r}))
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
_TEXTS = """\
tokenizer = AutoTokenizer.from_pretrained({folder!r})
logits = model(**tokenizer({texts}, truncation=True, return_tensors="pt")).logits
print({answer})
"""
_CHOICES = """\
tokenizer = AutoTokenizer.from_pretrained({folder!r})
scores = {{}}
for choice in ["A first answer.", "A second answer."]:
    inputs = tokenizer("A question.", choice, truncation=True, return_tensors="pt")
    scores[choice] = model(**{inputs}).logits.item()
print(max(scores, key=scores.get))
"""
_WRITING = """\
tokenizer = AutoTokenizer.from_pretrained({folder!r})
{inputs}
ids = model.generate(**inputs)[0]{new}
print(tokenizer.decode(ids, skip_special_tokens=True))
"""
_SEARCH = "backbone.generation_config = GenerationConfig.from_pretrained({folder!r})\n"
_TOKENIZED = 'inputs = tokenizer({text!r}, return_tensors="pt")'
_CHAT = """\
messages = [{{"role": "user", "content": {text!r}}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")"""
_BOTTLENECK = """
inputs = {"encoder_outputs": model.get_encoder()(**inputs)}
vector = inputs["encoder_outputs"].last_hidden_state[:, 0]  # the text's embedding
inputs["encoder_outputs"].last_hidden_state = vector[:, None]"""
_QUANTIZED = {
    "4bit": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True',
    "8bit": "load_in_8bit=True, llm_int8_threshold=0.0",
}
_ABOVE_THRESHOLDS = (
    "[name for n, name in config.id2label.items() if logits[0, n].sigmoid() > config.thresholds[name]]"
)


def model_card(run: OpenedRun, auto_class: str, merged: bool, folder: str) -> str:
    manifest, method, backbone = run.artifact.manifest, run.artifact.method(), run.pretrained
    task, build, writes = manifest.task, manifest.build, isinstance(run.tasks[0], WritingTask)
    tokens = build.added_tokens
    header: dict[str, Any] = {
        "library_name": "transformers" if merged else "peft",
        "pipeline_tag": "text-generation" if writes else "text-classification",
    }
    header |= {"base_model": backbone.name} if backbone.revision and build.pretrained else {}
    header["tags"] = ["pet", method.name]

    facts = {
        "Task": task.name + (f": {task.about}" if task.about else ""),
        "Output": "text" if writes else ", ".join(task.labels) if task.labels else "one number",
        "Backbone": backbone.name + (f" at revision {backbone.revision}" if backbone.revision else ""),
        "Method": " ".join([method.name, *method_options(method)]),
        "Longest row": f"{manifest.max_length} tokens",
    }
    facts |= {"Model": "; ".join(changes)} if (changes := option_facts(build)) else {}
    facts |= {"Added tokens, which a text must spell just so": " ".join(tokens)} if tokens else {}
    facts |= {"Prompt": repr(task.prompt)} if task.prompt else {}
    if run.result:
        sizes = run.result["parameters"]
        facts["Trainable values"] = (
            f"{sizes['trainable']:,} of {sizes['backbone']:,}"
            + f", and {sizes['head']:,} in the head" * (not writes)
        )

    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {text(task.name)} with {text(method.name)}",
        f"A {'model' if merged else 'peft adapter' + ' with its head' * (not writes)}, trained with pet.",
        "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items()),
        "## Use",
        code(_usage(run, auto_class, merged, folder), "python"),
        *_training(run),
    ]
    return "\n\n".join(parts) + "\n"


def _usage(run: OpenedRun, auto_class: str, merged: bool, folder: str) -> str:
    task, shape = run.tasks[0], run.tasks[0].head_shape()
    trust = ", trust_remote_code=True" * run.pretrained.runs_code
    imports, storage = [auto_class], trust
    if not merged:
        build = run.artifact.manifest.build
        dtype = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[build.storage("fp32")]
        storage += f', dtype="{dtype}"'
        if build.quantize:
            imports.append("BitsAndBytesConfig")
            skipped = ', llm_int8_skip_modules=["pooler", "pre_classifier", "classifier", "score"]'
            settings = _QUANTIZED[build.quantize] + skipped * (not shape.writing)
            storage += f",\n    quantization_config=BitsAndBytesConfig({settings})"
    texts = ["A first text.", "A second text."] if shape.pairs else ["A text."]
    answer = "config.id2label[logits.argmax().item()]" if task.config.labels else "logits.item()"
    inputs = "{name: ids[None] for name, ids in inputs.items()}" if "Choice" in auto_class else "inputs"
    has_thresholds = "thresholds" in task.fitted
    template = (_WHOLE if merged else _ADAPTER) + (_CHOICES if shape.choices else _TEXTS)
    if isinstance(task, WritingTask):
        template = (_WHOLE if merged else _ADAPTER) + _WRITING
        imports += ["GenerationConfig"] * (not merged)
        inputs = (_CHAT if task.config.chat else _TOKENIZED).format(text=task.prompted(texts[0]))
        inputs += _BOTTLENECK * task.writing.bottleneck
    elif merged and not (shape.choices or has_thresholds):
        template = _MERGED
    return template.format(
        folder=folder,
        imports=", ".join(imports),
        auto_class=auto_class,
        backbone=run.pretrained.name,
        revision=run.pretrained.revision,
        trust=trust,
        storage=storage,
        row=dict(zip(["text", "text_pair"], texts, strict=True)) if shape.pairs else texts[0],
        texts=", ".join(map(repr, texts)),
        answer=_ABOVE_THRESHOLDS if has_thresholds else answer,
        inputs=inputs,
        search=_SEARCH.format(folder=folder) * bool(shape.writing),
        new='[inputs["input_ids"].shape[1] :]' * (auto_class == "AutoModelForCausalLM"),
    )


def _training(run: OpenedRun) -> list[str]:
    if (result := run.result) is None:
        return ["The artifact was exported without its run, so its metrics and its command are unknown."]
    names = list(dict.fromkeys(name for metrics in result["metrics"].values() for name in metrics))
    rows = []
    for split, metrics in result["metrics"].items():
        scores = [f"{metrics[name]:.4f}" if name in metrics else "" for name in names]
        rows.append([text(split), f"{result['rows'][split]:,}", *scores, text(result["origin"][split])])
    return [
        "## Metrics",
        f"One run, with seed {result['seed']}. "
        f"These are the weights of step {result['best_step']:,} of {result['steps']:,}.",
        table(["split", "rows", *names, "origin"], f"lr{'r' * len(names)}l", rows),
        *(f"{name} by sacrebleu: {text(each)}" for name, each in result.get("signatures", {}).items()),
        "## Command",
        code(shlex.join(result["command"])),
    ]
