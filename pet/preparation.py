"""The part of a job's set-up that needs transformers: tokens, sizes, and last of all the weights."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from pet.artifacts.earlier import attach, restore
from pet.artifacts.manifest import INIT, Artifact, Backbone, Manifest, Predicting
from pet.artifacts.store import save_artifact
from pet.config.typed import as_plain
from pet.data.batches import Examples, chunks
from pet.data.cache import cached_tokens
from pet.data.cautions import class_counts
from pet.data.dataset import Split
from pet.errors import UserError
from pet.hardware.sharding import gathered, shard
from pet.hardware.team import ALONE, Team
from pet.logs import log
from pet.methods import Method, count
from pet.models.compiling import require_compiler
from pet.models.model import Model
from pet.plan import Plan, blueprint_of
from pet.runs.result import Result

_ROWS_AT_ONCE = 2048


class Preparation:
    """Creating one finds the remaining mistakes in a config, on a model that has shapes and no weights."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._blueprint = blueprint_of(plan.config, plan.tasks, plan.checkpoint)
        skeleton, trial = self._blueprint.skeleton(), replace(plan.method)
        trial.attach(skeleton)
        self._refuse_if_packing_is_required(skeleton.packing_fault())
        if plan.config.train.activation_checkpointing:
            skeleton.checkpoint_activations()
        if plan.config.hardware.compile and plan.hardware.present:
            require_compiler(plan.hardware.gpu)
        if plan.hardware.sharded:
            self._refuse_what_cannot_be_sharded(skeleton, trial)
        self._sizes = self.sizes(skeleton, trial)
        # Under `init_from`: whether the method trains the earlier values on, or new ones on top of them.
        self.continues = False
        if plan.start:
            plan.start.check_head(skeleton)
            self.continues = plan.start.earlier.continued_by(plan.method, self._blueprint.skeleton())
        self.examples = {name: self.encode(split) for name, split in plan.dataset.splits.items()}

    def encode(self, split: Split) -> Examples:
        plan, data, rows = self.plan, self.plan.config.data, split.rows
        task = plan.tasks[split.part]
        key = {
            "rows": split.fingerprint,
            "tokenizer": plan.checkpoint.tokenizer_fingerprint,
            "tokenizer_class": type(self._blueprint.tokenizer).__name__,
            "max_length": data.max_length,
            "kind": [task.config.kind_name, plan.spec["sources"]],
        }
        encode = partial(task.encode, self._blueprint.tokenizer, max_length=data.max_length)
        tokens = cached_tokens(data.cache_dir, key, lambda: map(encode, chunks(rows, _ROWS_AT_ONCE)))
        return Examples(rows, tokens, split.part)

    def of_each_task(self, role: str) -> list[Examples]:
        return [self.examples[name] for name in self.plan.tasks.splits(role)]

    def load_model(
        self, accelerator: Accelerator, trained: Artifact | None = None, team: Team = ALONE
    ) -> Model:
        """With the method attached, on the device, and on the fast path if that proves exact."""
        config, method, start = self.plan.config, self.plan.method, self.plan.start
        head_follows = bool(trained or (start and start.keeps_head))
        model = self._blueprint.load(config.seed, head_follows, config.model.head_init)
        if trained:
            restore(trained, model, method)
        elif start:
            start.apply(model, method, self.continues, config.seed)
        else:
            attach(method, model, config.seed)
        if self.plan.hardware.sharded:
            model.train_only([*method.parameters(model).values(), *model.head_parameters().values()])
            shard(model, team, accelerator.device)
        else:
            model.to(accelerator.device)
        if config.hardware.packing is not False:
            faults = []
            for train in self.of_each_task("train"):
                by_length = np.argsort(train.tokens.lengths)
                sample = train.batch(by_length[[0, -1, len(train) // 2]].tolist(), accelerator.device)
                faults += team.everyones(model.packing_fault(sample))
            fault = next(filter(None, faults), None)
            self._refuse_if_packing_is_required(fault)
            if fault:
                log.warning(f"Running padded, which is slower: {fault}.")
            model.packed = not fault
        if config.train.activation_checkpointing:
            model.checkpoint_activations()
        if config.hardware.compile:
            log.info("Compiling makes the first step and the first validation slow.")
            model.compile_passes()
        return accelerator.prepare(model)

    def _refuse_what_cannot_be_sharded(self, skeleton: Model, method: Method) -> None:
        config, cure = self.plan.config, "Use hardware=ddp"
        if not method.shards:
            raise UserError(
                f"peft={method.name} works on whole pretrained matrices, which hardware=fsdp cuts up. {cure}."
            )
        if config.train.micro_batch_size == "auto":
            raise UserError(
                "hardware=fsdp can't repeat a pass that ran out of memory. "
                "Give train.micro_batch_size a number."
            )
        matrices = {id(matrix) for matrix in skeleton.pretrained_matrices()}
        if any(id(parameter) in matrices for parameter in method.parameters(skeleton).values()):
            if config.optimizer.name == "adafactor":
                raise UserError(f"adafactor can't update sharded matrices. {cure}, or optimizer=adamw.")
            if self.plan.hardware.precision == "fp16":
                raise UserError(f"fp16 can't train sharded matrices. {cure}, or another hardware.precision.")

    def _refuse_if_packing_is_required(self, fault: str | None) -> None:
        if fault and self.plan.config.hardware.packing is True:
            raise UserError(f"hardware.packing=true, but {fault}. Set hardware.packing=auto to run padded.")

    def planned_result(self) -> Result:
        """The part of `result.json` that is known before training."""
        plan = self.plan
        lengths = {name: examples.tokens.lengths for name, examples in self.examples.items()}
        return {
            **plan.heading(),
            **self._sizes,
            "rows": {name: len(examples) for name, examples in self.examples.items()},
            "origin": {name: split.origin for name, split in plan.dataset.splits.items()},
            "truncated": {
                name: int(examples.tokens.truncated.sum()) for name, examples in self.examples.items()
            },
            "lengths": {
                name: {"mean": float(row.mean()), "max": int(row.max())} for name, row in lengths.items()
            },
            "classes": {name: counts for name in plan.dataset.splits if (counts := self._classes(name))},
            "columns": plan.columns,
            "skipped": plan.dataset.skipped,
            "warnings": plan.dataset.warnings,
            "metrics": {},
        }

    def _classes(self, name: str) -> dict[str, int]:
        task = self.plan.tasks[self.plan.dataset.splits[name].part]
        counts = class_counts(self.plan.dataset.splits[name].rows, task)
        return {label: counts[label] for label in task.config.labels or []}

    def sizes(self, model: Model, method: Method) -> Result:
        """The part of the result that counts values. Training may change it, where a method chooses."""
        size = method.size(model)
        counts = {
            "trainable": size.trainable,
            "head": count(model.head_parameters()),
            "backbone": model.backbone_size,
        }
        if len(set(size)) > 1:
            counts |= {"trained": size.trained, "shipped": size.shipped}
        return {"parameters": counts, "budgets": self.plan.budgets({"parameters": counts})}

    def save_artifact(self, folder: Path | None, model: Model, micro_batch_size: int, team: Team) -> int:
        """Returns its size in bytes. The processes without a folder only hand over their slices."""
        plan, hardware = self.plan, self.plan.hardware
        with torch.no_grad():
            delta = gathered(plan.method.delta(model), team)
        if folder is None:
            return 0
        if plan.start:
            plan.start.earlier.copy_to(folder / INIT, merged=not self.continues)
        manifest = Manifest(
            backbone=Backbone.of(plan.checkpoint),
            method={"_target_": plan.config.peft["_target_"], **as_plain(plan.method)},
            task=plan.config.task,
            fitted=plan.tasks.fitted,
            max_length=plan.config.data.max_length,
            seed=plan.config.seed,
            predicting=Predicting(hardware.gpu, hardware.precision, model.packed, micro_batch_size),
            sources=plan.spec["sources"],
        )
        return save_artifact(folder, delta, model.head_parameters(), manifest)
