"""Which forms of export a run has, as far as that is known without loading it."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pet.artifacts.manifest import INIT
from pet.errors import UserError
from pet.models.pretrained import PretrainedSource
from pet.shipping.opening import OpenedRun

Form = Literal["peft", "transformers", "sentence-transformers", "onnx"]
"""A form of export is named for the library that loads it."""
Way = Literal["adapter", "merged", "onnx"]
"""A way is what the flags ask for."""

BACKBONE = "backbone"  # An adapter's folder may have a copy of the backbone in this subfolder.


@dataclass(frozen=True)
class Destination:
    folder: Path
    repository: str | None = None  # It also goes to this repository on the hub.

    @property
    def relative(self) -> str:
        """Return the way from the working directory, spelled so that it is never taken for a hub name."""
        path = os.path.relpath(self.folder)
        return path if Path(path).parts[:1] in [(), ("..",)] else f"./{path}"

    @property
    def name(self) -> str:
        return self.repository or self.relative


def public_name(pretrained: PretrainedSource) -> str:
    """Return the backbone's hub name, or else its folder's name without the path."""
    return pretrained.name if pretrained.revision else Path(pretrained.name).name


def check_way(run: OpenedRun, way: Way) -> None:
    if obstacle := _obstacle(run, way):
        raise UserError(f"{obstacle}. {other_way(run, way)}")
    if way == "onnx" and not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("--onnx needs two more libraries. Run `pip install onnx onnxruntime`.")


def other_way(run: OpenedRun, failed: Way) -> str:
    flag = "--onnx" if failed == "onnx" else "--merge"
    hints: dict[Way, str] = {
        "merged": f"{'Add' if failed == 'adapter' else 'Use'} --merge to write a plain transformers model",
        "adapter": f"Drop {flag} to write a peft adapter",
        "onnx": "Use --onnx to write a graph for ONNX Runtime",
    }
    for way, hint in hints.items():
        if way != failed and not _obstacle(run, way):
            return f"{hint}, or use the run with pet.load."
    return "Use the run with `pet predict`, or in Python with pet.load."


def _obstacle(run: OpenedRun, way: Way) -> str | None:
    method = run.artifact.method()
    if way == "onnx":
        if all(head.is_traceable for head in run.tasks.heads):
            return None
        return "--onnx is for a model that generates no text, and has one of pet's or transformers' heads"
    if not run.tasks.heads[0].pipeline_tag:
        return "transformers has no class with " + (
            "several tasks' heads" if run.tasks.several else "this task's head"
        )
    if way == "merged":
        return None if method.merges else f"peft={method.name} can't be merged into the backbone's weights"
    if not run.artifact.manifest.build.pretrained:
        return "This run trained from scratch, so there is no backbone for a peft adapter"
    if not method.has_peft_adapter:
        return f"peft={method.name} is not built on peft, so it makes no peft adapter"
    if (run.artifact.folder / INIT).exists():
        return (
            "This run merged the weights of init_from into its backbone, and a peft adapter can't carry those"
        )
    return None
