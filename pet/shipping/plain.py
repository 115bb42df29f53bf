"""Running an export as its model card says to, with the plain libraries, on a few made-up rows."""

from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from pet.data.batches import Examples
from pet.data.rows import Row
from pet.data.tokens import Tokens
from pet.models.loading import ModelLoader
from pet.models.quantization import in_full_precision
from pet.shipping.exportable import Form
from pet.shipping.opening import OpenedRun
from pet.shipping.sentence_model import SentenceModel

# An artifact has no texts, and the run's data may be on another machine.
_TEXTS = [
    "Yes.",
    "The ferry left the harbour an hour late, and nobody on board seemed to mind.",
    "Is it true that 17 of the 40 shops have closed since May?",
    "no, she said: it was a small, dull, badly lit room with one chair in it and no window at all",
]


def check_rows(run: OpenedRun) -> list[Row]:
    texts = [" ".join([*run.artifact.manifest.build.added_tokens, _TEXTS[0]]), *_TEXTS[1:]]
    return [*map(run.tasks[0].example_row, texts, reversed(texts))]


def plain_logits(run: OpenedRun, loader: ModelLoader, folder: Path, form: Form, rows: list[Row]) -> Tensor:
    trust = {"trust_remote_code": run.pretrained.runs_code}
    tokenizer, task = AutoTokenizer.from_pretrained(folder, **trust), run.tasks[0]
    model: Any
    if form == "sentence-transformers":
        model = SentenceModel(folder, loader.options.pooling or "mean", **trust)
    elif form == "transformers":
        model = loader.auto_class.from_pretrained(folder, **trust).eval()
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
        model = PeftModel.from_pretrained(in_full_precision(backbone), folder).eval()
    tokens = Tokens.of(task.encode(tokenizer, rows, run.artifact.manifest.max_length))
    return run.tasks.heads[0].plain_logits(model, tokenizer, Examples(rows, tokens))
