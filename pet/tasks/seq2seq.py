"""An encoder-decoder generates a text for each text: a translation, a summary, an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pet.config.task import TaskConfig
from pet.data.rows import Row
from pet.data.tokenizing import without_frame
from pet.data.tokens import Encoding, as_columns
from pet.errors import UserError
from pet.models.heads import Seq2SeqHead, TaskHead
from pet.tasks.task import KindOptions
from pet.tasks.writing import PROMPT_SLOT, PromptOptions, WritingTask


@dataclass(frozen=True)
class Seq2SeqOptions(PromptOptions):
    teacher_forcing: Annotated[float, Field(ge=0, le=1)] = 1.0


class Seq2Seq(WritingTask):
    settings_class: ClassVar[type[KindOptions]] = Seq2SeqOptions
    usual_metrics: ClassVar[Sequence[str]] = ["bleu", "chrf", "exact_match", "perplexity", "token_accuracy"]
    plain_columns: ClassVar[Sequence[str]] = ["source", "target"]

    @classmethod
    def for_model(cls, config: TaskConfig, model_config: Mapping[str, Any]) -> TaskConfig:
        """Add T5's prefix for the pair of languages that the columns' names give, if it has learnt them."""
        source, target = (str(column).rpartition(".")[2] for column in (config.text, config.label))
        own = (model_config.get("task_specific_params") or {}).get(f"translation_{source}_to_{target}", {})
        if PromptOptions.of(config).prompt is None and own.get("prefix"):
            return config.with_settings(prompt=own["prefix"] + PROMPT_SLOT)
        return config

    def head(self) -> TaskHead:
        return Seq2SeqHead(example=self.prompted("A text."), teacher_forcing=self.settings.teacher_forcing)

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Give the source and the target `max_length` each, and a row without a label an empty target."""
        sources = _truncated(tokenizer, "text", [self.prompted(row.text) for row in rows], max_length)
        targets = _truncated(tokenizer, "text_target", [row.label or "" for row in rows], max_length)
        encoded = []
        for row, (source, lost), (target, cut) in zip(rows, sources, targets, strict=True):
            if not source:
                raise UserError(f"The tokenizer finds no token in the text {row.text!r:.60}. Remove its row.")
            # The model is to learn where a text ends, and a truncated one does not end where it stops.
            target = [token for token in target if token != tokenizer.eos_token_id]
            ids = [*source, *target] if cut else [*source, *target, tokenizer.eos_token_id]
            places = np.arange(len(ids))
            flags = {"is_target": places >= len(source), "starts_sequence": places == len(source)}
            encoded.append({"input_ids": ids, **flags, "truncated": lost or cut})
        return as_columns(encoded)


def _truncated(tokenizer: Any, side: str, texts: list[str], most: int) -> list[tuple[list[int], bool]]:
    texts = without_frame(tokenizer, texts)

    def ids(some: list[str], limit: int) -> list[list[int]]:
        return tokenizer(**{side: some}, truncation=True, max_length=limit)["input_ids"]

    return [
        (row, len(row) == most and len(ids([text], most + 1)[0]) > most)
        for text, row in zip(texts, ids(texts, most), strict=True)
    ]
