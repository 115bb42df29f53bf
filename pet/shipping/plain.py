"""Running an export as its model card says to, with the plain libraries, on a few made-up rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForMultipleChoice, AutoTokenizer

from pet.data.batches import Examples
from pet.data.rows import Row
from pet.models.loading import ModelLoader
from pet.models.quantization import in_full_precision
from pet.models.writers.encoder_decoder import decoder_inputs
from pet.shipping.opening import OpenedRun
from pet.tasks import WritingTask

# An artifact has no texts, and the run's data may be on another machine.
_TEXTS = [
    "Yes.",
    "The ferry left the harbour an hour late, and nobody on board seemed to mind.",
    "Is it true that 17 of the 40 shops have closed since May?",
    "no, she said: it was a small, dull, badly lit room with one chair in it and no window at all",
]


def check_rows(run: OpenedRun) -> list[Row]:
    task, rows = run.tasks[0], []
    shape, texts = task.head_shape(), [*_TEXTS]
    texts[0] = " ".join([*run.artifact.manifest.build.added_tokens, texts[0]])
    for number, (text, other) in enumerate(zip(texts, reversed(texts), strict=True)):
        choices = (other, text) if shape.choices else ()
        text = json.dumps([{"role": "user", "content": text}]) if task.config.chat else text
        pair, label = other if shape.pairs and not choices else None, other if shape.writing else None
        rows.append(Row(number, text, pair, label, choices))
    return rows


def plain_logits(run: OpenedRun, loader: ModelLoader, folder: Path, merge: bool, rows: list[Row]) -> Tensor:
    trust = {"trust_remote_code": run.pretrained.runs_code}
    tokenizer, task = AutoTokenizer.from_pretrained(folder, **trust), run.tasks[0]
    if merge:
        model = loader.auto_class.from_pretrained(folder, **trust)
    else:
        from peft import PeftModel

        config = AutoConfig.from_pretrained(folder, **trust)
        backbone = loader.auto_class.from_pretrained(
            run.pretrained.folder,
            config=config,
            ignore_mismatched_sizes=True,
            **loader.storage_options(),
            **trust,
        )
        model = PeftModel.from_pretrained(in_full_precision(backbone), folder)
    if isinstance(task, WritingTask):
        tokens = task.encode(tokenizer, rows, run.artifact.manifest.max_length)
        return torch.cat([*_at_targets(model.eval(), task, Examples(rows, tokens))])
    logits = []
    for row in rows:
        for pair in row.choices or [row.text_pair]:
            inputs = tokenizer(row.text, pair, truncation=True, return_tensors="pt")
            if loader.auto_class is AutoModelForMultipleChoice:
                inputs = {name: tensor[None] for name, tensor in inputs.items()}
            logits.append(model.eval()(**inputs).logits)
    return torch.cat(logits).reshape(len(rows), -1)


def _at_targets(model: Any, task: WritingTask, examples: Examples) -> Iterator[Tensor]:
    for position in range(len(examples)):
        row = examples.batch([position], torch.device("cpu"))
        ids = row.ids[None, : row.lengths[0]]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if task.writing.form == "causal":
            # From the end, because peft leaves the logits of a prompt in front.
            yield model(**inputs).logits[0, row.target_places - 1 - len(row.ids)]
            continue
        if task.writing.bottleneck:
            inputs = {"encoder_outputs": (model.get_encoder()(**inputs).last_hidden_state[:, :1],)}  # type: ignore[dict-item]
        # Not as labels, with which peft's AdaLoRA takes itself to be training.
        before = decoder_inputs(model, task.labels_in(row)[None])
        yield model(**inputs, decoder_input_ids=before).logits[0]
