"""The software and hardware that a run ran on, as its result records them."""

import json
import platform
import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Any

from pet.runs.result import Environment
from pet.version import __version__

_LIBRARIES = ["torch", "transformers", "tokenizers", "peft", "accelerate", "datasets", "numpy"]


def environment(device: str, threads: int, processes: int, **strategy: Any) -> Environment:
    where: dict[str, Any] = {"git_commit": _git_commit(), "platform": platform.platform(), "device": device}
    return Environment(versions={**_versions()}, threads=threads, processes=processes, **where | strategy)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), "pet": __version__, **libraries}


@cache
def _git_commit() -> str | None:
    """Return pet's own commit, from its checkout or from the git URL that it was installed from."""
    checkout = Path(__file__).parents[2]
    try:
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            described = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
            return described.stdout.strip() or None
        origin = json.loads(distribution("pet").read_text("direct_url.json") or "{}")
    except (OSError, PackageNotFoundError):
        return None
    return origin.get("vcs_info", {}).get("commit_id")
