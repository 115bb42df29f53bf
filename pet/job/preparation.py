"""The part of a job's set-up that needs transformers: tokens, sizes, and last of all the weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import torch
from accelerate import Accelerator

from pet.artifacts.manifest import Artifact
from pet.artifacts.saved_weights import attach, restore
from pet.data.batches import Examples, chunks
from pet.data.cache import cached_tokens
from pet.data.dataset import Split
from pet.data.tokens import TARGET
from pet.data.warnings import class_counts
from pet.errors import UserError
from pet.hardware.placement import Placement
from pet.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from pet.hardware.sharding import shard
from pet.job.checks import changes_linear_layers, refuse_misfits, refuse_rounded_merge
from pet.job.plan import Plan, loader_for_job
from pet.job.warnings import idle_keys, lost_in_tokens
from pet.methods import Method, Size, count
from pet.models.compiling import require_compiler
from pet.models.model import Model
from pet.models.storage import DTYPES
from pet.models.writers import Writer
from pet.pipeline.chain import blocks_of
from pet.pipeline.cuts import numbered
from pet.pipeline.relay import take_stage
from pet.runs.result import Result
from pet.system.files import fingerprint
from pet.system.logs import log
from pet.training.memory_advice import Shortage, shortage
from pet.training.memory_estimate import MemoryEstimate
from pet.training.micro_batches import MicroBatches
from pet.training.packing_check import packing_mismatch

_ROWS_AT_ONCE = 2048


class Preparation:
    """Creating one finds the remaining mistakes in a config, on a model that has shapes and no weights."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.loader = loader_for_job(
            plan.config, plan.tasks, plan.pretrained, plan.bpe, plan.hardware.precision
        )
        meta_model, trial = self.loader.meta_model(), replace(plan.method)
        trial.attach(meta_model)
        self._refuse_if_packing_is_required(fault := meta_model.why_not_packed())
        # As far as that is known without weights. `load_model` makes sure.
        self.packs = plan.config.hardware.packing is not False and not fault
        if plan.config.train.activation_checkpointing:
            meta_model.checkpoint_activations()
        if plan.config.hardware.compile and plan.hardware.present:
            require_compiler(plan.hardware.device == "cuda")
        refuse_misfits(plan, meta_model, trial)
        # Of a pipeline: the names of the model's blocks, and the cuts between them if those are given.
        self.blocks = (
            [block.name for block in blocks_of(meta_model.architecture)] if plan.hardware.staged else []
        )
        self.cuts = (
            numbered(plan.config.hardware, self.blocks, plan.hardware.processes) if self.blocks else None
        )
        self._sizes = self.sizes(meta_model, trial)
        # Under `init_from`: whether the method trains the earlier values on, or new ones on top of them.
        self.continues = False
        if plan.start:
            plan.start.check_head(meta_model)
            self.continues = plan.start.earlier.continued_by(plan.method, self.loader.meta_model())
            refuse_rounded_merge(plan, self.continues)
        merges = bool(plan.start and (plan.start.earlier.has_merged or not self.continues))
        in_parts = plan.hardware.sharded or plan.hardware.staged
        self.as_stored = plan.build.loads_as_stored(
            plan.hardware.precision, in_parts, plan.method.rewrites_weights, merges
        )
        self.examples = {name: self.encode(split) for name, split in plan.dataset.splits.items()}
        self._memory: Result = {}
        self.shortage: Shortage | None = None  # Of memory, on this machine as it is now.
        if not plan.hardware.staged:  # `pet partition` measures a pipeline's.
            self._estimate_memory(meta_model, trial, merges)
        self.warnings = [
            *plan.dataset.warnings,
            *idle_keys(plan, self.loader),
            *lost_in_tokens(plan, self.loader.tokenizer, self.of_each_task("train")),
        ]

    def first_row(self) -> list[tuple[bool, str]]:
        """Where the model writes, the stretches of a row as it sees them, each with whether it has labels."""
        if not self.plan.tasks.head_shapes[0].writing:
            return []
        row = self.of_each_task("train")[0].batch([0], torch.device("cpu"))
        stretches = groupby(
            zip((row.marks & TARGET > 0).tolist(), row.ids.tolist(), strict=True), itemgetter(0)
        )
        return [(has, self.loader.tokenizer.decode([id for _, id in run])) for has, run in stretches]

    def _estimate_memory(self, meta_model: Model, method: Method, merges: bool) -> None:
        plan, train, hardware = self.plan, self.plan.config.train, self.plan.hardware
        if hardware.present:
            meta_model.pack(self.packs, torch.device(hardware.device), DTYPES[hardware.precision])
        else:
            meta_model.packed = self.packs
        estimate = MemoryEstimate(
            *(
                meta_model,
                method,
                plan.build,
                hardware,
                plan.schedule,
                plan.tasks,
                self.of_each_task("train"),
            ),
            limits=MicroBatches.of(train, hardware.gpu, SINGLE_PROCESS),
            recomputes=train.activation_checkpointing,
        )
        if plan.config.dry_run:
            self._memory = {"memory_mb": estimate.on_device()}
            self._memory |= {"host_memory_mb": estimate.on_host(self.as_stored)} if hardware.gpu else {}
        if hardware.present:
            can_quantize = not merges and not changes_linear_layers(meta_model, method)
            self.shortage = shortage(estimate, plan.config, self.as_stored, can_quantize)

    def encode(self, split: Split) -> Examples:
        plan, data, rows = self.plan, self.plan.config.data, split.rows
        task = plan.tasks[split.part]
        key = {
            "rows": split.fingerprint,
            "tokenizer": [plan.pretrained.tokenizer_fingerprint, plan.pretrained.overrides],
            "tokenizer_class": type(self.loader.tokenizer).__name__,
            "max_length": data.length,
            "kind": [task.config.kind_name, task.config.options, plan.spec["sources"]],
            "vocabulary": [plan.build.added_tokens, plan.bpe and fingerprint([plan.bpe])],
            "framing": [task.config.prompt, task.config.chat, bool(task.config.label)],
        }
        encode = partial(task.encode, self.loader.tokenizer, max_length=data.length)
        tokens = cached_tokens(data.cache_dir, key, lambda: map(encode, chunks(rows, _ROWS_AT_ONCE)))
        return Examples(rows, tokens, split.part)

    def of_each_task(self, role: str) -> list[Examples]:
        return [self.examples[name] for name in self.plan.tasks.splits(role)]

    def load_model(
        self,
        accelerator: Accelerator,
        trained: Artifact | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
        cuts: Sequence[int] = (),
    ) -> Model:
        """With the method attached, on the device, and on the fast path if that proves exact."""
        config, method, start = self.plan.config, self.plan.method, self.plan.start
        head_follows = bool(trained or (start and start.keeps_head))
        model = self.loader.load(
            config.seed, head_follows, config.model.head_init, accelerator.device, as_stored=self.as_stored
        )
        if trained:
            restore(trained, model, method)
        elif start:
            start.apply(model, method, self.continues, config.seed)
        else:
            attach(method, model, config.seed)
        placement = Placement(model, method.parameters(model).values(), accelerator.device)
        if self.plan.hardware.sharded:
            model.train_only([*method.parameters(model).values(), *model.always_trained().values()])
            shard(model, group, placement)
        elif cuts:
            take_stage(model, cuts, group, placement)
        else:
            placement.move_model()
        if config.hardware.packing is not False:
            limits = MicroBatches.of(config.train, self.plan.hardware.gpu, group)
            fault = model.why_not_packed() or packing_mismatch(model, self.of_each_task("train"), limits)
            self._refuse_if_packing_is_required(fault)
            if fault:  # An encoder-decoder is known to run so, and loses little by it.
                tell = log.info if model.network.config.is_encoder_decoder else log.warning
                tell(f"Running padded, in micro-batches of like length: {fault}.")
            model.pack(not fault, accelerator.device, DTYPES[self.plan.hardware.precision])
        if config.train.activation_checkpointing:
            model.checkpoint_activations()
        if config.hardware.compile:
            log.info("Compiling makes the first step and the first validation slow.")
            model.compile_passes()
        if isinstance(model, Writer) and (precision := self.plan.hardware.precision) != "fp32":
            # Accelerate sets it for `forward` alone.
            vars(model)["write"] = torch.autocast(accelerator.device.type, DTYPES[precision])(model.write)
        return accelerator.prepare(model)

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
            **self._memory,
            **({"provisional": True} if plan.is_provisional else {}),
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
            "warnings": self.warnings,
            "metrics": {},
        }

    def _classes(self, name: str) -> dict[str, int]:
        task = self.plan.tasks[self.plan.dataset.splits[name].part]
        counts = class_counts(self.plan.dataset.splits[name].rows, task)
        return {label: counts[label] for label in task.config.labels or []}

    def sizes(self, model: Model, method: Method) -> Result:
        """The part of the result that counts values. Training may change it, where a method chooses."""
        # The rows of added tokens count, unless they do so already as part of their table.
        has_table = model.network.get_input_embeddings().weight in {*method.parameters(model).values()}
        size = Size(
            *(values + (not has_table) * count(model.added_parameters()) for values in method.size(model))
        )
        counts = {
            "trainable": size.trainable,
            "head": count(model.head_parameters()),
            "backbone": model.backbone_size,
        }
        if len(set(size)) > 1:
            counts |= {"trained": size.trained, "shipped": size.shipped}
        return {"parameters": counts, "budgets": self.plan.budgets({"parameters": counts})}
