"""A tag for each word: named entities, or parts of speech.

All tokens of a word are trained, so that transformers' pipeline can join them. The first decides the tag.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pet.config.task import TaskConfig
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.tokens import Encoding, as_columns
from pet.data.windows import in_windows
from pet.errors import UserError
from pet.metrics.tags import OUTSIDE, entities_in, parts_of, spell_entities
from pet.models.heads import TaggingHead, TaskHead
from pet.tasks.classes import Classes
from pet.tasks.tagged_words import Sentence, sentence_in, tags_in
from pet.tasks.task import Inference, Task

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch
    from pet.models.model import Model

_OF_ENTITIES = ["entity_f1", "entity_precision", "entity_recall"]


class TaggedTokens(NamedTuple):
    """This has an entry for each of a row's tokens, except for the number of its words."""

    tags: list[int]
    chances: list[float]
    losses: list[float]
    word_numbers: list[int]
    words: int


class TokenClassification(Task):
    def __init__(self, config: TaskConfig) -> None:
        if config.text_pair or isinstance(config.text, list):
            raise UserError("task.kind=token_classification tags one column. Name only that, as task.text.")
        self.classes = Classes(config)
        self.names = names = self.classes.names
        self.has_entities = spell_entities(names)
        self.table_columns = ["entities" if self.has_entities else "words"]
        inside = {kind: number for number, (at, kind) in enumerate(map(parts_of, names)) if at == "I"}
        # These are the tags of a word's later tokens, by that of its first.
        self._later = np.arange(len(names))
        for number, (position, kind) in enumerate(map(parts_of, names if self.has_entities else [])):
            self._later[number] = number if position == OUTSIDE else inside.get(kind, number)
        super().__init__(config)

    @classmethod
    def metrics_for(cls, config: TaskConfig) -> Sequence[str]:
        return _OF_ENTITIES if spell_entities(config.labels or []) else ["word_accuracy"]

    def possible_metrics(self) -> list[str]:
        return [*(_OF_ENTITIES if self.has_entities else []), "word_accuracy"]

    @property
    def scored_classes(self) -> Sequence[str]:
        return []

    def read_inputs(self, cells: Cells) -> Row:
        return Row(sentence_in(cells)._asdict())

    def find_label(self, cells: Cells) -> list[Any] | None:
        return tags_in(cells)

    def read_label(self, value: Sequence[Any]) -> tuple[int, ...]:
        numbers = []
        for place, tag in enumerate(value, start=1):
            try:
                numbers.append(self.classes.number_of(tag))
            except ValueError as error:
                raise ValueError(f"word {place} has the {error}") from None
        return tuple(numbers)

    def classes_of(self, label: Sequence[int]) -> Sequence[str]:
        return [self.names[number] for number in label]

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Tokenize the whole text, as a pipeline does. A token belongs to the first word that it reaches."""
        encoded = []
        for row in rows:
            sentence, windows = Sentence(**row.inputs), in_windows(tokenizer, row.text, max_length)
            count = len(sentence.ends)
            words = np.searchsorted(sentence.ends, windows.offsets[:, 0], "right").clip(max=count - 1)
            tags = np.array(row.label or [0] * count)[words]
            tags = np.where(np.diff(words, prepend=-1) > 0, tags, self._later[tags])
            own = {"is_target": windows.is_read, "tag": windows.spread(tags), "word": windows.spread(words)}
            encoded.append(windows.columns | own | {"words": count})
        return as_columns(encoded)

    def head(self) -> TaskHead:
        """Name the outputs in BIO, the only scheme that transformers' pipeline can join."""
        names = [*map(_in_bio, self.names)] if self.has_entities else self.names
        numbers = {name: number for number, name in enumerate(names)}
        return TaggingHead(settings={"id2label": dict(enumerate(names)), "label2id": numbers})

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels, reduction="sum")

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        places = batch.target_places
        return self.loss(logits[places], batch.per_token["tag"][places])

    def infer(self, model: Model, batch: Batch, metrics: Collection[str] | None) -> Inference:
        places = batch.target_places
        logs = model(batch)[places].log_softmax(-1)
        best, losses = logs.max(-1), -logs.gather(1, batch.per_token["tag"][places, None])[:, 0]
        columns = best.indices, best.values.exp(), losses, batch.per_token["word"][places]
        by_row = zip(*(column.cpu().split([*batch.targets]) for column in columns), strict=True)
        rows = [
            TaggedTokens(tags.tolist(), chances.tolist(), own.tolist(), words.tolist(), count)
            for (tags, chances, own, words), count in zip(
                by_row, batch.per_row["words"].tolist(), strict=True
            )
        ]
        return Inference(rows, sum(sum(row.losses) for row in rows))

    def prediction(self, output: TaggedTokens, label: Sequence[int] | None) -> dict[str, Any]:
        line = {"prediction": [self.names[tag] for tag, _ in self._by_word(output)], "label": None}
        if label is None:
            return line
        return line | {
            "label": self.classes_of(label),
            "tokens": len(output.tags),
            "loss": sum(output.losses),
        }

    def prediction_for(self, row: Row, output: TaggedTokens) -> dict[str, Any]:
        sentence, line = Sentence(**row.inputs), self.prediction(output, row.label)
        line |= {"words": sentence.words} if row.label is None else {}
        if not self.has_entities:
            return line
        chances, entities = [chance for _, chance in self._by_word(output)], []
        for kind, first, after in entities_in(line["prediction"]):
            start, end = sentence.starts[first], sentence.ends[after - 1]
            found = {"text": sentence.text[start:end], "type": kind, "start": start, "end": end}
            entities.append(found | {"score": round(fmean(chances[first:after]), 4)})
        return line | {"entities": entities}

    def _by_word(self, output: TaggedTokens) -> list[tuple[int, float]]:
        """Return each word's tag and its chance. A word without a token of its own goes on from the last."""
        firsts = {word: place for place, word in reversed([*enumerate(output.word_numbers)])}
        tag, chance = output.tags[0], output.chances[0]
        found: list[tuple[int, float]] = []
        for word in range(output.words):
            if word in firsts:
                tag, chance = output.tags[firsts[word]], output.chances[firsts[word]]
            else:
                tag = int(self._later[tag]) if found else self._outside(tag)
            found.append((tag, chance))
        return found

    def _outside(self, otherwise: int) -> int:
        return self.names.index(OUTSIDE) if self.has_entities and OUTSIDE in self.names else otherwise

    def perfect_prediction(self, row: Row) -> dict[str, Any]:
        return dict.fromkeys(["prediction", "label"], self.classes_of(row.label)) | {"tokens": len(row.label)}

    def as_text(self, prediction: Mapping[str, Any]) -> Any:
        if "entities" in prediction:
            return "; ".join(f"{entity['text']} ({entity['type']})" for entity in prediction["entities"])
        return " ".join(prediction["prediction"] or [])

    def example_row(self, text: str, other: str) -> Row:
        return Row(Sentence.of_text(text)._asdict())

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        found, right = (
            [*(entities_in(tags) if self.has_entities else tags)]
            for tags in (prediction["prediction"], prediction["label"])
        )
        return None if found == right else prediction["loss"] / prediction["tokens"]

    def quote(self, row: Row) -> dict[str, Any]:
        return {"words": Sentence(**row.inputs).words}


def _in_bio(tag: str) -> str:
    position, kind = parts_of(tag)
    return OUTSIDE if position == OUTSIDE else f"{'B' if position in 'BS' else 'I'}-{kind or 'entity'}"
