import logging

import pytest

from pet.runs.events import Stepped
from pet.system.logs import job_log
from pet.terminal.console import MessageHandler
from pet.terminal.progress import training_progress


def shown(capsys, backbone_size, steps):
    """What twenty steps of three seconds each print."""
    with job_log(MessageHandler(logging.INFO)), training_progress(backbone_size) as progress:
        for step in range(1, 21):
            progress.notify(Stepped("training", step, steps, 0.5, tokens=900 * step, seconds=3.0 * step))
    return capsys.readouterr().err.splitlines()


def test_piped_progress_is_a_line_every_half_minute(capsys):
    assert shown(capsys, 124_000_000, steps=100) == [
        "training 10/100  loss 0.500  300 tokens/s  4 min left",
        "training 20/100  loss 0.500  300 tokens/s  4 min left",
    ]


@pytest.mark.parametrize(
    ("size", "smaller"), [(124_000_000, ["minilm"]), (22_000_000, ["tiny"]), (4_000_000, [])]
)
def test_a_long_run_suggests_a_smaller_model_once(capsys, size, smaller):
    hints = [line for line in shown(capsys, size, steps=1404) if "model=" in line]
    assert hints == [
        f"The training will take about 70 min here. For a quicker run, try model={name}." for name in smaller
    ]
