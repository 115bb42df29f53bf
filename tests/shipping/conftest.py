import shutil

import pytest

import pet
from tests.samples import quick_job


@pytest.fixture(scope="session")
def lora_run(model_folder, data_folder, tmp_path_factory):
    """Shared by many tests, so none may change it."""
    job = quick_job(model_folder(), data_folder, tmp_path_factory.mktemp("runs"))
    return pet.run(*job, "optimizer.lr=0.02")


@pytest.fixture
def copy(lora_run, tmp_path):
    return shutil.copytree(lora_run.path, tmp_path / "elsewhere" / "my run")


@pytest.fixture
def test_file(data_folder):
    return data_folder / "rte" / "test.jsonl"
