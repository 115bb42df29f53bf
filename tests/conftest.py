import gc
import os
import shutil
import signal
import sys
import tempfile
import threading
from http.server import ThreadingHTTPServer

# Set before the libraries read them: no test may reach a real service, or use or change the user's caches.
_HOME = tempfile.TemporaryDirectory(prefix="pet-tests-")
# Under another name, for the sake of the workers that this process starts.
if "PET_DATA_DIR" in os.environ:
    os.environ["PET_TESTS_REAL_DATA"] = os.environ.pop("PET_DATA_DIR")
_REAL_DATA = os.environ.get("PET_TESTS_REAL_DATA")
for _name in list(os.environ):
    if _name.startswith(("HF_", "WANDB_")) or _name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        del os.environ[_name]
os.environ |= {
    "HF_HOME": f"{_HOME.name}/huggingface",
    "HF_ENDPOINT": "http://127.0.0.1:9",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "XDG_CACHE_HOME": f"{_HOME.name}/cache",
    "NETRC": f"{_HOME.name}/netrc",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB_CONFIG_DIR": f"{_HOME.name}/wandb",
    "WANDB_DATA_DIR": f"{_HOME.name}/wandb",
    "WANDB_ERROR_REPORTING": "false",
    # The models here are so small that further threads only wait for each other.
    "OMP_NUM_THREADS": "1",
}

from functools import cache  # noqa: E402
from pathlib import Path  # noqa: E402

import pytest  # noqa: E402
import yaml  # noqa: E402
from hydra._internal.hydra import Hydra  # noqa: E402
from hypothesis import settings  # noqa: E402

import pet  # noqa: E402
from pet.cli.main import main  # noqa: E402
from tests import glue, pretend_gpu, samples, texts  # noqa: E402
from tests.hub import StandInHub  # noqa: E402

# OmegaConf builds on this class. With PyYAML's parser in Python, conf/ takes a seventh of a small job's time.
yaml.SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# A shell has its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


def _mode(hydra, config_name, overrides, get_mode=Hydra.get_mode):
    """Hydra composes each command twice, first to see if it is a sweep. Only an experiment makes it one."""
    may_sweep = any(text.startswith(("experiment=", "hydra.mode=")) for text in overrides)
    return get_mode(hydra, config_name, overrides) if may_sweep else None


Hydra.get_mode = _mode


def pytest_addoption(parser):
    parser.addoption("--compile-backend", default="aot_eager", help="for the tests of hardware.compile")
    parser.addoption("--slurm", action="store_true", help="start a Slurm on loopback, and test against it")


def pytest_runtest_setup(item):
    # Every job collects garbage first, and would spend half its time on the libraries' own objects.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        if item.get_closest_marker("real_gpu" if pretend_gpu.is_on() else "pretend_gpu"):
            pytest.skip("needs a real card" if pretend_gpu.is_on() else "needs the pretend device")


@pytest.fixture(scope="session")
def real_data():
    if _REAL_DATA is None:
        pytest.skip("needs PET_DATA_DIR")
    return Path(_REAL_DATA).absolute()


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """Gives the folder of a two-layer model with random weights."""

    @cache
    def folder(architecture="bert", **changes):
        return samples.save_model(tmp_path_factory.mktemp(architecture), architecture, **changes)

    return folder


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """Made-up rows under the names rte, stsb and multi30k: 44 to train on, 12 to validate and 10 to test."""
    root = tmp_path_factory.mktemp("data")
    for task in ("rte", "stsb"):
        for split, count in {"train": 44, "validation": 12, "test": 10}.items():
            samples.write_jsonl(root / task / f"{split}.jsonl", samples.learnable_rows(task, split, count))
    texts.write_parallel(root / "multi30k")
    return root


@pytest.fixture(scope="session")
def writer_folder(tmp_path_factory):
    """As `model_folder`, for a model that writes."""

    @cache
    def folder(architecture, **changes):
        return texts.save_writer(tmp_path_factory.mktemp(architecture), architecture, **changes)

    return folder


@pytest.fixture(scope="session")
def writing(writer_folder):
    """Gives what makes `job` a translation by such a model."""

    def overrides(architecture, **changes):
        kind = ["task.kind=causal"] * (architecture in (*texts.DECODERS, "opt"))
        model = writer_folder(architecture, **changes)
        return ["task=multi30k", *kind, f"model.name={model}", "task.max_new_tokens=5"]

    return overrides


@pytest.fixture
def job(model_folder, data_folder, tmp_path):
    """The overrides of a job that takes a fraction of a second."""
    return samples.quick_job(model_folder(), data_folder, tmp_path / "runs")


@pytest.fixture
def run(job):
    return lambda *overrides: pet.run(*job, *overrides)


@pytest.fixture
def refusal(job, capsys):
    """Runs the command, which must exit with 2, and gives its message."""

    def message(*overrides):
        capsys.readouterr()
        assert main([*job, *overrides]) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert "Error executing job" not in printed.err
        return printed.err[printed.err.index("Error: ") :]

    return message


@pytest.fixture
def command(capsys):
    """Runs any command, which must end with `status`, and gives its output, or its errors if it fails."""

    def output(*arguments, status=0):
        capsys.readouterr()
        ended = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return output


@pytest.fixture
def sweep(job, capsys):
    def printed(*overrides, status=0):
        capsys.readouterr()
        ended = main(["-m", *job, *overrides])
        output = capsys.readouterr()
        assert ended == status, output.err
        return output

    return printed


@pytest.fixture
def study(tmp_path):
    return tmp_path / "runs" / "default"


@pytest.fixture
def odd(tmp_path, monkeypatch):
    """The flags that offer `peft=odd`, a method that misbehaves on request."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "odd", raising=False)
    (tmp_path / "mine" / "peft_method").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("odd.py"), tmp_path / "mine")
    options = "# @package peft\n_target_: odd.Odd\nname: odd\ndefault_lr: 1.0e-3\ndoes: nothing\n"
    (tmp_path / "mine" / "peft_method" / "odd.yaml").write_text(options)
    monkeypatch.setenv("ODD_NOTES", str(tmp_path / "notes"))
    return ["--config-dir", str(tmp_path / "mine")]


@pytest.fixture
def hub(tmp_path, model_folder, monkeypatch):
    from huggingface_hub import constants

    models = ["bert", "pinned", "gated", "large", "mirrored", "broken-off"]
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.repositories = {
            "nyu-mll/glue": glue.write_hub(tmp_path / "glue", "rte"),
            **{f"org/{name}": model_folder() for name in models},
        }
        server.requests, server.withheld, server.busy = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(os.environ["HF_ENDPOINT"], server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # It would keep an earlier address.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
