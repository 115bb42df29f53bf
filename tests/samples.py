"""Made-up models and rows, and ways to read a run back."""

import json
import random
import time
from unittest.mock import patch

import pytest

from pet.config.command import CONF, tidy
from pet.config.compose import compose
from pet.job.plan import plan_job
from pet.job.setup import load_model
from pet.tasks.task_data import read_task_data

WORDS = ["yes", "no", *(f"w{number}" for number in range(40))]
METHODS = sorted(path.stem for path in CONF.glob("peft_method/*.yaml"))
QUERY_AND_VALUE = "peft.targets=[query,value]"  # These layers are square, so their sizes are easy to count.
PACKABLE = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert", "electra", "mpnet"]

_SIZES = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 66}
_SETTINGS = {
    "distilbert": {"dim": 32, "hidden_dim": 48},
    # One layer of each kind, with a window narrower than the rows.
    "modernbert": {
        "hidden_size": 32,
        "intermediate_size": 48,
        "local_attention": 6,
        "global_attn_every_n_layers": 2,
    }
    | dict.fromkeys(["bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"], 0),
    "albert": {"hidden_size": 32, "embedding_size": 16, "intermediate_size": 48},
    "electra": {"hidden_size": 32, "embedding_size": 16, "intermediate_size": 48},
}


class Killed(BaseException):
    """Leaves no chance to save."""


def quickly(names, quick):
    """As parameters, of which `make test` runs the quick ones, and `make test-thorough` the others."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.thorough) for name in names]


def make_tokenizer(with_types=True):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    inputs = ["input_ids", *(["token_type_ids"] if with_types else []), "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]", model_input_names=inputs
    )


def save_model(folder, architecture="bert", with_head=False, **changes):
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

    settings = _SIZES | _SETTINGS.get(architecture, {"hidden_size": 32, "intermediate_size": 48})
    # Wide initial weights, so that a fault in attention shows in the logits.
    config = AutoConfig.for_model(
        architecture, **settings | {"pad_token_id": 1, "initializer_range": 0.2} | changes
    )
    torch.manual_seed(0)
    (AutoModelForSequenceClassification if with_head else AutoModel).from_config(config).save_pretrained(
        folder
    )
    make_tokenizer(with_types=architecture in ("bert", "electra")).save_pretrained(folder)
    return folder


def learnable_rows(task, split, count):
    """The first word gives the label away."""
    generator = random.Random(split)
    rows = []
    for number in range(count):
        first, second = (" ".join(generator.choices(WORDS[2:], k=generator.randint(1, 9))) for _ in range(2))
        label = [1, 4.5][number % 2] if task == "stsb" else ["entailment", "not_entailment"][number % 2]
        rows.append({"sentence1": f"{WORDS[number % 2]} {first}", "sentence2": second, "label": label})
    return rows


def quick_job(model, data, output):
    places = [f"model.name={model}", f"data.dir={data}", f"output_dir={output}"]
    sizes = ["data.max_length=32", "train.batch_size=8", "train.epochs=1", "train.log_every=1"]
    return ["task=rte", *places, *sizes, "model.head_init=null", "hardware=cpu", "wandb.mode=disabled"]


def scores(predictions):
    import torch

    return torch.tensor(
        [list(row["scores"].values()) if "scores" in row else [row["prediction"]] for row in predictions]
    )


def temperature(run):
    return run.result["fitted"][0]["temperature"]


def plain_loss(run, split="test"):
    """Return the mean cross-entropy that the saved scores had before they were calibrated."""
    import torch

    rows = read_jsonl(run.path / "predictions" / f"{split}.jsonl")
    labels = torch.tensor([[*row["scores"]].index(row["label"]) for row in rows])
    return torch.nn.functional.cross_entropy(scores(rows).log() * temperature(run), labels).item()


def saved_scores(run):
    return scores(read_jsonl(run.path / "predictions" / "test.jsonl"))


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def losses(run):
    return [line["loss"] for line in read_jsonl(run.path / "history.jsonl") if "loss" in line]


def validations(run):
    return [line for line in read_jsonl(run.path / "history.jsonl") if "validation/loss" in line]


def weights(run, part):
    from safetensors.torch import load_file

    return load_file(run.path / "artifact" / f"{part}.safetensors")


def results(study):
    return [json.loads(path.read_text()) for path in sorted(study.glob("*/result.json"))]


def seeds_of(entry):
    return [repeat.seed for repeat in entry.runs]


def stamps(study):
    return {path: path.stat().st_mtime_ns for path in study.glob("*/result.json")}


def outputs(folder):
    """What must not depend on how often a run was cut off."""
    files = [folder / "history.jsonl", *folder.glob("predictions/*"), *folder.glob("artifact/*.safetensors")]
    result = json.loads((folder / "result.json").read_text())
    facts = {key: result[key] for key in ("metrics", "steps", "best_step", "parameters")}
    return facts | {str(file.relative_to(folder)): file.read_bytes() for file in files}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def config_of(*overrides):
    return compose(tidy(overrides))


def plan_of(*overrides):
    return plan_job(config_of(*overrides))


def dataset_of(*overrides):
    return tasks_and_dataset(*overrides)[1]


def tasks_and_dataset(*overrides):
    config = config_of(*overrides)
    return read_task_data(config.task, config.data, config.write_submission).of_run(config.data, config.seed)


def model_of(*overrides):
    """The job's preparation, and its model as it is before the first step."""
    from pet.hardware.accelerator import accelerate
    from pet.job.preparation import prepare

    prepared = prepare(plan_of(*overrides))
    with accelerate(prepared.plan.hardware) as accelerator:
        return prepared, load_model(prepared, accelerator.device)[0].model


def logits_of(model, batch, packed=False):
    """Run the plain path, or the padding-free one, whichever the model is set to."""
    with patch.object(model.passes, "packed", packed):
        return model(batch)


def assert_alike(many, one):
    """A run in several processes, and the same in one."""
    import torch

    assert losses(many) == pytest.approx(losses(one), abs=1e-4)
    assert many.result["identity"] == one.result["identity"]
    assert many.result["best_step"] == one.result["best_step"]
    torch.testing.assert_close(saved_scores(many), saved_scores(one), atol=1e-4, rtol=0)
    assert weights(many, "delta").keys() == weights(one, "delta").keys()
    tokens = [r.result["cost"]["tokens_per_second"] * r.result["cost"]["train_seconds"] for r in (many, one)]
    assert tokens[0] == pytest.approx(tokens[1])
