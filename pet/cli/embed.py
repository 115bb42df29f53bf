"""Write a vector for each row of a file, or with --decode, turn an autoencoder's vectors back into text."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from pet.cli.arguments import RowsParser, opened, rows_in
from pet.shipping.destination import check_output, drafted
from pet.shipping.opening import OpenedRun
from pet.shipping.vectors import read_vectors
from pet.terminal.progress import counting, working_on


def embed(arguments: Sequence[str]) -> None:
    parser = RowsParser("embed", __doc__)
    parser.add_argument("file", metavar="FILE", help="rows as for predict, or with --decode a .npy file")
    about_output = "a .npy file; with --decode, a text file, or standard output by default"
    parser.add_argument("-o", "--output", metavar="F", help=about_output)
    parser.add_argument("--decode", action="store_true", help="turn vectors back into text, a line for each")
    parsed = parser.parse_intermixed_args(arguments)
    if not parsed.decode and not (parsed.output or "").lower().endswith(".npy"):
        parser.error("name a file for the vectors, as in --output vectors.npy; to read one, add --decode")
    run = opened(parsed)
    check_output(parsed.output, parsed.file, run)
    (_decode if parsed.decode else _embed)(run, parsed)


def _embed(run: OpenedRun, parsed: Namespace) -> None:
    task_index = run.tasks.index_of(parsed.task)
    run.check_embeds(task_index)
    with (
        rows_in(parsed, run.tasks[task_index], need_labels=False) as (rows, _),
        drafted(Path(parsed.output).expanduser()) as file,
    ):
        from pet.shipping.trained import TrainedModel

        np.save(file, TrainedModel(run, parsed.device).vectors(counting(rows), task_index))


def _decode(run: OpenedRun, parsed: Namespace) -> None:
    run.autoencoder()
    vectors, to_file = read_vectors(parsed.file), parsed.output not in (None, "-")
    with drafted(Path(parsed.output).expanduser()) if to_file else nullcontext() as file:
        from pet.shipping.trained import TrainedModel

        with working_on("Decoding"):
            texts = TrainedModel(run, parsed.device).decode(vectors)
        lines = "".join(" ".join(text.splitlines()) + "\n" for text in texts)
        if file:
            file.write(lines.encode())
        else:
            sys.stdout.write(lines)
