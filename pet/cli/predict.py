"""Write a prediction for each row of a file, in the file's order."""

import sys
from collections.abc import Sequence

from pet.cli.arguments import RowsParser, decisions_of, opened, rows_in
from pet.data.sources.formats import FORMATS
from pet.shipping.destination import check_output
from pet.shipping.outputs import output_to
from pet.system.logs import log
from pet.terminal.progress import counting

_FILE_HELP = f"{FORMATS} with the task's columns, or a text on each line; standard input by default"
_OUTPUT_HELP = """a .csv, .tsv or .xlsx file gets your columns too, a .txt file the answers alone,
a .json file one list, and any other file JSON Lines"""


def predict(arguments: Sequence[str]) -> None:
    parser = RowsParser("predict", __doc__)
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help=_FILE_HELP)
    parser.add_argument("-o", "--output", metavar="F", default="-", help=_OUTPUT_HELP)
    about_confidence = "leave a row undecided if its confidence is below this, such as 0.9"
    parser.add_argument("--min-confidence", type=float, metavar="P", help=about_confidence)
    parser.add_argument(
        "--top-k", type=int, metavar="K", help="give the K likeliest classes and their scores"
    )
    parser.add_sampling()
    parsed = parser.parse_intermixed_args(arguments)
    run = opened(parsed)
    check_output(parsed.output, parsed.file, run)
    task_index = run.tasks.index_of(parsed.task)
    task = run.tasks[task_index]
    decisions = decisions_of(parsed)
    decisions.check(task)
    total = undecided = 0
    with (
        rows_in(parsed, task, need_labels=False) as (rows, columns),
        output_to(parsed.output, columns, task, decisions.top_k) as write,
    ):
        from pet.shipping.trained import TrainedModel

        predictions = TrainedModel(run, parsed.device).predictions(rows, task_index, decisions)
        show_progress = parsed.output != "-" or not sys.stdout.isatty()
        for record, prediction in counting(predictions, shown=show_progress):
            write(record.values, prediction)
            total, undecided = total + 1, undecided + (prediction["prediction"] is None)
    if decisions.min_confidence is not None:
        log.info(f"Left undecided: {undecided:,} of {total:,} rows.")
