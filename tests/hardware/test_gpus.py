"""Choosing a device on machines that the tests only act out."""

import os
import subprocess
import sys
import warnings

import pytest
import torch

from pet.errors import UserError
from pet.hardware.devices import choose_hardware
from pet.models.fast import native
from tests.samples import config_of


def chosen(*overrides):
    return choose_hardware(config_of(*overrides))


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts an `nvidia-smi` that prints this on the path."""

    def install(output):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.fixture
def card(monkeypatch):
    def install(capability, targets=("sm_75", "sm_80", "sm_90")):
        answers = {"is_available": True, "device_count": 1, "get_device_name": "Some Card"}
        answers |= {"get_device_capability": capability, "get_arch_list": [*targets]}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return install


@pytest.fixture
def mac(no_cuda, driver, monkeypatch):
    driver("")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp16"), ((8, 6), "bf16"), ((9, 0), "bf16")])
def test_a_card_gets_the_sixteen_bits_that_it_has(card, capability, precision):
    card(capability)
    assert (chosen().device, chosen().precision) == ("cuda", precision)


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (12, 0)])
def test_a_card_for_which_torch_has_no_kernels_is_reported(card, capability):
    card(capability)
    with pytest.raises(
        UserError, match=r"can't use Some Card: it is sm_\d+, .* kernels for sm_75, sm_80, sm_90"
    ):
        chosen()
    assert chosen("hardware=cpu").device == "cpu"


def test_ptx_serves_a_later_card(card):
    card((12, 0), ["sm_80", "sm_90a", "compute_90"])
    assert chosen().device == "cuda"


def test_a_card_that_does_not_start_is_reported(card, monkeypatch):
    def fail(_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    card((8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", fail)
    with pytest.raises(UserError, match="can't use GPU 0: The NVIDIA driver on your system is too old"):
        chosen()


def test_a_gpu_that_torch_does_not_see_is_never_replaced_by_the_cpu_unasked(no_cuda, driver, monkeypatch):
    driver("GPU 0: NVIDIA L4 (UUID: GPU-1)")
    with pytest.raises(
        UserError, match=r"can't use NVIDIA L4: this build is for the CPU alone.*hardware=cpu"
    ):
        chosen()
    assert chosen("hardware=cpu").device == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert chosen().device == "cpu"


def test_the_reason_that_torch_gives_only_as_a_warning_is_reported(no_cuda, driver, monkeypatch):
    driver("Failed to initialize NVML: Driver/library version mismatch")
    assert chosen().device == "cpu"
    complaint = "CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error 803"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(complaint, stacklevel=1))
    with pytest.raises(UserError, match="Error 803"):
        chosen()


def test_what_the_machine_lacks_is_refused(no_cuda, driver, refusal, monkeypatch):
    driver("No devices were found")
    assert "sees no CUDA device. Use hardware=cpu." in refusal("hardware=gpu")
    assert "sees no MPS device" in refusal("hardware=mps")
    assert "Use fp32 or bf16." in refusal("hardware=auto", "hardware.precision=fp16")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "no valid RANK" in refusal()


@pytest.mark.parametrize("choice", ["auto", "gpu", "mps"])
def test_a_mac_gets_its_gpu(mac, choice):
    hardware = chosen(f"hardware={choice}")
    assert (hardware.device, hardware.precision, hardware.processes) == ("mps", "bf16", 1)


def test_a_macs_gpu_takes_one_process_and_jobs_that_may_share_it(mac):
    assert (chosen("hardware=ddp").device, chosen("hardware=ddp").processes) == ("cpu", 2)
    assert chosen("jobs=2", "jobs_per_gpu=2").device == "mps"
    with pytest.raises(UserError, match="runs a job in one process"):
        chosen("hardware=mps", "hardware.processes=2")
    with pytest.raises(UserError, match=r"\(0: Apple GPU \(MPS\)\).*jobs_per_gpu=2"):
        chosen("jobs=2")


def test_a_mac_is_not_told_to_install_a_compiler(monkeypatch):
    told = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(native.log, "warning", told.append)
    assert (native.kernels.__wrapped__(), told) == (None, [])


def test_windows_gets_one_line_that_points_to_wsl():
    script = "import runpy, sys; sys.platform = 'win32'; runpy.run_module('pet', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, "WSL" in line) == (1, True)
