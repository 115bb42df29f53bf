"""Prediction on pipeline stages: all run the same pass, and each sends its states on when it has them.

Only the last stage gets true logits. While the model writes, it shares them, so all take the same turns.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pet.hardware.placement import Placement
from pet.hardware.process_group import ProcessGroup
from pet.models.model import Model
from pet.models.writers import Writer
from pet.pipeline.chain import Boundary
from pet.pipeline.stages import Stages


def take_stage(model: Model, cuts: Sequence[int], group: ProcessGroup, placement: Placement) -> None:
    """Leave this process its own stage of the model, on the device."""
    stages = model.stages = Stages(model.as_chain(), cuts, group.rank)
    stages.drop_other_stages(model, placement.device)
    placement.move_model()
    stages.chain.visit = partial(_relay, stages, group)
    if isinstance(model, Writer):
        vars(model)["write"] = partial(_write_together, model.write, model.network, group)


def _relay(stages: Stages, group: ProcessGroup, boundary: Boundary, states: Tensor) -> Tensor:
    if stages.takes(boundary):
        states = torch.empty(states.shape, device=states.device)
        dist.recv(states, group.rank - 1, group.devices)
    if stages.gives(boundary):
        dist.send(states.float().contiguous(), group.rank + 1, group.devices)
    return states


def _write_together(write: Callable[..., Any], network: Any, group: ProcessGroup, *args: Any) -> Any:
    def share(_: Any, __: Any, output: Any) -> None:
        output.logits = output.logits[:, -1:].to(torch.float32, copy=True).contiguous()
        dist.broadcast(output.logits, group.size - 1, group.devices)

    with network.register_forward_hook(share):
        return write(*args)
