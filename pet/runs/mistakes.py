"""`mistakes/<split>.jsonl`: the test rows that a run got most confidently wrong, with their texts."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pet.system.files import json_line, write_atomically

MOST_MISTAKES = 20
_MOST_CHARACTERS = 1000


def write_mistakes(folder: Path, split: str, mistakes: Iterable[Mapping[str, Any]]) -> None:
    lines = (json_line({key: _shortened(value) for key, value in mistake.items()}) for mistake in mistakes)
    write_atomically(_path(folder, split), "".join(lines))


def read_mistakes(folder: Path, split: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _path(folder, split).read_bytes().splitlines()]


def _path(folder: Path, split: str) -> Path:
    return folder / "mistakes" / f"{split}.jsonl"


def _shortened(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_shortened, value)]
    is_long = isinstance(value, str) and len(value) > _MOST_CHARACTERS
    return f"{value[:_MOST_CHARACTERS]}…" if is_long else value
