"""Predict for each row of a file, in its order."""

import sys
from collections.abc import Sequence

from pet.cli.arguments import RowsParser, opened, rows_in
from pet.data.sources.formats import FORMATS
from pet.shipping.destination import check_output
from pet.shipping.outputs import output_to
from pet.terminal.progress import counting


def predict(arguments: Sequence[str]) -> None:
    parser = RowsParser("predict", __doc__)
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="-",
        help=f"{FORMATS} with the task's columns, or a text on each line; standard input by default",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="F",
        default="-",
        help=".csv, .tsv and .xlsx get your columns too, .txt the answers alone, and .json one list;"
        " any other, JSON Lines",
    )
    parsed = parser.parse_intermixed_args(arguments)
    run = opened(parsed)
    check_output(parsed.output, parsed.file, run)
    task_index = run.tasks.index_of(parsed.task)
    task = run.tasks[task_index]
    with (
        rows_in(parsed, task, need_labels=False) as (rows, columns),
        output_to(parsed.output, columns, task.config.labels or []) as write,
    ):
        from pet.shipping.trained import TrainedModel

        predictions = TrainedModel(run, parsed.device).predictions(rows, task_index)
        for record, prediction in counting(
            predictions, shown=parsed.output != "-" or not sys.stdout.isatty()
        ):
            write(record.values, prediction)
