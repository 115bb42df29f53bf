"""The peers: transformers' Trainer, with peft for LoRA, and TRL. Nothing here imports pet.

As a script, this is one job of a study: python experiments/peers.py JOB.json
"""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from turns import Clock
from workload import RANK, Row, Workload


def contend(work: Workload, clock: Clock, lora: bool, grouped: bool = False, compiled: bool = False) -> None:
    """The fused AdamW and SDPA are the Trainer's defaults, so every peer has them."""
    work = replace(work, counts_operations=False) if compiled else work

    def predict(rows: list[Row]) -> None:
        encoded = _encoded(trainer, rows, work.max_length)
        trainer.predict(sorted(encoded, key=lambda row: len(row["input_ids"])) if grouped else encoded)

    batches = work.grouped if grouped else work.shuffled
    trainer = _trainer(
        work.model,
        None if work.written else work.head,
        RANK if lora else None,
        all_layers=True,
        **({"per_device_eval_batch_size": len(batches[0])} if grouped else {}),
        **_settings(work, clock),
        torch_compile=compiled,
    )
    if work.written:
        trainer.train_dataset = [work.written[position] for position in chain(*batches)]
    else:
        rows = (work.rows[position] for position in chain(*batches))
        trainer.train_dataset = _encoded(trainer, rows, work.max_length)
    trainer.add_callback(_turns(work, clock))
    trainer.train()
    if not compiled:
        work.time_prediction(predict, clock)


def contend_by_trl(work: Workload, clock: Clock, padding_free: bool = False) -> None:
    """Train with SFTTrainer on grouped batches, without its checkpointing and its further padding."""
    import datasets
    import transformers

    trl: Any = import_module("trl")
    settings = _settings(work, clock)
    trl.SFTTrainer(
        _model(work.model, None, RANK, True, settings),
        trl.SFTConfig(
            report_to="none",
            gradient_checkpointing=False,
            padding_free=padding_free,
            max_length=None,
            pad_to_multiple_of=None,
            **settings,
        ),
        train_dataset=datasets.Dataset.from_list(
            [work.written[position] for position in chain(*work.grouped)]
        ),
        processing_class=transformers.AutoTokenizer.from_pretrained(work.model),
        callbacks=[_turns(work, clock)],
    ).train()


def _turns(work: Workload, clock: Clock) -> Any:
    from transformers import TrainerCallback

    class Turns(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            work.stepped(state.global_step, clock)

    return Turns()


def _settings(work: Workload, clock: Clock) -> dict[str, Any]:
    return {
        **_hardware(work.gpu, work.precision),
        "output_dir": clock.scratch,
        "num_train_epochs": 1,
        "per_device_train_batch_size": len(work.shuffled[0]),
        "train_sampling_strategy": "sequential",  # The workload has drawn the batches.
        "save_strategy": "no",
    }


def whole_job(job: dict[str, Any]) -> None:
    """What a job of pet does: train, validate after each epoch, test the best checkpoint, and save it."""
    trainer = _trainer_of(
        job,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
    )
    splits = {name: _encoded(trainer, rows, job["max_length"]) for name, rows in job["rows"].items()}
    trainer.train_dataset, trainer.eval_dataset = splits["train"], splits["validation"]
    trainer.train()
    print(trainer.predict(splits["test"]).metrics)
    trainer.save_model()


def last_accuracy(job: dict[str, Any]) -> float:
    """Train as the usual script does, with batches grouped by length, and test the last weights."""
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.set_seed(job["seed"])  # The Trainer seeds too late for the head's initial weights.
    trainer = _trainer_of(
        job,
        warmup_steps=0.06,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
    )
    trainer.train_dataset = _encoded(trainer, job["rows"]["train"], job["max_length"])
    trainer.train()
    tested = trainer.predict(_encoded(trainer, job["rows"]["test"], job["max_length"]))
    return float((tested.predictions.argmax(-1) == tested.label_ids).mean())


def _trainer_of(job: dict[str, Any], **arguments: Any) -> Any:
    return _trainer(
        job["model"],
        job["head"],
        job["rank"],
        job["all_layers"],
        **_hardware(job["gpu"], job["precision"]),
        output_dir=job["output_dir"],
        seed=job["seed"],
        num_train_epochs=job["epochs"],
        per_device_train_batch_size=job["batch_size"],
        learning_rate=job["lr"],
        **arguments,
    )


def _trainer(
    folder: str, head: dict[str, Any] | None, rank: int | None, all_layers: bool, **arguments: Any
) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return transformers.Trainer(
        _model(folder, head, rank, all_layers, arguments),
        transformers.TrainingArguments(report_to="none", **arguments),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer) if head is None else None,
        processing_class=tokenizer,
        eval_dataset=[],
    )


def _model(
    folder: str, head: dict[str, Any] | None, rank: int | None, all_layers: bool, settings: dict[str, Any]
) -> Any:
    """Load a classifier, or without a head a model that writes."""
    import peft
    import transformers

    # On a GPU, transformers would fetch kernels from the hub, and so need a network.
    options: dict[str, Any] = {"use_kernels": False}
    auto: Any = transformers.AutoModelForSequenceClassification
    kind = "SEQ_CLS"
    if head is None:
        # In the type that pet's has: a CPU without instructions for the checkpoint's own bf16 would crawl.
        options["dtype"] = "bfloat16" if settings["bf16"] else "float16" if settings["fp16"] else "float32"
        auto, kind = transformers.AutoModelForCausalLM, "CAUSAL_LM"
        if transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder:
            auto, kind = transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"
    model = auto.from_pretrained(folder, **(head or {}), **options)
    if not rank:
        return model
    # peft's default targets are query and value. Neither pet nor its peers have dropout there.
    targets = "all-linear" if all_layers else None
    return peft.get_peft_model(
        model, peft.LoraConfig(task_type=kind, r=rank, lora_alpha=2 * rank, target_modules=targets)
    )


def _hardware(gpu: bool, precision: str) -> dict[str, bool]:
    return {"use_cpu": not gpu, "bf16": precision == "bf16", "fp16": precision == "fp16"}


def _encoded(trainer: Any, rows: Iterable[Sequence[Any]], max_length: int) -> list[dict[str, Any]]:
    texts, pairs, labels = map(list, zip(*rows, strict=True))
    columns = trainer.processing_class(
        texts, None if pairs[0] is None else pairs, truncation=True, max_length=max_length
    )
    return [
        {name: column[number] for name, column in columns.items()} | {"label": label}
        for number, label in enumerate(labels)
    ]


if __name__ == "__main__":
    whole_job(json.loads(Path(sys.argv[1]).read_text()))
