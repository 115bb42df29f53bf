"""`python -m tests.releases.record`: keep what this version offers and stores, for the later ones."""

import contextlib
import inspect
import io
import re
import shutil
import tempfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from unittest.mock import patch

import pet
import pet.methods
import pet.tasks
from pet.cli.main import COMMANDS, main
from pet.config.command import CONF
from pet.metrics import METRICS
from pet.models.model import Model
from pet.python.comparison import Study
from pet.shipping.trained import TrainedModel
from pet.study.comparison import Comparison
from pet.study.verdict import Verdict
from tests import keys_page, marked, samples, tables, texts

HERE = Path(__file__).parent
# Of the classes that users extend or read, only the members that the manual shows are promised.
SHOWN = {
    pet.methods.Method: "knob ceiling attach parameters merge phases before_step penalty after_step state "
    "load_state runs_sharded runs_in_stages skip_to_last_phase keeps_weights_frozen merges "
    "starts_as_pretrained",
    pet.methods.Phase: "name parameters steps updates selectable final_size_from lr_share own_lrs",
    pet.methods.Sparse: "score",
    Model: "find_layers layers_with_role sides narrowest_side backbone_parameters head_parameters",
    pet.tasks.Task: "loss options_class head read_inputs encode batch_loss prediction",
    pet.tasks.ModuleHead: "module",
    pet.tasks.Row: "of",
    TrainedModel: "predict stream evaluate embed decode",
    pet.Run: "path result",
    Comparison: "contests verdicts overall failures",
    Study: "to_frame save",
    Verdict: "method run shortlist regret",
}


def surface():
    """A line for each command, flag, choice, key, metric, name and argument."""
    lines = [f"key {key}" for key in keys_page.schema_keys()] + [f"metric {name}" for name in METRICS]
    for path in CONF.glob("*/*.yaml"):
        lines.append(f"choice {path.parent.name}={path.stem}")
        if path.parent.name == "peft_method":
            lines += [f"key peft.{key} of {path.stem}" for key, *_ in keys_page.entries(path)]
    for name in COMMANDS:
        with contextlib.redirect_stdout(usage := io.StringIO()), contextlib.suppress(SystemExit):
            main([name, "--help"])
        flags = re.findall(r"\[(--[\w-]+)|^  (?:-\w(?: \w+)?, )?(--[\w-]+)", usage.getvalue(), re.MULTILINE)
        lines += [f"command {name}", *(f"command {name} {''.join(flag)}" for flag in flags)]
    lines += [f"name pet.{name}" for name in pet.__all__]
    functions = [pet.run, pet.run_sweep, pet.load, pet.compare]
    for cls, names in SHOWN.items():
        own_fields = {field.name for field in fields(cls)} if is_dataclass(cls) else set()
        for name in names.split():
            if name in own_fields:
                lines.append(f"field {cls.__name__}.{name}")
            else:
                functions += filter(inspect.isroutine, [getattr(cls, name)])
                lines.append(f"name {cls.__name__}.{name}")
    for function in functions:
        for place, argument in enumerate(inspect.signature(function).parameters.values()):
            where = "by name" if argument.kind is argument.KEYWORD_ONLY else f"at {place}"
            lines.append(f"argument {function.__qualname__} {argument.name} {where}")
    return sorted({*lines})


def store_runs(root):
    """Made-up models and rows, and a run for each part that an artifact or a folder can have."""
    for task in ("rte", "stsb"):
        for split, count in {"train": 24, "validation": 6, "test": 4}.items():
            samples.write_jsonl(
                root / "data" / task / f"{split}.jsonl", samples.learnable_rows(task, split, count)
            )
    texts.write_parallel(root / "data" / "multi30k")
    job = samples.quick_job(samples.save_model(root / "bert"), root / "data", root / "runs")
    first = pet.run(*job, "peft.r=2")
    pet.run(*job, "peft=sam", "task=stsb", "budget=1%")
    pet.run(*job, "peft=prompt", "peft.tokens=2", "task=[rte,stsb]")
    pet.run(*job, "peft=adapter", "peft.width=2", f"init_from={first.path}")
    writer = f"model.name={texts.save_writer(root / 't5', 't5')}"
    pet.run(*job, writer, "task=multi30k", "task.max_new_tokens=4", "model.added_tokens=[<x>]", "peft.r=2")
    with (
        patch("pet.training.loop.Trainer._validate", side_effect=samples.Killed),
        contextlib.suppress(samples.Killed),
    ):
        pet.run(*job, "peft.r=2", "seed=1", "train.checkpoint_every=2", "study=unfinished")

    rows = [row | {"customer": number // 2} for number, row in enumerate(tables.tickets(60))]
    own = [*tables.custom(tables.write_csv(root / "data" / "tickets.csv", rows)), "task.group=customer"]
    probed = ["model.head_init=probe", "model.pooling=mean"]
    pet.run(*job, *own, *probed, "peft=pissa", "peft.r=2", "study=own")
    pet.run(*job, *marked.job_of(marked.sentences, root / "data" / "tags"), "peft=reft", "study=own")
    pet.run(*job, *marked.job_of(marked.questions, root / "data" / "answers"), "peft=ia3", "study=own")
    pet.run_sweep(*job, "peft=bitfit,ia3", "seed=0,1", "tune=2", "study=tuned", "hydra/launcher=basic")
    shutil.rmtree(root / "runs" / "tuned" / "figures")  # Reports are rebuilt from the runs.
    (root / "runs" / "tuned" / "report.html").unlink()
    assert main(["export", str(first.path), str(root / "adapter"), "--adapter-only"]) == 0
    assert main(["partition", *job, "hardware.processes=2", "hardware.virtual_stages=2"]) == 0


if __name__ == "__main__":
    (HERE / f"{pet.__version__}.txt").write_text("\n".join(surface()) + "\n")
    root = Path(tempfile.gettempdir(), f"pet-{pet.__version__}")
    root.mkdir()
    try:
        store_runs(root)
        shutil.make_archive(str(HERE / pet.__version__), "zip", root)
    finally:
        shutil.rmtree(root)
