"""A transformers model with a task's heads, and the names by which a method finds its parts."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pet.data.batches import Batch
from pet.errors import UserError, did_you_mean
from pet.models.added_rows import AddedRows
from pet.models.fast.matmuls import prepacked
from pet.models.forward_pass import ForwardPass
from pet.models.generation import Generated, TextGenerator
from pet.models.heads import GenerativeHead, TaskHead
from pet.models.quantization import parameters_in
from pet.models.storage import Storage
from pet.models.word_loss import SummedLoss

_ATTENTION = ["query", "key", "value", "attention_output"]
# Among the parameters that train under every method, those of added tokens have names that start so.
ADDED = "added_rows"
_USUAL_SPREAD = 0.2  # A usual table of embeddings has at most this standard deviation.


class Model(nn.Module):
    def __init__(
        self,
        passes: ForwardPass,
        heads: Sequence[TaskHead],
        max_length: int,
        storage: Storage,
        added_tokens: Sequence[str],
    ) -> None:
        super().__init__()
        self.network = network = passes.network
        self.architecture = passes.architecture
        self.passes = passes
        self.heads = heads  # There is one for each task.
        self.max_length = max_length  # This limits a row's own tokens.
        self.storage = storage
        self.generator = TextGenerator(passes, added_tokens)
        self.added_rows: AddedRows | None = None
        self.lr_factors: dict[Tensor, float] = {}  # These multiply the parameters' learning rates.
        # Both are taken now, before a method adds layers and parameters of its own.
        self.backbone_size = sum(map(parameters_in, self.backbone_parameters().values()))
        self.linear_layers = {
            name: module
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear | Conv1D) and not self.architecture.is_head(name)
            if module is not self.architecture.output_layer
        }
        self._matrices = [
            (module, name)
            for path, module in network.named_modules()
            for name, parameter in module.named_parameters(recurse=False)
            if parameter.dim() > 1 and not self.architecture.is_head(f"{path}.{name}")
        ]

    def forward(self, batch: Batch, word_loss: SummedLoss | None = None) -> Tensor:
        """Return the logits, or a generative model's `word_loss` of them, which need not hold them all."""
        head = self.heads[batch.task_index]
        with self.passes.without_reading_masks(batch):
            if word_loss:
                assert isinstance(head, GenerativeHead)
                return head.loss(self.passes, batch, word_loss)
            with self.passes.autocast():
                return head.logits(self.passes, batch).float()

    def generate(self, batch: Batch, **search: Any) -> list[Generated]:
        """Generate a text for each row. `search` has keys of a transformers GenerationConfig."""
        head = self.heads[batch.task_index]
        assert isinstance(head, GenerativeHead)
        with self.passes.autocast():
            if self.generator.searches_itself(batch, search):
                _, finish = self.generator.begin(batch, **search)
                return finish()
            return self.generator.for_rows(batch, partial(head.prompts, self.passes), **search)

    def logits_and_search(self, batch: Batch, **search: Any) -> tuple[Tensor, Callable[[], list[Generated]]]:
        """Return the logits, and a function that gives `generate`'s texts, if it can from the same pass."""
        if not self.generator.searches_itself(batch, search):
            texts = self.generate(batch, **search)
            return self(batch), lambda: texts
        with self.passes.autocast():
            states, finish = self.generator.begin(batch, **search)
            return self.architecture.word_logits(states).float(), finish

    def embed(self, batch: Batch) -> Tensor:
        with self.passes.autocast():
            return self.heads[batch.task_index].embed(self.passes, batch).float()

    def sample_outputs(self) -> Tensor:
        """Return outputs for made-up rows, to compare two forms of one model."""
        return self.heads[0].sample_outputs(self.passes)

    def prepacked(self, tokens: int) -> AbstractContextManager[None]:
        """Trade memory for speed at about so many tokens per batch, unless memory is being saved."""
        gains = self.passes.packed and not self.passes.packed_pass.recomputes
        return prepacked(self.linear_layers.values(), tokens) if gains else nullcontext()

    def head_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if self.architecture.is_head(name)}

    def added_parameters(self) -> dict[str, nn.Parameter]:
        """Return the embeddings of any added tokens."""
        return dict(self.added_rows.named_parameters(ADDED)) if self.added_rows else {}

    def always_trained(self) -> dict[str, nn.Parameter]:
        """Return what trains under every method, at the head's learning rate."""
        return self.head_parameters() | self.added_parameters()

    def head_layers(self) -> dict[str, nn.Linear]:
        """Return the head's linear layers, from the backbone outward."""
        modules, is_head = self.network.named_modules(), self.architecture.is_head
        return {name: module for name, module in modules if isinstance(module, nn.Linear) and is_head(name)}

    def backbone_parameters(self) -> dict[str, nn.Parameter]:
        """Return the backbone's parameters, with any that a method has added."""
        return {name: p for name, p in self.network.named_parameters() if not self.architecture.is_head(name)}

    def pretrained_matrices(self) -> list[nn.Parameter]:
        return [getattr(module, name) for module, name in self._matrices]

    def train_only(self, parameters: Iterable[nn.Parameter]) -> None:
        self.requires_grad_(False)
        for parameter in parameters:
            parameter.requires_grad_(True)

    def train_like_rows_of(self, table: Tensor, parameter: Tensor) -> None:
        """Scale the learning rate to the table's size. T5's embeddings are a hundred times others'."""
        if not table.is_meta:
            spread = float(table.detach()[:: 1 + len(table) // 1024].float().std())
            self.lr_factors[parameter] = max(1, round(spread / _USUAL_SPREAD))

    def parameters_of(self, modules: Iterable[nn.Module]) -> dict[str, nn.Parameter]:
        """Return the backbone's parameters that lie in these modules."""
        inside = {id(parameter) for module in modules for parameter in module.parameters()}
        return {name: p for name, p in self.backbone_parameters().items() if id(p) in inside}

    def sides(self, layer: str) -> tuple[int, int]:
        """Return the sizes of a linear layer's input and output."""
        module = self.network.get_submodule(layer)
        if isinstance(module, Conv1D):
            return module.nx, module.nf
        return module.in_features, module.out_features

    def narrowest_side(self, layers: Iterable[str]) -> int:
        return min(side for layer in layers for side in self.sides(layer))

    def layers_with_role(self, role: str) -> list[str]:
        return self._ending_in(self.architecture.roles[role])

    def find_layers(self, targets: Sequence[str]) -> list[str]:
        """Name the backbone's linear layers that match roles, `attention`, `all`, or endings of names."""
        roles = dict(self.architecture.roles)
        roles["attention"] = [ending for role in _ATTENTION for ending in roles[role]]
        roles["all"] = ["*"]
        found: set[str] = set()
        for target in targets:
            if not (matches := self._ending_in(roles.get(target, [target]))):
                layers = dict.fromkeys(name.rpartition(".")[2] for name in self.linear_layers)
                candidates = [*(role for role in roles if self._ending_in(roles[role])), *layers]
                candidates = list(dict.fromkeys(candidates))
                raise UserError(
                    f"The target '{target}' matches no linear layer of the backbone."
                    f"{did_you_mean(target, candidates)} peft.targets can name {', '.join(candidates)}."
                )
            found.update(matches)
        return [name for name in self.linear_layers if name in found]

    def _ending_in(self, endings: Sequence[str]) -> list[str]:
        patterns = [f"*.{ending}" for ending in endings]
        return [name for name in self.linear_layers if any(fnmatchcase(f".{name}", p) for p in patterns)]
