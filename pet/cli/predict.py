"""Write a prediction for each row of a file, in the file's order."""

import sys
from collections.abc import Sequence

from pet.cli.arguments import RowsParser, opened, rows_in
from pet.data.sources.formats import FORMATS
from pet.shipping.destination import check_output
from pet.shipping.outputs import output_to
from pet.terminal.progress import counting

_FILE_HELP = f"{FORMATS} with the task's columns, or a text on each line; standard input by default"
_OUTPUT_HELP = """a .csv, .tsv or .xlsx file gets your columns too, a .txt file the answers alone,
a .json file one list, and any other file JSON Lines"""


def predict(arguments: Sequence[str]) -> None:
    parser = RowsParser("predict", __doc__)
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help=_FILE_HELP)
    parser.add_argument("-o", "--output", metavar="F", default="-", help=_OUTPUT_HELP)
    parsed = parser.parse_intermixed_args(arguments)
    run = opened(parsed)
    check_output(parsed.output, parsed.file, run)
    task_index = run.tasks.index_of(parsed.task)
    task = run.tasks[task_index]
    with (
        rows_in(parsed, task, need_labels=False) as (rows, columns),
        output_to(parsed.output, columns, task) as write,
    ):
        from pet.shipping.trained import TrainedModel

        predictions = TrainedModel(run, parsed.device).predictions(rows, task_index)
        show_progress = parsed.output != "-" or not sys.stdout.isatty()
        for record, prediction in counting(predictions, shown=show_progress):
            write(record.values, prediction)
