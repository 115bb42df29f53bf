"""pet's generation against transformers' `generate`, for answers whose lengths no prompt foretells."""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from tables import Line, ratios
from turns import Clock, in_turns
from workload import RANK, chunks, plan_of

_QUESTION = "{text} Who is in this scene? Be brief."
_ROWS, _NEW_TOKENS = 48, 128
_PEERS_BATCH = 16
_JOB = [
    *("model=smollm2", "task=multi30k", "task.kind=causal", "task.chat=true", f"task.prompt={_QUESTION}"),
    *(f"task.max_new_tokens={_NEW_TOKENS}", "task.metric=perplexity", "task.metrics=[]"),
    *("peft=lora", f"peft.r={RANK}", "train.epochs=0", "wandb.mode=disabled"),
]

Rounds = list[list[str]]


def own(run: Path, device: Literal["cpu", "gpu"], rounds: Rounds, clock: Clock) -> list[str]:
    """Answer through LoRA's layers, which are untrained and so change no text."""
    import pet

    model = pet.load(run, device=device)
    answers: list[str] = []
    for texts in rounds:
        clock.start()
        answers += [row["prediction"] for row in model.predict(texts)]
        clock.stop("generation")
    return answers


def peer(folder: str, device: str, dtype: str, rounds: Rounds, clock: Clock) -> list[str]:
    """Answer without an adapter, as after a merge, in batches of prompts of like length."""
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=device)
    answers: dict[str, str] = {}
    for texts in rounds:
        clock.start()
        for batch in chunks(sorted(texts, key=lambda text: len(tokenizer.encode(text))), _PEERS_BATCH):
            chats = [[{"role": "user", "content": _QUESTION.format(text=text)}] for text in batch]
            inputs = tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(device)
            ids = model.generate(**inputs, max_new_tokens=_NEW_TOKENS, do_sample=False)
            new = tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            answers |= zip(batch, map(str.strip, new), strict=True)
        clock.stop("generation")
    return [answers[text] for texts in rounds for text in texts]


def compare_generation(options: Namespace) -> Iterator[Line]:
    plan = plan_of(keys := [*_JOB, *options.overrides])
    asked = [row.inputs["messages"][0]["content"] for row in plan.dataset.splits["test"].rows]
    suffix, gpu = _QUESTION.format(text=""), plan.hardware.gpu
    rounds = chunks([each.removesuffix(suffix) for each in asked[: options.rounds * _ROWS]], _ROWS)
    dtype = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[plan.hardware.precision]
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pet", *keys, "data.max_eval_rows=1", f"output_dir={folder}"]
        subprocess.run(command, check=True, capture_output=True)
        run = next(Path(folder).rglob("result.json")).parent
        ours, theirs = in_turns(
            {
                "pet": partial(own, run, "gpu" if gpu else "cpu", rounds),
                "peer": partial(
                    peer, str(plan.model.pretrained.folder), "cuda" if gpu else "cpu", dtype, rounds
                ),
            }
        ).values()
    own_seconds, their_seconds = (each.seconds["generation"] for each in (ours, theirs))
    same = sum(a == b for a, b in zip(ours.answer, theirs.answer, strict=True))
    yield Line(
        work="smollm2, generating",
        speed=f"{ratios([*map(len, rounds)], own_seconds, '.1f')} rows/s",
        peer="`generate`",
        lead=ratios(their_seconds, own_seconds),
        memory=f"{ours.peak_mb['generation']:,.0f}",
        share=f"{ours.peak_mb['generation'] / theirs.peak_mb['generation']:.2f}",
        notes=[f"{same} of {len(ours.answer)} texts are the same"],
    )
