"""Download the models and the data of a run or a sweep, and fill the token cache. Takes their arguments."""

from collections.abc import Sequence

from pet.cli.train import train
from pet.terminal.console import out


def fetch(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & {*arguments}:
        out.print(f"usage: pet fetch [FLAGS] [KEY=A,B ...]\n\n{__doc__}")
        return
    train([*arguments, *([] if {"-m", "--multirun"} & {*arguments} else ["-m"])], fetching=True)
