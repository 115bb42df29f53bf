"""Write a run as a folder that plain peft loads, or with --merge as one that plain transformers loads."""

from collections.abc import Sequence
from pathlib import Path

from pet.cli.arguments import RunParser, opened
from pet.errors import UserError
from pet.shipping.exportable import check_form
from pet.terminal.console import out
from pet.terminal.progress import working_on


def export(arguments: Sequence[str]) -> None:
    parser = RunParser("export", __doc__, device=False)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument("--merge", action="store_true", help="merge the trained parameters into the backbone")
    parsed = parser.parse_intermixed_args(arguments)
    folder = Path(parsed.folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Name a new one, or remove it.")
    run = opened(parsed)
    check_form(run, parsed.merge)
    with working_on("Exporting"):
        from pet.shipping import export

        library, difference = export.export(run, folder, parsed.merge)
    form = "a peft adapter" if library == "peft" else f"a {library} model"
    plain = "transformers" if parsed.merge else "peft"
    agreement = f"In plain {plain}, its logits differ from pet's by {difference:.1g} at most."
    out.print(f"Wrote {form} to {folder}. {agreement}")
    out.print(f"{folder / 'README.md'} shows how to load it.")
