"""What the fork server imports, once for all jobs. It runs no tensor operation, so it can be forked."""

import gc
import os
import signal
import threading
from importlib import import_module
from importlib.util import find_spec

from tqdm import tqdm

from pet.system.processes import set_by_imports
from pet.system.signals import STOPS

# A cluster signals every process of a job. Without the server, its children would pass for dead as they save.
for _number in STOPS:
    signal.signal(_number, signal.SIG_IGN)
# If a library asks whether there is a GPU, CUDA must not start: no fork could then use it, or choose another.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
_inherited = set(os.environ)
for _name in ("pet.job.run", "pet.sweep.launcher", "peft", "sklearn.metrics", "scipy.stats"):
    import_module(_name)
for _name in filter(find_spec, ("datasets", "wandb")):  # A job needs these only if it uses them.
    import_module(_name)
# Importing bitsandbytes takes a second, but would start CUDA wherever there is any.
if not import_module("torch").backends.cuda.is_built():
    import_module("pet.models.quantization").import_bitsandbytes()
set_by_imports.update({name: value for name, value in os.environ.items() if name not in _inherited})
# tqdm would give each job a semaphore, about which Python complains if the job is killed.
tqdm.set_lock(threading.RLock())
# Or else each job's collector would touch, and so copy, every page of these objects.
gc.freeze()
