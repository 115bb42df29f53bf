"""The interface of a head: its transformers class, its logits, its checks and its export."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from pet.config.schema import Config
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch, Examples
    from pet.models.forward_pass import ForwardPass


@dataclass(frozen=True, kw_only=True)
class TaskHead(ABC):
    settings: Mapping[str, Any] = field(default_factory=dict)  # These go into the transformers config.
    pairs: bool = False  # This says whether a sequence has two texts.

    generates: ClassVar[bool] = False
    # These are the task's names on the hub and in peft. A head without them has no export.
    pipeline_tag: ClassVar[str | None] = None
    peft_task_type: ClassVar[str | None] = None
    is_traceable: ClassVar[bool] = False  # If true, it has `traced_logits`, and so an export to ONNX.
    scores_tokens: ClassVar[bool] = False  # If true, it has logits at every token.

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        """Return the transformers class that loads a model with this config."""
        from transformers import AutoModelForSequenceClassification

        return AutoModelForSequenceClassification

    def attach(self, network: Any, tokenizer: Any) -> None:  # noqa: B027
        """Prepare the freshly loaded network, which may be on the meta device."""

    def in_mixture(self) -> TaskHead | None:
        """Return the head that takes this one's place in a multi-task run, if there is one."""
        return None

    def repooled(self) -> TaskHead:
        """Return the head that takes this one's place where `model.pooling` is not the architecture's own."""
        return self

    @property
    def has_probe(self) -> bool:
        """Say whether its last linear layer gives a row's logits, so that a linear probe can start it."""
        return False

    def check(self, config: Config) -> None:  # noqa: B027
        """Raise UserError for keys that make no sense with this head."""

    @property
    def min_tokens(self) -> int:
        """Return the fewest tokens that a row needs besides the special ones."""
        return 1 + self.pairs

    @abstractmethod
    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        """Return a row of logits for each row of the batch, for each target token, or for all tokens."""

    def sample_outputs(self, passes: ForwardPass) -> Tensor:
        """Return outputs for made-up rows, to compare two forms of one model."""
        return self.logits(passes, passes.sample_batch())

    def embed(self, passes: ForwardPass, batch: Batch) -> Tensor:
        """Return a vector for each row, which is the mean over any windows."""
        from pet.data.layout import Layout

        vectors = passes.embed(batch)
        return Layout(batch.counts, vectors.device).mean(vectors) if max(batch.counts) > 1 else vectors

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        """Compute `logits` with an exported model, as its model card says to."""
        raise NotImplementedError

    @property
    def further_inputs(self) -> list[str]:
        """Name the arrays with a value for each token that it reads."""
        return []

    def traced_logits(
        self, passes: ForwardPass, output: Any, inputs: Mapping[str, Tensor], task_index: int
    ) -> Tensor:
        """Return each sequence's logits from the network's output for padded inputs, by tensors alone."""
        raise NotImplementedError

    def from_traced(self, logits: Tensor, batch: Batch) -> Tensor:
        """Arrange such logits as `logits` has them."""
        return batch.layout.unpad(logits) if self.scores_tokens else logits

    def pipeline_call(self) -> tuple[str, Any] | None:
        """Return the options and an input for transformers' pipeline, if that can run a merged export."""
        return None

    def usage(self, auto_class: str) -> str:
        """Return the model card's code that uses `model`, `config` and `tokenizer`."""
        raise NotImplementedError
