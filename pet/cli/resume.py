"""Resume an unfinished run from its folder alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pet.cli.arguments import Parser
from pet.config.command import SWEEP_KEYS, key_of, tidy
from pet.config.compose import compose
from pet.config.schema import Config
from pet.config.stored import read_config
from pet.config.typed import import_from
from pet.errors import UserError
from pet.job.identity import identity_of
from pet.job.launch import run_planned
from pet.job.plan import Plan, plan_job
from pet.runs.attempts import place_of, read_attempt
from pet.runs.folder import CONFIG
from pet.runs.result import Result, read_result
from pet.system.logs import log
from pet.terminal.result import show_result

_FIXED_KEYS = {*SWEEP_KEYS, "train.epochs", "task.epochs", "train.max_steps", "budget", "method_lrs"}


def resume(arguments: Sequence[str]) -> None:
    parser = Parser("resume", __doc__)
    parser.add_argument("run", metavar="RUN", help="the folder of a run that was interrupted or has failed")
    about_keys = "keys outside the run's identity, such as hardware=cpu"
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help=about_keys)
    parser.add_argument("--config-dir", metavar="DIR", help="the folder with the run's own method or task")
    parsed = parser.parse_intermixed_args(arguments)
    folder = Path(parsed.run).expanduser()
    planned = read_attempt(folder)
    if not planned and (result := read_result(folder)) and result.has_ended:
        if parsed.overrides:
            raise UserError(
                f"{folder} has finished, so {parsed.overrides[0]} would change nothing. To train on from it, "
                "add init_from=RUN to a command. To repeat it with other keys, use `pet --config-path RUN`."
            )
        log.info("This run has already finished.")
        show_result(result, folder)
        return
    if not (planned and planned.spec and (place_of(folder) / CONFIG).is_file()):
        hint = "`pet status DIR` lists the runs of a study, and a sweep's command resumes all of them."
        raise UserError(f"{folder} is no run that has begun. {hint}")
    command = tidy([*parsed.overrides, *(["--config-dir", parsed.config_dir] if parsed.config_dir else [])])
    keys = {*map(key_of, command.overrides)}
    if fixed := keys & _FIXED_KEYS:
        raise UserError(f"A run goes on as it was planned, and {fixed.pop()} can't change that. Drop it.")
    if moved := keys & {"output_dir", "study"}:
        raise UserError(f"A run goes on in its own folder. Drop {moved.pop()}, or move the folder first.")
    config = replace(
        read_config(place_of(folder) / CONFIG, command, compose(command)),
        output_dir=str(folder.resolve().parent.parent),
        force=place_of(folder) != folder,
        tune=planned.tune,
        max_seeds=planned.max_seeds,
    )
    show_result(*run_planned(partial(_plan, config, command.config_dir, folder, planned)))


def _plan(config: Config, config_dir: Path | None, folder: Path, planned: Result) -> Plan:
    """Plan the run again, with what `planned` records of the first command and the resolved config lacks."""
    if config_dir:
        import_from(config_dir)
    plan = plan_job(config, ["--config-dir", str(config_dir)] if config_dir else [])
    if "has_size" not in planned.model_fields_set:  # pet 0.1.0 left a model's overrides out of the identity.
        model = {key: value for key, value in plan.spec["model"].items() if key != "overrides"}
        spec = plan.spec | {"model": model}
        plan = replace(plan, spec=spec, identity=identity_of(spec))
    if plan.identity != planned.identity:
        changed = sorted(k for k in {*plan.spec, *planned.spec} if plan.spec.get(k) != planned.spec.get(k))
        raise UserError(
            f"This would be another run than {folder}: it differs in its {' and '.join(changed)}. "
            "Restore the files that it began with, and change no key of its identity."
        )
    schedule = replace(plan.schedule, head_follows_lr=planned.head_follows_lr)
    return replace(plan, folder=folder, arguments=planned.command[1:], schedule=schedule)
