"""Print a run's metrics as JSON, for its own test split or for a file of labelled rows."""

import sys
from collections.abc import Iterable, Sequence

from pet.cli.arguments import RunParser, opened, rows_in
from pet.data.rows import Row
from pet.files import json_line
from pet.shipping.inputs import own_rows
from pet.terminal.progress import counting


def evaluate(arguments: Sequence[str]) -> None:
    parser = RunParser("evaluate", __doc__)
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="JSON Lines with labels, or - for standard input"
    )
    parser.add_argument("--split", help="without FILE, which of the run's splits; test by default")
    parser.add_argument("--data-dir", metavar="DIR", help="without FILE, the run's data.dir if it has moved")
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.file and (parsed.split or parsed.data_dir):
        parser.error("--split and --data-dir choose the run's own rows, and so can't go with a file")
    run = opened(parsed)
    rows: Iterable[Row]
    if parsed.file:
        rows = rows_in(parsed.file, run, need_labels=True)
    else:
        rows = own_rows(run, parsed.split or "test", parsed.data_dir)

    from pet.shipping.trained import TrainedModel

    sys.stdout.write(json_line(TrainedModel(run, parsed.device).metrics(counting(rows))))
