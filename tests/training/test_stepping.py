import pytest

from pet.runs.events import Stepped
from pet.training.loop import Trainer
from tests.samples import outputs


@pytest.mark.parametrize("method", ["lora", "sam", "mixout"])
def test_a_trainer_that_stops_at_steps_and_goes_on_ends_as_one_that_never_did(run, monkeypatch, method):
    settings, whole, stops = [f"peft={method}", "train.eval_every=2"], Trainer.run, []

    def with_stops(trainer, until):
        for step in (1, 2, 2, 5):
            events = [*whole(trainer, until=step)]
            stops.append([e.step for e in events if isinstance(e, Stepped) and e.phase == "training"])
            yield from events
        yield from whole(trainer)

    expected = outputs(run(*settings).path)
    monkeypatch.setattr(Trainer, "run", with_stops)
    assert outputs(run(*settings, "study=stopped").path) == expected
    assert stops == [[1], [2], [], [3, 4, 5]]
