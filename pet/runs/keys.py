"""A run's settings under the keys that a command has for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pet.config.command import key_of
from pet.config.stored import read_literals
from pet.runs.attempts import place_of
from pet.runs.folder import CONFIG
from pet.runs.result import Result

_GROUPS = {"task", "model", "peft", "optimizer", "hardware", "experiment"}
# These say where a run is and how it was made, and not what it is.
_INCIDENTAL = {"output_dir", "tune", "max_seeds", "time_limit"}


@dataclass(frozen=True)
class RunKeys:
    folder: Path
    result: Result | None

    @cached_property
    def typed(self) -> dict[str, str]:
        """Return the keys of the run's command, with their values as they were typed."""
        words = (word for word in (self.result.command if self.result else []) if not word.startswith("-"))
        return {key_of(word): word.partition("=")[2] for word in words if "=" in word}

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return read_literals(place_of(self.folder) / CONFIG)

    def has(self, key: str) -> bool:
        return key in self.typed or key in self._stored or key in _GROUPS

    def value(self, key: str) -> Any:
        """Return the value that took effect, whether or not the command set it. A group has its choice."""
        if key == "peft" and self.result:
            return self.result.method
        if key in _GROUPS:
            return self.typed.get(
                key, self._stored.get("hardware.device" if key == "hardware" else f"{key}.name")
            )
        return self._stored.get(key, self.typed.get(key))


def differing_keys(runs: Sequence[RunKeys]) -> list[str]:
    """List the keys that the runs' commands don't all set alike."""
    keys = dict.fromkeys(key for run in runs for key in run.typed if key not in _INCIDENTAL)
    return [key for key in keys if len({run.typed.get(key) for run in runs if run.result}) > 1]
