"""pet against a plain Trainer + peft script on SQuAD, with the same model, rows, rank and learning rate.

    python experiments/squad.py model=minilm seed=1

The two run side by side, each on one core. The peer follows the usual recipe: windows of 384 tokens that
overlap by 128, a softmax within each window, and the span with the highest sum of logits.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from tables import markdown
from trials import run_on_one_core
from workload import plan_of

from pet.data.rows import Row
from pet.metrics import score

_METRICS = ["answer_f1", "exact_match"]
_WINDOW, _OVERLAP, _LONGEST = 384, 128, 30


def windows_of(tokenizer: Any, row: Row) -> list[dict[str, Any]]:
    """A window that lacks the first right answer points at its first token."""
    whole = tokenizer(row.text, row.text_pair, return_offsets_mapping=True, verbose=False)
    offsets, inside = (
        whole.pop("offset_mapping"),
        np.flatnonzero([side == 1 for side in whole.sequence_ids()]),
    )
    room, found = _WINDOW - (len(offsets) - len(inside)), []
    marked = [
        place for place in inside if offsets[place][1] > row.label[0] and offsets[place][0] < row.label[1]
    ]
    for start in range(0, max(1, len(inside) - _OVERLAP), room - _OVERLAP):
        own = inside[start : start + room]
        places = [*range(inside[0]), *own, *range(inside[-1] + 1, len(offsets))]
        ends = [places.index(marked[0]), places.index(marked[-1])] if {*marked} <= {*own} else [0, 0]
        inputs: dict[str, Any] = {name: [column[place] for place in places] for name, column in whole.items()}
        inputs |= {"start_positions": ends[0], "end_positions": ends[1]}
        found.append({"inputs": inputs, "first": inside[0], "offsets": [offsets[place] for place in own]})
    return found


def answer_of(row: Row, windows: list[dict[str, Any]], logits: Any) -> str:
    spans = []
    for window in windows:
        offsets = window["offsets"]
        starts, ends = (side[window["first"] :][: len(offsets)] for side in next(logits))
        lengths = np.arange(len(offsets)) - np.arange(len(offsets))[:, None]
        sums = np.where((lengths >= 0) & (lengths < _LONGEST), starts[:, None] + ends, -np.inf)
        first, last = np.unravel_index(sums.argmax(), sums.shape)
        spans.append((sums.max(), offsets[first][0], offsets[last][1]))
    return row.inputs["text_pair"][slice(*max(spans)[1:])]


def peer(job: dict[str, Any], train: list[Row], test: list[Row]) -> dict[str, float]:
    import peft
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.set_seed(job["seed"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder := job.pop("model"))
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    # Under task_type=QUESTION_ANS, peft would drop the token types, and so weaken the peer.
    rank, layers = job.pop("rank"), r".*\.layer\..*(query|key|value|dense)"
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers, modules_to_save=["qa_outputs"])
    with TemporaryDirectory() as scratch:
        job |= {"warmup_steps": 0.06, "train_sampling_strategy": "group_by_length", "save_strategy": "no"}
        job |= {"report_to": "none", "disable_tqdm": True, "remove_unused_columns": False}
        trainer: Any = transformers.Trainer(
            peft.get_peft_model(model, lora),
            transformers.TrainingArguments(scratch, use_cpu=True, **job),
            train_dataset=[window["inputs"] for row in train for window in windows_of(tokenizer, row)],
            processing_class=tokenizer,
        )
        trainer.train()
        trainer.args.train_sampling_strategy = "random"  # Grouping would reorder the predictions too.
        windows = [windows_of(tokenizer, row) for row in test]
        logits = zip(
            *trainer.predict([w["inputs"] for own in windows for w in own]).predictions[-2:], strict=True
        )
    lines = []
    for row, own in zip(test, windows, strict=True):
        right = [row.inputs["text_pair"][a:b] for a, b in zip(row.label[::2], row.label[1::2], strict=True)]
        lines.append({"prediction": answer_of(row, own, logits), "label": right})
    return score(_METRICS, lines)


def own(keys: list[str]) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        return run_on_one_core(*keys, folder=folder).result["metrics"]["test"]


def timed(contender: Any, *arguments: Any) -> list[str]:
    began, metrics = perf_counter(), contender(*arguments)
    return [*(f"{100 * metrics[name]:.1f}" for name in _METRICS), f"{(perf_counter() - began) / 60:.0f}"]


if __name__ == "__main__":
    keys = ["task=squad", "hardware=cpu", *sys.argv[1:]]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        ours = pool.submit(timed, own, keys)
        plan = plan_of(keys)
        job = {
            **{"model": str(plan.model.pretrained.folder), "rank": plan.method.options()["r"]},
            **{"seed": plan.config.seed, "bf16": plan.hardware.precision == "bf16"},
            **{"num_train_epochs": plan.schedule.epochs, "learning_rate": plan.schedule.optimizer.lr},
            "per_device_train_batch_size": plan.schedule.sampling.batch_size,
        }
        theirs = pool.submit(
            timed, peer, job, *([*plan.dataset.splits[name].rows] for name in ("train", "test"))
        )
    rows = [["pet", *ours.result()], ["Trainer + peft", *theirs.result()]]
    print(markdown(["", *_METRICS, "minutes"], rows))
