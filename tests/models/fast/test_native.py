import shutil

import pytest

from pet.models.fast import native
from tests.samples import losses

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    native.kernels.cache_clear()
    yield
    native.kernels.cache_clear()


@pytest.mark.parametrize(
    ("variable", "value"), [("CC", "no-such-compiler"), ("CC", "false"), ("PET_KERNELS", "0")]
)
def test_without_the_kernels_a_run_has_the_same_losses_and_says_so_unless_asked(
    run, monkeypatch, variable, value
):
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        plain = run("model.dropout=0", "peft=full")
        assert native.kernels() is None
    said = (plain.path / "run.log").read_text().count("without pet's CPU kernels")
    assert (plain.result["packed"], said) == (True, variable == "CC")
    native.kernels.cache_clear()
    assert losses(run("model.dropout=0", "peft=full", "study=fast")) == pytest.approx(losses(plain), abs=1e-5)
    assert native.kernels()


def test_they_are_built_once_and_a_damaged_file_is_never_loaded(tmp_path, monkeypatch):
    lanes = native.built([]).lanes
    # A copy, because this process has the first file mapped.
    [file] = shutil.copytree(tmp_path / "cache", tmp_path / "copy").rglob("*.so")
    file.write_bytes(file.read_bytes()[:4000])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "copy"))
    assert native.built([]).lanes == lanes
    monkeypatch.setenv("CC", "false")
    assert native.built([]).lanes == lanes


def test_they_need_no_cache(tmp_path):
    (tmp_path / "cache").touch()
    assert native.kernels()
