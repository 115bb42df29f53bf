"""TensorBoard's and MLflow's real logs, read back."""

import pytest

import pet
from pet.training.loop import Trainer
from tests.samples import losses


def scalars(run, name):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars(name)


def test_tensorboard_has_each_step_once_after_a_resume(run, monkeypatch):
    keys, train = ["tracker=tensorboard", "train.checkpoint_every=2"], Trainer.run

    def failing(trainer, until):
        for event in train(trainer, until):
            yield event
            if event.step == 4:
                raise pet.PetError("out of luck")

    with monkeypatch.context() as patch, pytest.raises(pet.PetError):  # noqa: PT012
        patch.setattr(Trainer, "run", failing)
        run(*keys)
    finished = run(*keys)
    assert finished.result["resumes"] == 1
    assert [each.value for each in scalars(finished, "loss")] == pytest.approx(losses(finished))
    [final] = scalars(finished, "final/test/accuracy")
    assert final.value == pytest.approx(finished.result["metrics"]["test"]["accuracy"])
    assert run("dry_run=true").path == finished.path


@pytest.mark.thorough
def test_mlflow_has_the_settings_the_curves_and_how_each_run_ended(run, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    finished = run("tracker=mlflow", "study=it's")
    with pytest.raises(pet.Diverged):
        run("tracker=mlflow", "study=it's", "optimizer.lr=1e30")
    import mlflow

    assert not mlflow.is_tracking_uri_set()
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'runs' / 'mlflow.db'}")
    failed, logged = client.search_runs([client.get_experiment_by_name("it_s").experiment_id])
    assert (failed.info.status, logged.info.status) == ("FAILED", "FINISHED")
    assert (logged.info.run_name, logged.data.params["method"]) == (finished.path.name, "lora")
    assert [each.value for each in client.get_metric_history(logged.info.run_id, "loss")] == losses(finished)
    assert logged.data.metrics["final/test/accuracy"] == finished.result["metrics"]["test"]["accuracy"]


def test_a_tracker_that_fails_costs_no_run(run, monkeypatch, capsys):
    monkeypatch.setattr("accelerate.tracking.TensorBoardTracker.log", lambda *_, **__: 1 / 0)
    assert run("tracker=tensorboard").result["status"] == "finished"
    assert capsys.readouterr().err.count("tensorboard failed") == 1
