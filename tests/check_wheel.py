"""`make check-wheel`: build the sdist and from it the wheel, install that, and train from another folder."""

import json
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from tests.samples import save_model


def call(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main(scratch):
    call(sys.executable, "-m", "build", "--outdir", scratch / "dist", Path(__file__).parents[1])
    [wheel] = (scratch / "dist").glob("*.whl")
    venv.create(scratch / "env")
    python = scratch / "env" / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Borrow the libraries. Their folder's own .pth files are not read, so the checkout stays out of reach.
    packages = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    work = scratch / "work"
    model = save_model(work / "model")
    conf = call(python, "-c", "from pet.config.command import CONF; print(CONF)", cwd=work)
    assert Path(conf).resolve() == (packages / "pet" / "conf").resolve(), conf
    assert all((packages / "pet" / "models" / "fast" / name).exists() for name in ("gemm.c", "vectors.h"))
    pet = python.with_name("pet")
    assert "peft_method: adalora" in call(pet, "--help", cwd=work)
    call(
        pet,
        "-m",
        "experiment=debug",
        f"model={model}",
        "data.max_length=32",
        "data.dir=null",
        "data.cache_dir=c",
        cwd=work,
    )
    [result] = (work / "multirun").rglob("result.json")
    assert json.loads(result.read_text())["status"] == "finished"
    assert "Verdict" in (result.parents[1] / "report.html").read_text()
    print(f"{wheel.name} installs, trains and reports outside the checkout.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
