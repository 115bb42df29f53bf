"""Print a run's metrics as JSON, for its own test split or for a file of labelled rows."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from pet.cli.arguments import RowsParser, opened, rows_in
from pet.errors import UserError, did_you_mean
from pet.shipping.inputs import own_dataset, unseen
from pet.shipping.opening import OpenedRun
from pet.system.files import json_line
from pet.terminal.progress import counting


def evaluate(arguments: Sequence[str]) -> None:
    parser = RowsParser("evaluate", __doc__)
    parser.add_argument("file", metavar="FILE", nargs="?", help="rows with labels, or - for standard input")
    parser.add_argument("--labels", metavar="F", help="a file with the label for each line of FILE")
    parser.add_argument("--split", help="without FILE, which of the run's splits; test by default")
    parser.add_argument("--data-dir", metavar="DIR", help="without FILE, where the run's data has moved to")
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.file and (parsed.split or parsed.data_dir):
        parser.error("--split and --data-dir choose the run's own rows, and so can't go with a file")
    if parsed.labels and not parsed.file:
        parser.error("--labels goes with a file of texts")
    run = opened(parsed)
    sys.stdout.write(json_line(_of_file(run, parsed) if parsed.file else _of_split(run, parsed)))


def _of_file(run: OpenedRun, parsed: Namespace) -> dict[str, float]:
    task_index = run.tasks.index_of(parsed.task)
    with rows_in(parsed, run.tasks[task_index], need_labels=True) as (rows, _):
        from pet.shipping.trained import TrainedModel

        new_rows = unseen((row for _, row in rows if row), run)
        return TrainedModel(run, parsed.device).metrics(counting(new_rows), task_index)


def _of_split(run: OpenedRun, parsed: Namespace) -> dict[str, float]:
    """Return the metrics on one of the run's own splits, over all its tasks unless one is named."""
    tasks, asked = run.tasks, parsed.split or "test"
    names = [asked] if "." in asked else tasks.splits(asked)
    names = [names[tasks.index_of(parsed.task)]] if parsed.task and "." not in asked else names
    splits = own_dataset(run, parsed.data_dir).splits
    if missing := [name for name in names if name not in splits]:
        hint = did_you_mean(missing[0], splits)
        raise UserError(f"The run has no split '{missing[0]}'.{hint} It has {', '.join(splits)}.")

    from pet.shipping.trained import TrainedModel

    model = TrainedModel(run, parsed.device)
    metrics = [model.metrics(counting(splits[name].rows), splits[name].task_index) for name in names]
    return tasks.in_one(metrics) if len(names) > 1 else metrics[0]
