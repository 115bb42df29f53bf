"""An encoder-decoder rebuilds each text from one vector, the encoder's state at the first position.

That vector is the text's embedding.
Gao et al. 2024, "DiffuCOMET: Contextual Commonsense Knowledge Diffusion".
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pet.config.values import Probability
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.models.heads import Seq2SeqHead, TaskHead
from pet.system.randomness import permutation
from pet.tasks.seq2seq import Seq2Seq
from pet.tasks.writing import GenerationOptions


@dataclass(frozen=True)
class AutoencoderOptions(GenerationOptions):
    bottleneck: bool = True
    noise: Probability = 0.0


class Autoencoder(Seq2Seq):
    settings_class = AutoencoderOptions
    usual_metrics: ClassVar[Sequence[str]] = ["token_accuracy", "exact_match", "bleu", "perplexity"]
    plain_columns: ClassVar[Sequence[str]] = ["text"]

    def head(self) -> TaskHead:
        return Seq2SeqHead(example="A text.", bottleneck=self.settings.bottleneck, noise=self.settings.noise)

    def find_label(self, cells: Cells) -> str:
        return self.read_inputs(cells).text

    def controls(self, test: Sequence[Row]) -> Mapping[str, tuple[Iterable[Row], str]]:
        """Shuffle the inputs, to show how many tokens a decoder gets right by language alone."""
        ring = permutation(len(test), "shuffled")
        others = np.roll(ring, 1)[ring.argsort()].tolist()
        inputs = [row.inputs for row in test]
        rows = (row._replace(inputs=inputs[other]) for row, other in zip(test, others, strict=True))
        what = "vector" if self.settings.bottleneck else "input"
        return {"test_shuffled": (rows, f"test, each row from another's {what}")}
