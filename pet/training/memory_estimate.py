"""About how much memory a job will take in each process, from its shapes alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from torch import Tensor

from pet.data.batches import Examples
from pet.hardware.devices import Hardware
from pet.hardware.placement import low_precision_parameters
from pet.methods import Method, count
from pet.models.fast.native import kernels
from pet.models.model import Model
from pet.models.options import ModelOptions
from pet.models.storage import kept_in_fp32
from pet.models.word_loss import tokens_at_once
from pet.tasks import Tasks
from pet.training.batching import balance, steps_of
from pet.training.micro_batches import MicroBatches
from pet.training.schedule import TrainingSchedule

# With 4 bits, each 64 weights have a scale of 8.
_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "8bit": 1, "4bit": 0.516}
# For each value that trains. Adafactor's state is a vector for each side of a matrix.
_OPTIMIZER_STATES = {"sgd": 1, "adafactor": 0}
_STEPS_LOOKED_AT = 200
_MB = 2**20


@dataclass(frozen=True)
class MemoryEstimate:
    meta_model: Model  # It has the method attached, and the forward pass that the job will take.
    method: Method
    options: ModelOptions
    hardware: Hardware
    schedule: TrainingSchedule
    tasks: Tasks
    train: Sequence[Examples]
    limits: MicroBatches
    recomputes: bool

    @cached_property
    def on_device(self) -> dict[str, int]:
        """Return the megabytes by what takes them."""
        parts = {"weights": self.weights(), "training": self.training(), "activations": self.activations()}
        return {name: math.ceil(size) for name, size in parts.items()}

    def on_host(self, as_stored: bool) -> int:
        """Return the megabytes beside a GPU. Pages mapped from the model's files take none."""
        matrices = {*self.meta_model.pretrained_matrices()}
        if self.options.quantize:
            loading = 4.0 * max(map(Tensor.numel, matrices))
        elif as_stored:  # transformers has to stack a mixture's experts, and so to read them all.
            loading = 4 * max(map(Tensor.numel, matrices)) + sum(
                2 * m.numel() for m in matrices if m.dim() > 2
            )
        else:
            loading = _BYTES[self.options.storage("fp32")] * self.meta_model.backbone_size
        # A checkpoint has the trained values, the best so far, and the optimizer's and the method's state.
        extra = self.method.extra_parameters(self.meta_model)
        saved = self._trained * (2 + _states(self.schedule)) + extra / 2
        return math.ceil(max(loading, 4 * saved) / _MB)

    def weights(self) -> float:
        meta_model, options = self.meta_model, self.options
        low = low_precision_parameters(meta_model, self.method.parameters(meta_model).values())
        storage = _BYTES[options.storage(self.hardware.precision)]
        each: dict[Tensor, float] = {p: storage if p in low else 4 for p in meta_model.parameters()}
        if options.quantize:
            in_fp32 = kept_in_fp32(meta_model.network, options)
            for name in (name for name in meta_model.find_layers(["all"]) if not name.endswith(in_fp32)):
                layer = meta_model.network.get_submodule(name)
                each[getattr(layer, "base_layer", layer).weight] = _BYTES[options.quantize]
        sizes = {parameter: size * parameter.numel() for parameter, size in each.items()}
        total = sum(sizes.values())
        if self.hardware.sharded:
            cut = {*meta_model.pretrained_matrices()} - ({*meta_model.architecture.word_weights} & low)
            blocks = [
                sum(sizes[p] for p in cut & {*unit.parameters()}) for unit in meta_model.architecture.units
            ]
            # The block in use is whole, and so is the next, which is gathered meanwhile.
            elsewhere = sum(map(sizes.__getitem__, cut)) * (1 - 1 / self.hardware.processes)
            total += 2 * max(blocks, default=0) - elsewhere
        return total / _MB

    def training(self) -> float:
        meta_model, hardware, values = self.meta_model, self.hardware, self._trained
        size = values * bytes_per_trained(self.schedule, hardware) + 4 * self.method.extra_parameters(
            meta_model
        )
        if hardware.sharded:
            return size / (hardware.processes if values > meta_model.backbone_size / 2 else 1) / _MB
        # Autocast keeps a copy in 16 bits of what trains.
        return (size + (0 if hardware.precision == "fp32" else 2 * values)) / _MB

    def activations(self) -> float:
        """Estimate those of the first steps' largest pass."""
        meta_model, output = self.meta_model, self.meta_model.architecture.output_layer
        steps = steps_of(self.tasks, self.train, self.schedule.sampling)
        (per_token, per_key), at_once = self._bytes_kept(), self._targets_at_once() or math.inf
        largest = 0.0
        for index, positions in islice(steps, min(self.schedule.steps, _STEPS_LOOKED_AT)):
            tokens = self.train[index].tokens
            shard = balance(positions, tokens.lengths, self.hardware.processes, meta_model.passes.pads)[0]
            rows = iter(sizes := [*map(tokens.size_of, shard)])
            for size in self.limits.cut(meta_model, [row.sequences for row in sizes]):
                some = [*islice(rows, size)]
                kept = per_token + per_key * max(max(row.sequences) for row in some)
                states = kept * meta_model.passes.tokens_in([row.sequences for row in some])
                # These are the logits, their logarithms and their gradient.
                targets = min(sum(row.labels for row in some), at_once)
                logits = 3 * 4 * output.out_features * targets if output else 0
                largest = max(largest, states + logits)
        return largest / _MB

    def _targets_at_once(self) -> int | None:
        """Return the size of the chunks in which the loss is taken, if it is."""
        meta_model, output = self.meta_model, self.meta_model.architecture.output_layer
        if not (output and meta_model.passes.packed) or meta_model.added_rows:
            return None
        trains = output.weight in {*self.method.parameters(meta_model).values()}
        return None if trains else tokens_at_once(self.hardware.gpu, self.hardware.precision == "fp16")

    def _bytes_kept(self) -> tuple[float, float]:
        """Estimate the bytes for a token and for each of its keys, from its linear layers' sides."""
        meta_model, size = self.meta_model, _BYTES[self.hardware.precision]
        blocks, heads, _ = meta_model.architecture.key_shape
        width = meta_model.network.get_input_embeddings().embedding_dim
        inputs, outputs = map(sum, zip(*map(meta_model.sides, meta_model.find_layers(["all"])), strict=True))
        values = outputs + (blocks * width if self._computes_inputs_again else inputs)
        # A token goes through the encoder or the decoder.
        per_token = size * values / (1 + meta_model.network.config.is_encoder_decoder)
        # A CPU keeps the attention's weights, except in the padding-free pass of a decoder alone.
        keeps_weights = not (
            self.hardware.gpu or (meta_model.passes.packed and meta_model.architecture.is_causal)
        )
        per_key = size * blocks * heads if keeps_weights else 0
        if self.recomputes:  # The blocks' inputs are in fp32.
            return per_token / blocks + 4 * blocks * width, per_key / blocks
        return per_token, per_key

    @property
    def _computes_inputs_again(self) -> bool:
        has_kernels = self.meta_model.passes.packed and self.hardware.device == "cpu"
        return (
            self.meta_model.architecture.is_gated
            and has_kernels
            and self.hardware.precision == "fp32"
            and not self.recomputes
            and kernels() is not None
        )

    @property
    def _trained(self) -> int:
        return self.method.size(self.meta_model).trained + count(self.meta_model.always_trained())


def bytes_per_trained(schedule: TrainingSchedule, hardware: Hardware) -> int:
    """Count a parameter's gradient, the optimizer's state, and on a CPU the copy of the best weights."""
    return 4 * (1 + _states(schedule) + (not hardware.gpu and schedule.select != "last"))


def _states(schedule: TrainingSchedule) -> int:
    return max(_OPTIMIZER_STATES.get(segment.optimizer.name, 2) for segment in schedule.segments)
