"""An encoder-decoder rebuilds each text from one vector, the encoder's state at the first position.

That vector is the text's embedding.
Gao et al. 2024, "DiffuCOMET: Contextual Commonsense Knowledge Diffusion".
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from pet.data.cells import Cells
from pet.data.rows import Row
from pet.models.head_shape import Writing
from pet.system.randomness import permutation
from pet.tasks.seq2seq import Seq2Seq
from pet.tasks.writing import WritingTask


class Autoencoder(Seq2Seq):
    usual_metrics: ClassVar[Sequence[str]] = ["token_accuracy", "exact_match", "bleu", "perplexity"]
    own_keys: ClassVar[Sequence[str]] = [*WritingTask.own_keys, "bottleneck", "noise"]
    plain_columns: ClassVar[Sequence[str]] = ["text"]

    @property
    def writing(self) -> Writing:
        return Writing("seq2seq", self.config.bottleneck, self.config.noise)

    def find_label(self, cells: Cells) -> str:
        return self.read_inputs(cells).text

    def controls(self, test: Sequence[Row]) -> Mapping[str, tuple[Iterable[Row], str]]:
        """A decoder gets many tokens right by language alone. This shows how many."""
        ring = permutation(len(test), "shuffled")
        others = np.roll(ring, 1)[ring.argsort()].tolist()
        rows = (row._replace(text=test[other].text) for row, other in zip(test, others, strict=True))
        what = "vector" if self.config.bottleneck else "input"
        return {"test_shuffled": (rows, f"test, each row from another's {what}")}
