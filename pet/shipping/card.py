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
_ADAPTER = """\
from peft import PeftModel
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

config = AutoConfig.from_pretrained({folder!r})  # has the label names
backbone = AutoModelForSequenceClassification.from_pretrained(
    {backbone!r}, revision={revision!r}, config=config, ignore_mismatched_sizes=True
)
model = PeftModel.from_pretrained(backbone, {folder!r}).eval()
tokenizer = AutoTokenizer.from_pretrained({folder!r})
logits = model(**tokenizer({texts}, truncation=True, return_tensors="pt")).logits
print({answer})
"""


def model_card(run: OpenedRun, merged: bool, folder: str) -> str:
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

    texts = ["A first text.", "A second text."] if task.text_pair else ["A text."]
    usage = (_MERGED if merged else _ADAPTER).format(
        folder=folder,
        backbone=backbone.name,
        revision=backbone.revision,
        row=dict(zip(["text", "text_pair"], texts, strict=True)) if task.text_pair else texts[0],
        texts=", ".join(map(repr, texts)),
        answer="config.id2label[logits.argmax().item()]" if task.labels else "logits.item()",
    )
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {text(task.name)} with {text(method.name)}",
        f"{'A model' if merged else 'A peft adapter with its head'}, trained with pet.",
        "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items()),
        "## Use",
        code(usage, "python"),
        *_training(run),
    ]
    return "\n\n".join(parts) + "\n"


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
