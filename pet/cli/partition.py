"""`pet partition KEY=VALUE...`: profile a job's model, and plan its pipeline stages."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pet.config.command import as_typed, key_of, parse_override, tidy
from pet.config.compose import compose
from pet.errors import UserError, first_line
from pet.hardware.devices import choose_hardware
from pet.job.plan import plan_job
from pet.pipeline.cuts import FILE, given_processes, read_partition
from pet.pipeline.display import show_partition
from pet.system.files import write_json
from pet.system.logs import quiet
from pet.terminal.console import out

_HELP = """\
usage: pet partition [--config-dir DIR] [KEY=VALUE ...]

Time each block of a job's model on real batches, find the best cuts for hardware=pipeline, and write them to
partition.json under output_dir. It takes the keys of a run, and needs only one of its devices.

  pet partition task=mrpc model=bert-base peft=lora hardware.processes=2

  hardware.processes=N        the number of devices
  hardware.virtual_stages=V   the stages of each device; by default, the fastest number
  hardware.bandwidth=12       the bandwidth between two devices, in GB/s
  hardware.max_memory_mb=M    the memory limit of each device
  hardware.schedule=1f1b      the pipeline schedule: 1f1b or gpipe
  hardware.cuts=[layer.6]     show the costs of these cuts, and search for none
  train.micro_batch_size=R    the rows of a micro-batch, on average
  force=true                  measure again, even if the cache has the profile"""


def partition(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & {*arguments}:
        out.print(_HELP)
        return
    command = tidy(arguments)
    others = [text for text in command.overrides if key_of(text) != "hardware.strategy"]
    pipelined = replace(command, overrides=[*others, "hardware.strategy=pipeline"])
    refusal = "pet partition plans one job, and this is a sweep. Give each key one value."
    if any(override and override.is_sweep_override() for override in map(parse_override, others)):
        raise UserError(refusal)
    config = compose(pipelined, refusal)
    if config.dry_run:
        raise UserError("pet partition has to run the model, and trains nothing anyway. Drop dry_run.")
    if config.data.all_folds:
        config = replace(config, data=replace(config.data, fold=0))
    hardware = choose_hardware(config, given_processes(config.hardware), planning=True)
    plan = plan_job(config, as_typed(command, command.overrides), hardware=hardware)

    path = Path(config.output_dir).expanduser() / FILE
    if path.exists():
        try:
            read_partition(str(path))
        except UserError:
            raise UserError(f"{path} is not pet's. Move it, or set output_dir to another folder.") from None

    from pet.hardware.accelerator import accelerate
    from pet.job.preparation import prepare
    from pet.job.setup import pipeline_planner

    with quiet("transformers", "accelerate"), accelerate(plan.hardware) as accelerator:
        record = pipeline_planner(prepare(plan), accelerator.device).partition()
    show_partition(record, config.hardware, str(plan.hardware))
    try:
        write_json(path, record)
    except OSError as error:
        message = f"Can't write {path} ({first_line(error)}). Set output_dir to another folder."
        raise UserError(message) from error
    dropped = ("force", "hardware.cuts", "hardware.partition", "hardware.bandwidth", "hardware.processes")
    kept = as_typed(command, [text for text in others if key_of(text) not in dropped])
    switch = "hardware.strategy" if "hardware" in map(key_of, others) else "hardware"
    out.print(f"Wrote {path}. To train on it:")
    out.print(f"  pet {shlex.join([*kept, f'{switch}=pipeline', f'hardware.partition={path}'])}")
