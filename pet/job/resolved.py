"""A job's config as it took effect, which the run's folder keeps."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pet.config.schema import Config
from pet.job.plan import Plan
from pet.pipeline.cuts import given_cuts, given_virtual


def resolved_config(plan: Plan) -> Config:
    """Return a config that repeats the run from any folder, whatever the defaults become."""
    config, knob, pretrained = plan.config, plan.method.knob, plan.model.pretrained
    size = {knob: getattr(plan.method, knob)} if knob and not plan.fit and hasattr(plan.method, knob) else {}
    cuts: Any = given_cuts(config.hardware) or None
    virtual: Any = given_virtual(config.hardware) or "auto"
    return replace(
        replace(config, force=False, method_lrs={}, tune=None, max_seeds=None, time_limit=None, jobs=1),
        init_from=config.init_from and _absolute(config.init_from),
        peft=config.peft | size,
        output_dir=_absolute(config.output_dir),
        model=replace(config.model, name=pretrained.name, revision=pretrained.revision),
        optimizer=plan.schedule.optimizer,
        hardware=replace(
            config.hardware,
            precision=plan.hardware.precision,
            partition=None,
            cuts=cuts,
            virtual_stages=virtual,
        ),
        data=replace(config.data, dir=config.data.dir and _absolute(config.data.dir)),
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
