"""`python -m tests.pinned.record CASE...` pins a case's loss curve and predictions.

Record a case again only for a change that is meant to alter its results, and say so in the commit.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import pet
from tests import samples, superglue, texts

CURVES = Path(__file__).with_name("curves.json")

# Every setting that shapes a curve is spelled out, so that a better default moves none of them.
_SHARED = (
    "data.max_length=32 train.batch_size=8 train.epochs=null train.max_steps=6 train.eval_every=3 "
    "train.log_every=1 train.schedule=linear train.warmup=0.06 optimizer.lr=0.01 optimizer.head_lr=0.01 "
    "model.dropout=0 model.head_init=null hardware.device=cpu wandb.mode=disabled"
)
_LORA = "peft=lora peft.r=2 peft.targets=[query,value] peft.dropout=0"
_RTE, _TRANSLATION = "task=rte", "task=multi30k task.max_new_tokens=4"
_CAUSAL = f"{_TRANSLATION} task.kind=causal"
_TWO = "hardware.processes=2 hardware.strategy"
CASES = {
    "lora": f"bert {_RTE} {_LORA}",
    "dropout": f"bert {_RTE} {_LORA} model.dropout=0.1 hardware.packing=false",
    "micro_batches": f"roberta {_RTE} peft=bitfit train.micro_batch_size=3 train.sampler=balanced",
    "full": f"distilbert {_RTE} peft=full train.regime=[{{step:3,optimizer:sgd,lr:0.1}}]",
    "adalora": f"bert {_RTE} peft=adalora peft.r=2 peft.targets=[query,value] peft.dropout=0",
    "sam": "mpnet task=stsb peft=sam peft.density=0.01 peft.burn_in=2",
    "diff_pruning": f"bert {_RTE} peft=diff_pruning peft.density=0.01 peft.dense_steps=2",
    "prefix": f"bert {_RTE} peft=prefix peft.tokens=2",
    "prompt": f"modernbert {_RTE} peft=prompt peft.tokens=2",
    "decoder_with_head": f"gpt2 {_RTE} {_LORA}",
    "multiple_choice": "bert task=copa peft=adapter peft.width=2",
    "spans": f"electra task=wic {_LORA}",
    "multilabel": "bert task=custom task.train={root}/tags.jsonl task.metric=macro_f1 peft=ia3",
    "multi_task": f"bert task=[rte,stsb,copa] {_LORA}",
    "seq2seq": f"t5 {_TRANSLATION} {_LORA} model.added_tokens=[<x>]",
    "autoencoder": "bart task=custom task.kind=autoencoder task.train={root}/texts.jsonl "
    "task.max_new_tokens=4 task.noise=0.2 peft=full hardware.packing=false",
    "causal": f"qwen3 {_CAUSAL} peft=prompt peft.tokens=2 task.beams=2",
    "chat": f"llama task=custom task.train={{root}}/chats.jsonl task.max_new_tokens=4 {_LORA}",
    "ddp": f"bert {_RTE} peft=sam peft.density=0.01 peft.burn_in=2 {_TWO}=ddp",
    "fsdp": f"llama {_CAUSAL} peft=full {_TWO}=fsdp",
    "pipeline": f"bert {_RTE} peft=magnitude peft.density=0.01 {_TWO}=pipeline hardware.cuts=[1]",
    "pipeline_seq2seq": f"t5 {_TRANSLATION} {_LORA} {_TWO}=pipeline hardware.cuts=decoder",
}


def write_data(root):
    for task in ("rte", "stsb"):
        for split, count in {"train": 44, "validation": 12, "test": 6}.items():
            samples.write_jsonl(root / task / f"{split}.jsonl", samples.learnable_rows(task, split, count))
    texts.write_parallel(root / "multi30k")
    for task in ("copa", "wic"):
        superglue.write_download(root, task)
    pairs, generator = texts.pairs("train", 60), random.Random(0)
    tagged = [{"text": pair["en"], "labels": generator.sample(["a", "b", "c"], 2)} for pair in pairs]
    samples.write_jsonl(root / "tags.jsonl", tagged)
    samples.write_jsonl(root / "texts.jsonl", [{"text": pair["en"]} for pair in pairs])
    turns = [zip(("user", "assistant") * 2, (*pair.values(), *pair.values()), strict=True) for pair in pairs]
    chats = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in turns]
    samples.write_jsonl(root / "chats.jsonl", chats)
    return root


def run_case(name, root, output, *further):
    architecture, *own = CASES[name].replace("{root}", str(root)).split()
    if not (model := root / architecture).exists():
        generates = architecture in (*texts.DECODERS, *texts.ENCODER_DECODERS)
        (texts.save_writer if generates else samples.save_model)(model, architecture)
    places = [f"model.name={model}", f"data.dir={root}", f"output_dir={output}"]
    return pet.run(*_SHARED.split(), *own, *places, *further)


def before_calibration(row, fitted):
    if "scores" not in row:
        return [row.get("loss", row["prediction"])]
    scores, temperature = np.array([*row["scores"].values()]), fitted.get("temperature", 1)
    total = (
        scores**temperature + (1 - scores) ** temperature
        if "thresholds" in fitted
        else sum(scores**temperature)
    )
    return (scores**temperature / total).tolist()


def observed(run):
    """Return the run's curves, and each test row's prediction with its scores or its loss."""
    names = [task["name"] for task in run.result["spec"]["task"].get("tasks", [])]
    rows, numbers = [], []
    for file in sorted(run.path.glob("predictions/test*")):
        fitted = run.result["fitted"][names.index(file.stem.partition(".")[2]) if names else 0]
        rows += (own := samples.read_jsonl(file))
        numbers += [number for row in own for number in before_calibration(row, fitted)]
    return {
        "training_loss": samples.losses(run),
        "validation_loss": [line["validation/loss"] for line in samples.validations(run)],
        "test_numbers": numbers,
        "test_predictions": [row["prediction"] for row in rows if not isinstance(row["prediction"], float)],
    }


if __name__ == "__main__":
    curves = json.loads(CURVES.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        data = write_data(Path(scratch))
        for case in sys.argv[1:]:
            found = json.dumps(observed(run_case(case, data, data / "runs")))
            curves[case] = json.loads(found, parse_float=lambda text: round(float(text), 6))
    lines = [f"  {json.dumps(case)}: {json.dumps(curve)}" for case, curve in curves.items()]
    CURVES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
