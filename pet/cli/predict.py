"""Predict for each row of a file, in its order. Writes JSON Lines."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pet.cli.arguments import RunParser, opened, require_jsonl, rows_in
from pet.errors import UserError
from pet.files import json_line
from pet.logs import log
from pet.terminal.progress import counting


def predict(arguments: Sequence[str]) -> None:
    parser = RunParser("predict", __doc__)
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="-",
        help="JSON Lines with the task's columns, or text and text_pair; standard input by default",
    )
    parser.add_argument("-o", "--output", metavar="F", default="-", help="standard output by default")
    parsed = parser.parse_intermixed_args(arguments)
    run = opened(parsed)
    rows = rows_in(parsed.file, run, need_labels=False)
    with _output(parsed.output, parsed.file) as output:
        from pet.shipping.trained import TrainedModel

        for prediction in counting(
            TrainedModel(run, parsed.device).predictions(rows), shown=not output.isatty()
        ):
            output.write(json_line(prediction))
            output.flush()


@contextmanager
def _output(name: str, source: str) -> Iterator[TextIO]:
    """A file gets its name only when it is whole. What was written of one that is not is kept beside it."""
    if name == "-":
        yield sys.stdout
        return
    path = Path(name).expanduser()
    require_jsonl(path)
    if path.is_dir():
        raise UserError(f"--output {path} is a folder. Name a file.")
    if source != "-" and path.exists() and path.samefile(Path(source).expanduser()):
        raise UserError(f"--output {path} would overwrite the rows to predict. Name another file.")
    # A device, a pipe or a link must stay what it is.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("w", encoding="utf-8", newline="\n")
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another --output.") from error
    try:
        with file:
            yield file
    except BaseException:
        if not in_place and draft.stat().st_size:
            log.warning(f"The predictions so far are in {draft}.")
        elif not in_place:
            draft.unlink()
        raise
    if not in_place:
        draft.replace(path)
    log.info(f"Wrote {path}.")
