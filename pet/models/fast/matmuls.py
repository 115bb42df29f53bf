"""Faster linear layers, by other kernels than those that torch would choose.

- AMD processors use pet's own kernel, and with AVX-512 oneDNN where that can't serve. torch's default is MKL,
  which suits Intel's.
- Either library can use prepacked weights, and otherwise lays out the weight anew for every matmul. The price
  is two more copies of each weight, one for each direction.
- Under autocast, oneDNN runs only the matmul in bf16, so that the rest stays with pet's fp32 kernels.

All replace a layer's own `forward`, so that whatever wraps or hooks the layer still takes part.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pet.models.fast import gemm
from pet.models.fast.native import INSTRUCTIONS, Kernels, kernels
from pet.models.linear import linear

# Thin matmuls stay with MKL, because oneDNN builds a kernel for each new shape.
MIN_SIDE = 128
# oneDNN pays off with fewer tokens too, if the matmul has at least this many multiplications.
FEWEST_TOKENS, _LEAST_WORK = 16, 2**22
# MKL's prepacking shares the work among threads for one number of tokens, and gains nothing far from it.
PACKED_FOR, MKL_TOKENS, ONEDNN_TOKENS = 256, range(64, 512), range(FEWEST_TOKENS, 2048)
# The copies of so many take 256 MB. With more, short rows would need more memory than under Trainer.
MOST_PACKED_WEIGHTS = 2**25

# oneDNN and torch each keep a kernel for the last 1,024 shapes. Packed batches hardly repeat a shape, and the
# stale kernels fragment the heap, so that memory grows with every step. One step's shapes fit in these. Both
# are read once, at oneDNN's first use, which on any processor may be a GELU.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")
os.environ.setdefault("LRU_CACHE_CAPACITY", "16")


def use_faster_matmuls(layers: Iterable[Any], under_autocast: bool = False, in_fp32: bool = True) -> None:
    """`in_fp32` says that the layers will be held and will compute in it, whichever type they have now."""
    for layer in layers:
        if type(layer) is nn.Linear and min(layer.weight.shape) >= MIN_SIDE:
            if in_fp32 and _gemm_is_faster() and kernels():
                vars(layer)["forward"] = Gemm(layer)
            elif _onednn_is_faster():
                vars(layer)["forward"] = OneDnn(layer, under_autocast)


@contextmanager
def prepacked(layers: Iterable[Any], tokens: int) -> Iterator[None]:
    """Prepack weights for training on about so many tokens at once. No frozen weight may change meanwhile."""
    # Weights in 16 bits are there to save memory, and so get no copies.
    plain = [layer for layer in layers if type(layer) is nn.Linear and layer.weight.dtype == torch.float32]
    with ExitStack() as stack:
        for layer in plain[
            : bisect_right([*accumulate(p.weight.numel() for p in plain)], MOST_PACKED_WEIGHTS)
        ]:
            forward = vars(layer).get("forward")
            if isinstance(forward, OneDnn) and tokens in ONEDNN_TOKENS and forward.gains_at(tokens):
                vars(layer)["forward"] = PrepackedOneDnn(layer, forward.under_autocast)
                stack.callback(setattr, layer, "forward", forward)
            elif forward is None and tokens in MKL_TOKENS and _mkl_gains_by_prepacking():
                vars(layer)["forward"] = PrepackedMkl(layer)
                stack.callback(delattr, layer, "forward")
        yield


def prepacked_bytes(layer: Any) -> int:
    """Return the most bytes that this layer's prepacked copies take in training."""
    is_prepacked = isinstance(vars(layer).get("forward"), PrepackedOneDnn | PrepackedMkl)
    return 2 * layer.weight.nbytes if is_prepacked and _uses_copies(layer) else 0


def matmuls_of(layer: Any, inputs: Tensor) -> "Matmuls | None":
    """Return the layer's matmuls for these inputs, if it does nothing else and its output is in fp32."""
    forward = vars(layer).get("forward", Matmuls(layer))
    if type(layer) is not nn.Linear or not isinstance(forward, Matmuls) or is_hooked(layer):
        return None
    if forward.suits(inputs):
        return forward.in_force()
    return None if torch.is_autocast_enabled("cpu") else Matmuls(layer)


def with_low_rank(layer: Any, inputs: Tensor, down: Any, up: Any, scale: float) -> Tensor | None:
    """Return `layer(inputs) + scale * up(down(inputs))`, if pet's kernel can do that in one operation."""
    if torch.compiler.is_compiling():
        return None
    if type(matmuls := matmuls_of(layer, inputs)) is not Gemm or any(map(is_hooked, (down, up))):
        return None
    is_frozen = not any(tensor is not None and tensor.requires_grad for tensor in (layer.weight, layer.bias))
    if is_frozen and gemm.can_read(down.weight, up.weight) and down.out_features <= gemm.HIGHEST_RANK:
        return gemm.LowRankLinear.apply(inputs, down.weight, up.weight, layer, scale, matmuls.native)
    return None


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


