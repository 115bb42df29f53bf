import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest
import torch

import pet
from pet.system.processes import isolated


def imported_by_a_job(overrides):
    before = {*sys.modules}
    pet.run(*overrides)
    return {*sys.modules} - before


@pytest.mark.skipif(
    torch.backends.cuda.is_built() and find_spec("bitsandbytes") is not None,
    reason="where torch has CUDA, each job imports bitsandbytes",
)
def test_a_job_in_a_process_of_its_own_finds_the_large_libraries_imported(job):
    assert len(isolated(partial(imported_by_a_job, job))) < 200  # With bitsandbytes, they are over 600.


@pytest.mark.thorough
def test_a_job_keeps_the_bounds_on_onednns_caches_though_its_parent_never_set_them(monkeypatch):
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "5")
    script = (
        "from os import getenv; from pet.system.processes import isolated; "
        "read = lambda: (getenv('LRU_CACHE_CAPACITY'), getenv('ONEDNN_PRIMITIVE_CACHE_CAPACITY')); "
        "print(*read(), *isolated(read))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None 5 16 5\n"
