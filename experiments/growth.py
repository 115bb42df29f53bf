"""What ten times the rows cost: the time to the first step, the rate of the steps, and memory.

    make bench-growth
    python experiments/growth.py --rows 40000

The rows are RTE's, repeated and numbered so that none is like another. A tenth is held out, as for MNLI.
"""

import argparse
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tables import markdown, ratios
from turns import Clock, in_turns
from workload import PLAIN_HEAD, chunks, plan_of

from pet.system.files import json_line

ROUNDS, TURNS_PER_ROUND, STEPS_PER_TURN = 5, 4, 3


def write_rows(folder: Path, count: int) -> None:
    splits = plan_of(["task=rte", "model=minilm"]).dataset.splits
    (folder / "rte").mkdir(parents=True)
    for name, rows in {
        "train": islice(cycle(splits["train"].rows), count),
        "dev": splits["test"].rows,
    }.items():
        with (folder / "rte" / f"{name}.jsonl").open("w") as file:
            for number, row in enumerate(rows):
                record = {"text": row.text, "text_pair": f"{row.text_pair} ({number})", "label": row.label}
                file.write(json_line(record))


def job(folder: Path, overrides: list[str], clock: Clock) -> list[int]:
    """Returns the tokens so far at each turn's start, and at the end. The token cache starts empty."""
    import pet.job.run
    from pet.runs.events import Event, Stepped
    from pet.terminal.progress import TrainingProgress

    steps, tokens = 1 + ROUNDS * TURNS_PER_ROUND * STEPS_PER_TURN, []

    def notify(_: TrainingProgress, event: Event) -> None:
        if isinstance(event, Stepped) and (event.step - 1) % STEPS_PER_TURN == 0:
            clock.stop("preparation" if event.step == 1 else "training")
            tokens.append(event.tokens)
            if event.step < steps:
                clock.start()

    places = [f"data.dir={folder}", f"data.cache_dir={clock.scratch}", f"output_dir={clock.scratch}"]
    settings = ["task=rte", "model=minilm", f"train.max_steps={steps}", "data.max_eval_rows=100"]
    # The peak is to include reading and splitting the rows.
    with patch.object(TrainingProgress, "notify", notify), patch("pet.job.run.reset_peak_memory"):
        clock.start()
        pet.run(*settings, *PLAIN_HEAD, *places, "wandb.mode=disabled", *overrides)
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=40_000, help="of the smaller data set")
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as model=tiny")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folders = {f"{count:,}": Path(scratch, str(count)) for count in (arguments.rows, 10 * arguments.rows)}
        for folder in folders.values():
            write_rows(folder, int(folder.name))
        records = in_turns(
            {name: partial(job, folder, arguments.overrides) for name, folder in folders.items()}
        )
    rows = []
    for name, record in records.items():
        marks = record.answer[::TURNS_PER_ROUND]
        tokens = [end - start for start, end in pairwise(marks)]
        seconds = [sum(turns) for turns in chunks(record.seconds["training"], TURNS_PER_ROUND)]
        peaks = (f"{record.peak_mb[work]:,.0f}" for work in ("preparation", "training"))
        rows.append(
            [name, f"{record.seconds['preparation'][0]:.0f}", ratios(tokens, seconds, ",.0f"), *peaks]
        )
    header = ["rows", "seconds to the first step", "tokens/s", "peak memory by then, MB", "at the end, MB"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
