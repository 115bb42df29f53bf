"""Download the models and data that a run or a sweep with these arguments needs, and fill the token cache."""

from collections.abc import Sequence

from pet.sweep.launching import train
from pet.terminal.console import out


def fetch(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & {*arguments}:
        out.print(f"usage: pet fetch [FLAGS] [KEY=A,B ...]\n\n{__doc__}")
        return
    train([*arguments, *([] if {"-m", "--multirun"} & {*arguments} else ["-m"])], fetching=True)
