"""ReFT: after each block, a hidden state h at a row's first or last few positions gains Rᵀ(Wh + b - Rh).

R has r orthonormal rows, so only one subspace is edited. W starts as R, and training as the pretrained
function. Wu et al. 2024, "ReFT: Representation Finetuning for Language Models"; this is their LoReFT.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from pet.errors import UserError
from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pet.models.model import Model


@dataclass
class ReFT(Method):
    r: PositiveInt
    tokens: PositiveInt

    knob = "r"
    runs_in_stages = False  # The positions are kept for one micro-batch at a time.

    def attach(self, model: Model) -> None:
        import torch
        from torch import nn

        from pet.models.edits import PositionEdits, editable_blocks

        if not (blocks := editable_blocks(model.architecture)):
            raise UserError("peft=reft finds no blocks in this architecture. Try peft=lora.")
        if self.r > (hidden := self.ceiling(model)):
            raise UserError(f"peft=reft takes a rank of at most {hidden} on this model. Lower peft.r.")
        model.passes.edits = edits = PositionEdits(self.tokens)
        for block in blocks:
            subspace = _orthonormal(torch.randn(self.r, hidden))
            own = {"subspace": subspace, "weight": subspace.clone(), "bias": torch.zeros(self.r)}
            block.reft = nn.ParameterDict(own)
            edits.add(block, partial(_edit, block.reft))

    def parameters(self, model: Model) -> Parameters:
        return {name: p for name, p in model.backbone_parameters().items() if ".reft." in name}

    def ceiling(self, model: Model) -> int:
        return model.network.config.get_text_config().hidden_size


def _orthonormal(rows: Tensor) -> Tensor:
    """Apply Gram-Schmidt, which leaves orthonormal rows as they are. QR alone may flip their signs."""
    import torch

    basis, triangle = torch.linalg.qr(rows.T)
    return (basis * triangle.diagonal().sign()).T.contiguous()


def _edit(own: nn.ParameterDict, hidden: Tensor) -> Tensor:
    import torch
    from torch.nn.functional import linear

    subspace = _orthonormal(own["subspace"])
    if torch.onnx.is_in_onnx_export():  # ONNX has no QR, so a graph gets its result as a constant.
        subspace = torch.tensor(subspace.tolist())
    return linear(hidden, own["weight"] - subspace, own["bias"]) @ subspace
