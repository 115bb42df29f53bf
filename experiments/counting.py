"""Counting the operations that torch dispatches."""

from collections.abc import Sequence
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

ALL, COMPUTING = "operations", "operations other than views"


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = {ALL: 0, COMPUTING: 0}

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.counts[ALL] += 1
        self.counts[COMPUTING] += not operation.is_view
        return operation(*args, **kwargs or {})
