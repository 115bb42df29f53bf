"""Write a run as a peft adapter, a plain transformers model or an ONNX graph, none of which needs pet."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pet.cli.arguments import RunParser, opened
from pet.errors import UserError
from pet.formatting.wording import megabytes
from pet.shipping.exportable import BACKBONE, Destination, check_way
from pet.shipping.inputs import own_dataset
from pet.shipping.opening import OpenedRun
from pet.system.files import size_of
from pet.terminal.console import out
from pet.terminal.progress import working_on

_NEEDS = {"int8": "onnx", "task": "onnx", "data_dir": "int8", "public": "push"}


def export(arguments: Sequence[str]) -> None:
    parsed = _parsed(arguments)
    folder = Path(parsed.folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Name a new one, or remove it.")
    run = opened(parsed)
    check_way(run, "onnx" if parsed.onnx else "merged" if parsed.merge else "adapter")
    repository = None
    if parsed.push is not None:
        from pet.shipping import pushing

        repository = pushing.checked_repository(parsed.push, parsed.public)
    with working_on("Exporting"):
        lines = (_onnx if parsed.onnx else _plain)(run, Destination(folder, repository), parsed)
    out.print(*lines, f"{folder / 'README.md'} shows how to use it.", sep="\n")
    if repository:
        address = pushing.push(folder, repository, parsed.public)
        out.print(f"Pushed to {address}, which is {'public' if parsed.public else 'private'}.")


def _parsed(arguments: Sequence[str]) -> Namespace:
    parser = RunParser("export", __doc__, device=False)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--merge", action="store_true", help="merge the trained parameters into the backbone")
    ways.add_argument("--onnx", action="store_true", help="write a graph for ONNX Runtime")
    ways.add_argument("--adapter-only", action="store_true", help="never add a copy of the backbone")
    parser.add_argument("--bf16", action="store_true", help="store the weights in bf16, at half the size")
    parser.add_argument("--int8", action="store_true", help="quantize the graph, and measure what that does")
    parser.add_argument("--task", metavar="NAME", help="with --onnx, which task of a multi-task run")
    parser.add_argument("--data-dir", metavar="DIR", help="with --int8, where the run's rows are now")
    parser.add_argument("--push", metavar="NAME", help="also upload to this private repository on the hub")
    parser.add_argument("--public", action="store_true", help="with --push, make the repository public")
    parsed = parser.parse_intermixed_args(arguments)
    for flag, needed in _NEEDS.items():
        if getattr(parsed, flag) and not getattr(parsed, needed):
            parser.error(f"--{flag.replace('_', '-')} goes with --{needed}")
    if parsed.bf16 and parsed.onnx:
        parser.error("--bf16 is not for --onnx, which has --int8")
    return parsed


def _plain(run: OpenedRun, destination: Destination, parsed: Namespace) -> list[str]:
    from pet.shipping import export

    form, difference, calls = export.export(run, destination, parsed.merge, parsed.bf16, parsed.adapter_only)
    what = "a peft adapter" if form == "peft" else f"a {form} model"
    lines = [_wrote(what, destination, "plain transformers" if parsed.merge else "plain peft", difference)]
    if (destination.folder / BACKBONE).exists():
        lines.append("It has a copy of the backbone, which --adapter-only leaves out.")
    return [*lines, *(["These load it:"] if calls else []), *(f"  {call}" for call in calls)]


def _onnx(run: OpenedRun, destination: Destination, parsed: Namespace) -> list[str]:
    task_index, validation = run.tasks.index_of(parsed.task), None
    if parsed.int8:
        run.artifact.check_metrics(run.tasks[task_index])
        try:
            splits = own_dataset(run, parsed.data_dir).splits
        except UserError as error:
            reason = str(error).rpartition(". ")[0]
            hint = "Give their folder with --data-dir, or drop --int8."
            raise UserError(f"--int8 is measured on the run's validation rows. {reason}. {hint}") from error
        validation = [*splits[run.tasks.splits("validation")[task_index]].rows]

    from pet.shipping.onnx_export import export_onnx

    difference, quantized = export_onnx(run, destination, task_index, validation)
    runtime = "ONNX Runtime, before quantizing" if quantized else "ONNX Runtime"
    return [
        _wrote("an ONNX model", destination, runtime, difference),
        *([str(quantized)] if quantized else []),
    ]


def _wrote(what: str, destination: Destination, library: str, difference: float) -> str:
    size = size_of(destination.folder)
    return (
        f"Wrote {what} of {megabytes(size / 2**20)} to {destination.folder}. "
        f"In {library}, its logits differ from pet's by {difference:.1g} at most."
    )
