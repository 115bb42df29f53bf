"""Running an export as its model card says to, with the plain libraries, on a few made-up rows."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from pet.data.batches import Examples
from pet.data.rows import Row
from pet.data.tokens import Tokens
from pet.models.heads.modules import ABSENT_CHOICE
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
_TOLERANCE, _BF16_TOLERANCE = 1e-3, 5e-2  # These are shares of the largest logit, if that is above 1.


class Reference(NamedTuple):
    """These are pet's own logits for the made-up rows."""

    logits: Tensor
    bf16: bool = False

    def difference(self, theirs: Tensor) -> float:
        return float((theirs - self.logits).abs().max())

    def fault_of(self, theirs: Tensor) -> str | None:
        largest = float(self.logits[self.logits != ABSENT_CHOICE].abs().max())
        allowed = (_BF16_TOLERANCE if self.bf16 else _TOLERANCE) * max(1.0, largest)
        difference = self.difference(theirs)
        return None if difference <= allowed else f"logits differ from pet's by {difference:.2g}"


def check_rows(run: OpenedRun, task_index: int = 0) -> list[Row]:
    texts = [" ".join([*run.artifact.manifest.build.added_tokens, _TEXTS[0]]), *_TEXTS[1:]]
    return [*map(run.tasks[task_index].example_row, texts, reversed(texts))]


def plain_backbone(run: OpenedRun, loader: ModelLoader, folder: Path) -> Any:
    """Load the pretrained model under an adapter's config, with the very numbers that the run had."""
    trust = {"trust_remote_code": run.pretrained.runs_code}
    config = AutoConfig.from_pretrained(folder, **trust)
    options = {"ignore_mismatched_sizes": True, **loader.storage_options(), **trust}
    return in_full_precision(
        loader.auto_class.from_pretrained(run.pretrained.folder, config=config, **options)
    )


def plain_model(run: OpenedRun, loader: ModelLoader, folder: Path, form: Form) -> Any:
    """Load the export to compute in fp32, which a CPU does quickly whatever the type of the files."""
    options = {"trust_remote_code": run.pretrained.runs_code, "dtype": torch.float32}
    if form == "sentence-transformers":
        return SentenceModel(folder, loader.options.pooling or "mean", **options)
    if form == "transformers":
        return loader.auto_class.from_pretrained(folder, **options).eval()
    from peft import PeftModel

    from pet.models.quantization import hiding_bitsandbytes

    backbone = plain_backbone(run, loader, folder)
    with hiding_bitsandbytes():
        return PeftModel.from_pretrained(backbone, folder).eval()


def plain_logits(run: OpenedRun, model: Any, folder: Path, rows: list[Row]) -> Tensor:
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=run.pretrained.runs_code)
    tokens = Tokens.of(run.tasks[0].encode(tokenizer, rows, run.artifact.manifest.max_length))
    return run.tasks.heads[0].plain_logits(model, tokenizer, Examples(rows, tokens))
