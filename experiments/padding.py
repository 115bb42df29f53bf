"""Real tokens per second of pet against Trainer + peft with its default batching.

    make bench-padding
    python experiments/padding.py --rows 160 --repeats 3 task=rte model=roberta-base

Every contender trains LoRA for one epoch on the same sample of rows, with the same batch size, LoRA shape,
dropout and precision.
"""

import argparse
import time
from typing import Any
from unittest.mock import patch

from rounds import in_rounds, summary

import pet
from pet.config.command import tidy
from pet.config.compose import compose
from pet.plan import plan_job

PEER = "Trainer + peft, default batches"


def peer_speed(overrides: list[str]) -> float:
    import peft
    import transformers

    plan = plan_job(compose(tidy(overrides)))
    lora, folder = plan.method.options(), plan.checkpoint.folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [
        {
            **tokenizer(row.text, row.text_pair, truncation=True, max_length=plan.config.data.max_length),
            "label": row.label,
        }
        for row in plan.dataset.splits["train"].rows
    ]
    model = peft.get_peft_model(
        transformers.AutoModelForSequenceClassification.from_pretrained(folder, **plan.task.head()),
        peft.LoraConfig(task_type="SEQ_CLS", r=lora["r"], lora_alpha=lora["alpha"]),
    )
    times = []

    class Stopwatch(transformers.TrainerCallback):
        """From the first step's start to the last one's end, leaving out the Trainer's set-up."""

        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            times.append(time.perf_counter())

        on_step_end = on_step_begin

    arguments = transformers.TrainingArguments(
        output_dir=plan.config.output_dir,
        num_train_epochs=1,
        per_device_train_batch_size=plan.recipe.batch_size,
        learning_rate=plan.method.default_lr,
        use_cpu=not plan.hardware.gpu,
        bf16=plan.hardware.precision == "bf16",
        fp16=plan.hardware.precision == "fp16",
        save_strategy="no",
        report_to="none",
    )
    transformers.Trainer(
        model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[Stopwatch()]
    ).train()
    return sum(len(row["input_ids"]) for row in rows) / (times[-1] - times[0])


def pet_speed(overrides: list[str]) -> float:
    return pet.run(*overrides, "hardware.packing=true").result["cost"]["tokens_per_second"]


def packing_alone_speed(overrides: list[str]) -> float:
    """On the peer's matrix products. The same as `pet_speed`, except on the processors that get oneDNN's."""
    with patch("pet.models.linear._onednn_is_faster", return_value=False):
        return pet_speed(overrides)


CONTENDERS = {PEER: peer_speed, "pet, packing alone": packing_alone_speed, "pet": pet_speed}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=160, help="training rows per measurement")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as model=minilm")
    arguments = parser.parse_args()
    overrides = ["task=rte", "peft=lora", "peft.r=16", "train.epochs=1", "wandb.mode=disabled"]
    overrides += [f"data.max_train_rows={arguments.rows}", "data.max_eval_rows=1", *arguments.overrides]
    speeds = in_rounds(CONTENDERS, overrides, arguments.repeats)

    print("\n| | real tokens per second | against the peer |\n| --- | --- | --- |")
    for name, values in speeds.items():
        ratios = [value / peer for value, peer in zip(values, speeds[PEER], strict=True)]
        print(f"| {name} | {summary(values, ',.0f')} | {summary(ratios, '.2f')} |")


if __name__ == "__main__":
    main()