class Matmuls:
    """This computes a linear layer's matmuls, forward and backward, as torch does."""

    under_autocast = False

    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer

    def suits(self, inputs: Tensor) -> bool:
        follows_autocast = self.under_autocast and torch.get_autocast_dtype("cpu") == torch.bfloat16
        if torch.is_autocast_enabled("cpu") and not follows_autocast:
            return False
        # transformers' padded pass has three dimensions, and stays plain.
        return inputs.dim() == 2 and inputs.is_cpu

    def in_force(self) -> "Matmuls":
        """Return the matmuls in the precision that autocast asks for, which the backward pass keeps."""
        return self

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return nn.functional.linear(inputs, weight.float(), None if bias is None else bias.float())

    def backward(self, grad: Tensor, weight: Tensor) -> Tensor:
        return grad @ weight.float()

    def __call__(self, inputs: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and self.suits(inputs):
            return _Linear.apply(inputs, self.layer.weight, self.layer.bias, self.in_force())
        return linear(self.layer, inputs)


class Gemm(Matmuls):
    @property
    def native(self) -> Kernels:
        native = kernels()
        assert native
        return native

    def suits(self, inputs: Tensor) -> bool:
        layer = self.layer
        if not super().suits(inputs) or inputs.shape[1] != layer.in_features:
            return False
        return gemm.can_read(inputs, layer.weight, layer.bias)

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return gemm.gemm(self.native, inputs, weight.T, bias)

    def backward(self, grad: Tensor, weight: Tensor) -> Tensor:
        return self.forward(grad, weight.T)


class OneDnn(Matmuls):
    def __init__(self, layer: nn.Linear, under_autocast: bool, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(layer)
        self.under_autocast, self.dtype = under_autocast, dtype

    def in_force(self) -> Matmuls:
        return self._in_bf16 if torch.is_autocast_enabled("cpu") else self

    @cached_property
    def _in_bf16(self) -> Matmuls:
        return type(self)(self.layer, self.under_autocast, torch.bfloat16)

    def suits(self, inputs: Tensor) -> bool:
        return super().suits(inputs) and self.gains_at(inputs.shape[0])

    def gains_at(self, tokens: int) -> bool:
        work = tokens * self.layer.in_features * self.layer.out_features
        return tokens >= MIN_SIDE or (tokens >= FEWEST_TOKENS and work >= _LEAST_WORK)

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        inputs, weight = inputs.to(self.dtype), weight.to(self.dtype)
        bias = None if bias is None else bias.to(self.dtype)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "").float()

    def backward(self, grad: Tensor, weight: Tensor) -> Tensor:
        return self.forward(grad, weight.T)


class PrepackedOneDnn(OneDnn):
    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return super().forward(inputs, self._packed if _uses_copies(self.layer) else weight, bias)

    def backward(self, grad: Tensor, weight: Tensor) -> Tensor:
        return super().forward(grad, self._transposed if _uses_copies(self.layer) else weight.T)

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.layer.weight.to(self.dtype), PACKED_FOR)

    @cached_property
    def _transposed(self) -> Tensor:
        transposed = self.layer.weight.to(self.dtype).T.contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(transposed, PACKED_FOR)


class PrepackedMkl(Matmuls):
    def suits(self, inputs: Tensor) -> bool:
        return _uses_copies(self.layer) and super().suits(inputs) and inputs.shape[0] in MKL_TOKENS

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkl._mkl_linear.default(inputs, self._packed, weight, bias, inputs.shape[0])

    def backward(self, grad: Tensor, weight: Tensor) -> Tensor:
        return torch.ops.mkl._mkl_linear.default(grad, self._transposed, weight.T, None, grad.shape[0])

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkl._mkl_reorder_linear_weight(self.layer.weight, PACKED_FOR)

    @cached_property
    def _transposed(self) -> Tensor:
        return torch.ops.mkl._mkl_reorder_linear_weight(self.layer.weight.T.contiguous(), PACKED_FOR)


def _uses_copies(layer: nn.Linear) -> bool:
    # Only training uses them, so that predictions have the digits that they will have when the run is loaded.
    return layer.training and not layer.weight.requires_grad


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, matmuls: Matmuls) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        ctx.matmuls = matmuls
        return matmuls.forward(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            ctx.matmuls.backward(grad, weight) if for_inputs else None,
            ctx.matmuls.forward(grad.T, inputs.T) if for_weight else None,
            grad.sum(0) if for_bias else None,
            None,
        )


def _onednn_is_faster() -> bool:
    return (
        torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and _processor_is("AuthenticAMD")
    )


def _gemm_is_faster() -> bool:
    return torch.backends.cpu.get_cpu_capability() in INSTRUCTIONS and _processor_is("AuthenticAMD")


def _mkl_gains_by_prepacking() -> bool:
    return hasattr(torch.ops.mkl, "_mkl_linear") and _processor_is("GenuineIntel")


@cache
def _processor_is(vendor: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and vendor in cpuinfo.read_text()
