"""A pretend CUDA device for a CPU build of torch, so that every commit runs pet's GPU code.

Its tensors say `cuda` and hold their values on the host, so CUDA's autocast rules, Accelerate and the loss
scaler are the real ones. As on a card, mixing devices is an error, memory runs out, a wait of the host can be
forbidden, and a process that was forked after CUDA had started can't use it. It shows nothing about CUDA's
own kernels, speed, NCCL, bitsandbytes or compiling.

    python -m tests.pretend_gpu COMMAND...
"""

import hashlib
import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

HERE = Path(__file__).parent
# The first names the compiled back end. The second gives another compute capability than 8.0, such as 7.5.
LIBRARY, CAPABILITY = "PRETEND_GPU", "PRETEND_GPU_CAPABILITY"


def is_on():
    return LIBRARY in os.environ


def fits_this_torch():
    libraries = Path(find_spec("torch").origin).with_name("lib")
    return (
        sys.platform == "linux"
        and not any(libraries.glob("libtorch_cuda*"))
        and not any(libraries.glob("libtorch_hip*"))
    )


def environment():
    """The variables that give the device to a Python process, and to all the processes that it starts."""
    paths = [str(HERE / "startup"), str(HERE.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {LIBRARY: str(_compiled()), "PYTHONPATH": os.pathsep.join(paths)}


def _compiled():
    source, torch = HERE / "backend.cpp", Path(find_spec("torch").origin).parent
    key = hashlib.sha256(source.read_bytes() + f"{torch} {version('torch')}".encode()).hexdigest()
    library = HERE / "__pycache__" / f"backend-{key[:16]}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{uuid4().hex}")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib"]
        links = ["-lc10", "-ltorch_cpu", f"-Wl,-rpath,{torch}/lib"]
        subprocess.run([os.environ.get("CXX", "g++"), *flags, source, "-o", draft, *links], check=True)
        draft.replace(library)
    return library
