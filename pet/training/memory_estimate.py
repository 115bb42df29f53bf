"""About how much memory a job will take in each process, from its shapes alone."""

import math
from collections.abc import Sequence
from itertools import islice

from pet.data.batches import Examples
from pet.hardware.devices import Hardware
from pet.methods import Method, count
from pet.models.build import Build
from pet.models.model import Model
from pet.tasks import Tasks
from pet.training.micro_batches import MicroBatches
from pet.training.recipe import Recipe
from pet.training.shares import deal, steps_of

# With 4 bits, each 64 weights have a scale of 8.
_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "8bit": 1, "4bit": 0.516}
# For each value that trains. Adafactor's state is a vector for each side of a matrix.
_OPTIMIZER_STATES = {"sgd": 1, "adafactor": 0}
_STEPS_LOOKED_AT = 200


def weights_mb(skeleton: Model, method: Method, build: Build, hardware: Hardware) -> float:
    trained = {*method.parameters(skeleton).values()}
    layers = skeleton.find_layers(["all"])
    linear = sum(inputs * outputs for inputs, outputs in map(skeleton.sides, layers))
    matrices = skeleton.pretrained_matrices()
    frozen = sum(matrix.numel() for matrix in {*matrices} - trained)
    size = 4.0 * sum(parameter.numel() for parameter in skeleton.parameters())
    size -= (4 - _BYTES[build.dtype]) * frozen
    size -= (_BYTES[build.dtype] - _BYTES[build.quantize or build.dtype]) * linear
    if build.quantize or build.dtype == "fp16":
        # transformers keeps the layers wide that would overflow, such as T5's last of each block.
        wide = [name for name in layers if name.endswith((*skeleton.network._keep_in_fp32_modules,))]
        size += (4 - _BYTES[build.quantize or build.dtype]) * sum(map(math.prod, map(skeleton.sides, wide)))
    if hardware.sharded:
        size -= _BYTES[build.dtype] * linear * (1 - 1 / hardware.processes)
    return size / 2**20


def bytes_per_trained(recipe: Recipe, hardware: Hardware) -> int:
    """A value's gradient, the optimizer's state, and on a CPU the copy of the best weights."""
    states = max(_OPTIMIZER_STATES.get(leg.optimizer.name, 2) for leg in recipe.legs)
    return 4 * (1 + states + (not hardware.gpu and recipe.select != "last"))


def training_mb(skeleton: Model, method: Method, recipe: Recipe, hardware: Hardware) -> float:
    values = method.size(skeleton).trained + count(skeleton.always_trained())
    is_dense = values > skeleton.backbone_size / 2
    size = values * bytes_per_trained(recipe, hardware) + 4 * method.further_values(skeleton)
    return size / (hardware.processes if hardware.sharded and is_dense else 1) / 2**20


def activations_mb(
    skeleton: Model,
    tasks: Tasks,
    train: Sequence[Examples],
    recipe: Recipe,
    limits: MicroBatches,
    hardware: Hardware,
    recomputes: bool,
) -> float:
    """Of the first steps' largest pass. A token keeps about what its linear layers take and give."""
    blocks, heads, _ = skeleton.architecture.key_shape
    sides = [*map(skeleton.sides, skeleton.find_layers(["all"]))]
    # A token goes through the encoder or the decoder.
    each = sum(map(sum, sides)) / (1 + skeleton.network.config.is_encoder_decoder)
    output = skeleton.architecture.output_layer
    width = skeleton.network.get_input_embeddings().embedding_dim
    largest = 0.0
    for part, positions in islice(steps_of(tasks, train, recipe), min(recipe.steps, _STEPS_LOOKED_AT)):
        tokens = train[part].tokens
        hand = deal(positions, tokens.lengths, hardware.processes, limits.sorts_rows(skeleton))[0]
        rows = iter(sizes := [*map(tokens.sizes_of, hand)])
        for size in limits.cut(skeleton, [row.sequences for row in sizes]):
            some = [*islice(rows, size)]
            # A CPU keeps the attention's weights, except in a decoder's padding-free pass.
            keeps = not (hardware.gpu or (skeleton.packed and skeleton.architecture.is_causal))
            kept = each + keeps * blocks * heads * max(max(row.sequences) for row in some)
            kept = kept / blocks + blocks * width if recomputes else kept
            states = _BYTES[hardware.precision] * kept * skeleton.tokens_in([row.sequences for row in some])
            # The logits, their logarithms and their gradient.
            logits = 3 * 4 * output.out_features * sum(row.targets for row in some) if output else 0
            largest = max(largest, states + logits)
    return largest / 2**20
