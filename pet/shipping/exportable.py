"""Which forms of export a run has, as far as that is known without loading it."""

from typing import Literal

from pet.artifacts.manifest import INIT
from pet.errors import UserError
from pet.shipping.opening import OpenedRun

Form = Literal["peft", "transformers", "sentence-transformers"]
"""A form of export is named for the library that loads it."""


def check_form(run: OpenedRun, merge: bool) -> None:
    if obstacle := _obstacle(run, merge):
        raise UserError(f"{obstacle}. {other_way(run, merge)}")


def other_way(run: OpenedRun, merge: bool) -> str:
    if _obstacle(run, not merge):
        return "Use the run with `pet predict`, or in Python with pet.load."
    if merge:
        return "Drop --merge to write a peft adapter, or use the run with pet.load."
    return "Add --merge to write a plain transformers model, or use the run with pet.load."


def _obstacle(run: OpenedRun, merge: bool) -> str | None:
    method = run.artifact.method()
    if not run.tasks.heads[0].pipeline_tag:
        return "transformers has no class with " + (
            "several tasks' heads" if run.tasks.several else "this task's head"
        )
    if merge:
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
