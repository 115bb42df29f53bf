"""The processes of one job, and what they tell each other. A single process is a group of one."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pet.errors import PetError, UserError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

T = TypeVar("T")

_VALUES_PER_MESSAGE = 2**23


class RankFailure(PetError):
    """This is only the consequence of another process's failure."""


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # This counts within its machine.
    local_size: int = 1
    # Process groups. The hosts have their own, so that to agree on something never waits for a GPU.
    hosts: Any = None
    devices: Any = None

    @property
    def is_main(self) -> bool:
        """Say whether this process reads and writes the run's folder, and prints."""
        return self.rank == 0

    def with_backend(self, backend: str, device: torch.device) -> ProcessGroup:
        """Return the same group, whose tensors travel by this backend of torch.distributed."""
        if self.size == 1:
            return self
        import torch

        group = replace(self, devices=_torch_group(backend))
        # NCCL sets a group up at its first use, which needs every process. A pipeline's first use may be an
        # exchange in which one stage has no part, and would then wait for ever.
        group.all_reduce([torch.zeros(1, device=device)])
        return group

    def subgroup(self, ranks: tuple[int, ...]) -> ProcessGroup | None:
        """Form a group of these ranks. The other processes must call this too, and get None."""
        import torch.distributed as dist

        hosts, devices = (_torch_group(dist.get_backend(own), ranks) for own in (self.hosts, self.devices))
        if self.rank not in ranks:
            return None
        return ProcessGroup(ranks.index(self.rank), len(ranks), hosts=hosts, devices=devices)

    def broadcast(self, value: T) -> T:
        """Return the main process's value."""
        if self.size == 1:
            return value
        import torch.distributed as dist

        box = [value]
        dist.broadcast_object_list(box, 0, self.hosts)
        return box[0]

    def send_to_main(self, value: T, sender: int) -> T:
        """Give the main process the sender's value. The others keep their own."""
        import torch.distributed as dist

        box = [value]
        if sender and self.rank == sender:
            dist.send_object_list(box, 0, self.hosts)
        elif sender and self.is_main:
            dist.recv_object_list(box, sender, self.hosts)
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            import torch.distributed as dist

            dist.all_gather_object(values, value, self.hosts)
        return values

    def all_max(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        import torch
        import torch.distributed as dist

        dist.all_reduce(tensor := torch.tensor(numbers, dtype=torch.long), dist.ReduceOp.MAX, self.hosts)
        return tensor.tolist()

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Sum the tensors over the processes, in place."""
        import torch.distributed as dist

        for flat in _as_messages(tensors) if self.size > 1 else []:
            dist.all_reduce(flat, group=self.devices)

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite the tensors with those of the main process."""
        import torch.distributed as dist

        for flat in _as_messages(tensors) if self.size > 1 else []:
            dist.broadcast(flat, 0, self.devices)

    @contextmanager
    def catch_rank_failure(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if self.size > 1 and re.search(r"by peer|Broken pipe|remote process exited", str(error)):
                raise RankFailure(
                    "Another process of this job has died. The same command goes on."
                ) from error
            raise


SINGLE_PROCESS = ProcessGroup()


def group_from_environment() -> ProcessGroup:
    """Return this process's place, as torchrun and its like give it, without contacting the others."""
    try:
        if (size := int(os.environ.get("WORLD_SIZE", "1"))) <= 1:
            return SINGLE_PROCESS
        local = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        return ProcessGroup(int(os.environ["RANK"]), size, *local)
    except (KeyError, ValueError):
        raise UserError(
            f"The environment has WORLD_SIZE={os.environ['WORLD_SIZE']}, but no valid RANK. "
            "Start pet with torchrun or accelerate launch, or unset WORLD_SIZE."
        ) from None


def init_process_group(rendezvous: str = "env://") -> ProcessGroup:
    """Join the other processes for as long as this one lives, so that they can run several jobs."""
    if (group := group_from_environment()).size == 1:
        return group
    import torch.distributed as dist

    if not dist.is_initialized():
        try:
            dist.init_process_group("gloo", rendezvous, rank=group.rank, world_size=group.size)
        except ValueError as error:
            raise UserError(f"{error}. Start pet with torchrun or accelerate launch.") from error
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return replace(group, hosts=_torch_group("gloo"))


@cache
def _torch_group(backend: str, ranks: tuple[int, ...] | None = None) -> Any:
    import torch.distributed as dist

    if ranks is None and dist.get_backend() == backend:
        return dist.group.WORLD
    return dist.new_group(ranks and [*ranks], backend=backend)


def _as_messages(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield messages in which small tensors travel together, and copy what is done to them back."""
    import torch

    bundles: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.numel() > room:
            bundles.append([])
            room = _VALUES_PER_MESSAGE
        bundles[-1].append(tensor.detach())
        room -= tensor.numel()
    for bundle in bundles:
        flats = [tensor.flatten() for tensor in bundle]
        yield (message := torch.cat(flats) if flats[1:] else flats[0].contiguous())
        if message is not flats[0]:
            torch.split_with_sizes_copy(message, [flat.numel() for flat in flats], out=flats)
        for tensor, flat in zip(bundle, flats, strict=True):
            if not tensor.is_contiguous():  # Then `flatten` may have made a copy.
                tensor.copy_(flat.view(tensor.shape))
