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
from pet.hardware.team import Team
from pet.models.chain import Tap
from pet.models.model import Model
from pet.models.stages import Stages
from pet.models.writers import Writer


def take_stage(model: Model, cuts: Sequence[int], team: Team, placement: Placement) -> None:
    """Leave this process its own stage of the model, on the device."""
    stages = model.stages = Stages(model.as_chain(), cuts, team.rank)
    stages.hollow_out_others(model, placement.device)
    placement.move_model()
    stages.chain.visit = partial(_relay, stages, team)
    if isinstance(model, Writer):
        vars(model)["write"] = partial(_write_together, model.write, model.network, team)


def _relay(stages: Stages, team: Team, tap: Tap, states: Tensor) -> Tensor:
    if stages.takes(tap):
        states = torch.empty(states.shape, device=states.device)
        dist.recv(states, team.rank - 1, team.devices)
    if stages.gives(tap):
        dist.send(states.float().contiguous(), team.rank + 1, team.devices)
    return states


def _write_together(write: Callable[..., Any], network: Any, team: Team, *args: Any) -> Any:
    def share(_: Any, __: Any, output: Any) -> None:
        output.logits = output.logits[:, -1:].to(torch.float32, copy=True).contiguous()
        dist.broadcast(output.logits, team.size - 1, team.devices)

    with network.register_forward_hook(share):
        return write(*args)
