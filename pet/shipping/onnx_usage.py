"""The code on the model card of an ONNX export. It needs neither torch nor transformers."""

from collections.abc import Sequence

from pet.models.heads import TaskHead
from pet.shipping.exportable import Destination

_OPENING = """\
import json
from pathlib import Path

import numpy as np
import onnxruntime
{imports}from tokenizers import Tokenizer

folder = Path({folder})
config = json.loads((folder / "config.json").read_bytes())
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
session = onnxruntime.InferenceSession(folder / "model.onnx")

encoded = tokenizer.encode_batch({rows!r})
inputs = {{
{inputs}}}
[logits] = session.run(None, {{name: np.array(values, np.int64) for name, values in inputs.items()}})
"""
_FIELDS = {"input_ids": "row.ids", "attention_mask": "row.attention_mask", "token_type_ids": "row.type_ids"}
_ANSWERS = {
    "single_label_classification": """\
scores = np.exp(logits[0] - np.logaddexp.reduce(logits[0]))
print(config["id2label"][str(scores.argmax())], scores.max())  # the prediction and its confidence""",
    "multi_label_classification": """\
scores = dict(zip(config["id2label"].values(), 1 / (1 + np.exp(-logits[0]))))
print([name for name, score in scores.items() if score > config["thresholds"][name]])""",
    "regression": "print(logits[0, 0])",
    "choices": "print(logits[:, 0].argmax())  # the place of the best choice",
    "tokens": """\
for token, own in zip(encoded[0].tokens, logits[0]):
    print(token, dict(zip(config["id2label"].values(), own)))""",
}


def onnx_usage(head: TaskHead, destination: Destination, input_names: Sequence[str]) -> str:
    rows: list[object] = [("A first text.", "A second text.") if head.pairs else "A text."]
    kind = "tokens" if head.scores_tokens else head.settings.get("problem_type", "regression")
    if getattr(head, "choices", 0):
        rows, kind = [("A question.", "A first answer."), ("A question.", "A second answer.")], "choices"
    lines = (
        f'    "{name}": [{_FIELDS[name]} for row in encoded],\n'
        if name in _FIELDS
        else f'    "{name}": [[n == 0 for n in row.word_ids] for row in encoded],  # 1 within the span\n'
        for name in input_names
    )
    opening = _OPENING.format(
        imports="from huggingface_hub import snapshot_download\n" if destination.repository else "",
        folder=f"snapshot_download({destination.name!r})"
        if destination.repository
        else repr(destination.name),
        rows=rows,
        inputs="".join(lines),
    )
    return opening + _ANSWERS[kind]
