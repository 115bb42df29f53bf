"""What the fork server imports, once for all jobs. It runs no tensor operation, so it can be forked."""

import gc
from importlib import import_module

for _name in ("pet.job", "pet.sweep.launcher", "peft", "sklearn.metrics", "scipy.stats", "datasets", "wandb"):
    import_module(_name)
# Or else each job's collector would touch, and so copy, every page of these objects.
gc.freeze()
