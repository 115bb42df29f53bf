"""The model card of an export."""

import shlex
from typing import Any

import yaml

from pet.markdown import code, table, text
from pet.shipping.opening import OpenedRun
from pet.terminal.summary import method_options

_MERGED = """\
from transformers import pipeline

classify = pipeline("text-classification", model={folder!r}, truncation=True)
print(classify({row!r}))
"""
_WHOLE = """\
from transformers import {auto_class}, AutoTokenizer

model = {auto_class}.from_pretrained({folder!r})
config = model.config
"""
_ADAPTER = """\
from peft import PeftModel
from transformers import AutoConfig, {auto_class}, AutoTokenizer

config = AutoConfig.from_pretrained({folder!r})  # has the label names
backbone = {auto_class}.from_pretrained(
    {backbone!r}, revision={revision!r}, config=config, ignore_mismatched_sizes=True
)
model = PeftModel.from_pretrained(backbone, {folder!r}).eval()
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
_ABOVE_THRESHOLDS = (
    "[name for n, name in config.id2label.items() if logits[0, n].sigmoid() > config.thresholds[name]]"
)


def model_card(run: OpenedRun, auto_class: str, merged: bool, folder: str) -> str:
    manifest, method, backbone = run.artifact.manifest, run.artifact.method(), run.checkpoint
    task = manifest.task
    header: dict[str, Any] = {
        "library_name": "transformers" if merged else "peft",
        "pipeline_tag": "text-classification",
    }
    header |= {"base_model": backbone.name} if backbone.revision else {}
    header["tags"] = ["pet", method.name]

    facts = {
        "Task": task.name + (f": {task.about}" if task.about else ""),
        "Output": ", ".join(task.labels) if task.labels else "one number",
        "Backbone": backbone.name + (f" at revision {backbone.revision}" if backbone.revision else ""),
        "Method": " ".join([method.name, *method_options(method)]),
        "Longest row": f"{manifest.max_length} tokens",
    }
    if run.result:
        sizes = run.result["parameters"]
        facts["Trainable values"] = (
            f"{sizes['trainable']:,} of {sizes['backbone']:,}, and {sizes['head']:,} in the head"
        )

    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {text(task.name)} with {text(method.name)}",
        f"{'A model' if merged else 'A peft adapter with its head'}, trained with pet.",
        "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items()),
        "## Use",
        code(_usage(run, auto_class, merged, folder), "python"),
        *_training(run),
    ]
    return "\n\n".join(parts) + "\n"


def _usage(run: OpenedRun, auto_class: str, merged: bool, folder: str) -> str:
    task, shape = run.tasks[0], run.tasks[0].head_shape()
    texts = ["A first text.", "A second text."] if shape.pairs else ["A text."]
    answer = "config.id2label[logits.argmax().item()]" if task.config.labels else "logits.item()"
    has_thresholds = "thresholds" in task.fitted
    template = (_WHOLE if merged else _ADAPTER) + (_CHOICES if shape.choices else _TEXTS)
    return (_MERGED if merged and not (shape.choices or has_thresholds) else template).format(
        folder=folder,
        auto_class=auto_class,
        backbone=run.checkpoint.name,
        revision=run.checkpoint.revision,
        row=dict(zip(["text", "text_pair"], texts, strict=True)) if shape.pairs else texts[0],
        texts=", ".join(map(repr, texts)),
        answer=_ABOVE_THRESHOLDS if has_thresholds else answer,
        inputs="{name: ids[None] for name, ids in inputs.items()}" if "Choice" in auto_class else "inputs",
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
        "## Command",
        code(shlex.join(result["command"])),
    ]
