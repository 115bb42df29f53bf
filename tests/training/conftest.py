import signal
from itertools import count

import pytest

from pet.runs.events import Stepped
from pet.terminal.progress import TrainingProgress
from tests.samples import Killed


@pytest.fixture
def cut_off(run, monkeypatch):
    """Runs a job until it has taken so many steps, and gives its result if it ends before."""

    def attempt(steps, *settings, by=None):
        notify, taken = TrainingProgress.notify, count(1)

        def notified(progress, event):
            notify(progress, event)
            if isinstance(event, Stepped) and next(taken) == steps:
                if by is None:
                    raise Killed
                signal.raise_signal(by)

        with monkeypatch.context() as patch:
            patch.setattr(TrainingProgress, "notify", notified)
            try:
                return run(*settings)
            except (Killed, KeyboardInterrupt):
                return None

    return attempt
