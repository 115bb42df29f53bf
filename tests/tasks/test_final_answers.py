import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pet
from pet.tasks.final_answers import extractor
from tests.marked import choices, job_of
from tests.samples import WORDS, dataset_of, plan_of, read_jsonl, temperature, write_jsonl


@pytest.mark.parametrize(
    ("answer", "text", "expected"),
    [
        ("number", "48/2 = <<48/2=24>>24 clips.\n#### 72", "72"),
        ("number", "It costs $1,200.50.", "1200.5"),
        ("number", "So 5-3", "3"),
        ("number", "It falls to -$4.00", "-4"),
        ("number", "1,2,30", "30"),
        ("number", "About .50 of 100", "100"),
        ("number", "3/4", "3/4"),
        ("number", "I don't know.", None),
        ("choice", "B", "B"),
        ("choice", "(c) the sun", "C"),
        ("choice", "**D.** Answer A is wrong", "D"),
        ("choice", "the correct answer is answer4", "4"),
        ("choice", "Option A is wrong, so the answer is (B), not option C", "B"),
        ("choice", "A plant needs light.", None),
        ("choice", "The answer is a plant.", None),
        ("#### (.*)", "#### 1\n#### Two  Words ", "two words"),
        ("yes|no", "yes, or rather no", "no"),
        ("#### (.*)", "72", None),
    ],
)
def test_the_final_answer_of_a_text(answer, text, expected):
    assert extractor(answer)(text) == expected


def sums(split, count):
    """The answer is the question's first word."""
    generator = random.Random(split)
    texts = ([WORDS[number % 2], *generator.choices(WORDS[2:], k=4)] for number in range(count))
    return [{"question": " ".join(words), "answer": f"w1 {words[0]}"} for words in texts]


@pytest.fixture
def decoder(writer_folder):
    return f"model.name={writer_folder('llama')}"


def test_answers_are_scored_and_texts_without_one_are_counted(run, decoder, tmp_path):
    keys = ["task.answer=yes|no", "task.max_new_tokens=3", "peft=full", "optimizer.lr=0.01", "train.epochs=6"]
    finished = run(*job_of(sums, tmp_path / "rows"), decoder, *keys, "train.select=loss")
    stored, result = read_jsonl(finished.path / "predictions" / "test.jsonl"), finished.result
    assert [(row["answer"], row["right_answer"]) for row in stored] == [("yes", "yes"), ("no", "no")] * 6
    assert (result["metric"], result["metrics"]["test"]["unanswered"]) == ("answer_accuracy", 0)
    assert "chat template" in result["columns"][0]
    untuned = result["baselines"]["untuned"]["metrics"]["test"]
    assert untuned["unanswered"] > 0.5 > untuned["answer_accuracy"]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("task.answer=#### (.*)", "train.jsonl, line 1: task.answer='#### (.*)' finds nothing in the label"),
        ("task.answer=(yes", "is no regular expression"),
        ("task.metric=answer_accuracy", "has no metric 'answer_accuracy'"),
    ],
)
def test_what_can_not_be_scored_is_refused(refusal, decoder, tmp_path, key, message):
    assert message in " ".join(
        refusal(*job_of(sums, tmp_path / "r"), "task.kind=causal", decoder, key).split()
    )


def test_a_choice_by_likelihood_is_the_mean_log_probability_of_its_tokens(
    run, writer_folder, decoder, tmp_path
):
    job = [*job_of(choices, tmp_path / "rows"), decoder, "task.answer=likelihood"]
    untuned = run(*job, "train.epochs=0")
    first = read_jsonl(untuned.path / "predictions" / "test.jsonl")[0]
    model, tokenizer = (
        auto.from_pretrained(writer_folder("llama")) for auto in (AutoModelForCausalLM, AutoTokenizer)
    )
    row, logs = choices("test", 1)[0], []
    for choice in row["choices"]:
        ids = tokenizer(f"{row['question']} {choice}", return_tensors="pt")["input_ids"]
        logs.append(-model(ids, labels=ids.masked_fill(torch.arange(ids.shape[1]) < 5, -100)).loss.item())
    assert [*first["scores"].values()] == pytest.approx(
        (torch.tensor(logs) / temperature(untuned)).softmax(0).tolist(), abs=1e-5
    )

    result = run(*job, "optimizer.lr=0.01", "train.epochs=3").result
    assert (result["packed"], result["parameters"]["head"], result["metrics"]["test"]["accuracy"]) == (
        True,
        0,
        1,
    )
    assert result["baselines"]["untuned"]["metrics"]["test"]["accuracy"] < 1


def test_a_choice_by_letter_lists_the_choices(job, decoder, tmp_path):
    from pet.models.tokenizer import TokenizerLoader

    keys = [
        *job_of(choices, tmp_path / "rows"),
        decoder,
        "task.answer=choice",
        "model.pretrained=false",
        "model.bpe=300",
    ]
    plan = plan_of(*job, *keys, "peft=full")
    tokenizer, _ = TokenizerLoader(plan.model.pretrained, plan.model.bpe, [], False).loaded
    [row], [given] = plan.dataset.splits["test"].rows[:1], choices("test", 1)
    text = tokenizer.decode(plan.tasks[0].encode(tokenizer, [row], 200)["input_ids"][0])
    assert text.startswith("<s>{}\nA. {}\nB. {}\nC. {}\n".format(given["question"], *given["choices"]))
    assert (text.endswith("\nA</s>"), plan.config.task.metric) == (True, "answer_accuracy")


def test_openbookqa_reads_the_hubs_columns_and_prompts_alike(tmp_path):
    def on_hub(row):
        return {
            "question_stem": row["question"],
            "choices": {"text": row["choices"]},
            "answerKey": row["answer"],
        }

    def as_prompt(row):
        options = " ".join(f"Answer{n}: {choice}" for n, choice in enumerate(row["choices"], start=1))
        instruction = f"Choose one: {row['question']}\n\n{options}\n\nAnswer format: answer1/answer2/answer3"
        return {"instruction": instruction, "answer": f"answer{'ABC'.index(row['answer']) + 1}"}

    found = []
    for form in (on_hub, as_prompt):
        for split in ("train", "test"):
            write_jsonl(
                tmp_path / form.__name__ / "openbookqa" / f"{split}.jsonl", map(form, choices(split, 30))
            )
        for answer in ("choice", "likelihood", "null"):
            splits = dataset_of(
                "task=openbookqa", f"data.dir={tmp_path / form.__name__}", f"task.answer={answer}"
            ).splits
            found.append({name: [row.inputs for row in split.rows] for name, split in splits.items()})
    assert all(each == found[0] for each in found)


@pytest.mark.thorough
@pytest.mark.parametrize("answer", ["choice", "likelihood"])
@pytest.mark.parametrize("form", [[], ["--merge"]])
def test_a_decoders_choices_can_be_predicted_and_exported(run, decoder, command, tmp_path, answer, form):
    letters = "model.added_tokens=[A,B,C,A.,B.,C.,Answer,with,the,letter,of,right,choice.]"
    finished = run(*job_of(choices, tmp_path / "rows"), decoder, f"task.answer={answer}", letters)
    stored = read_jsonl(finished.path / "predictions" / "test.jsonl")
    again = pet.load(finished.path).predict(choices("test", 12))
    assert [row["prediction"] for row in again] == [row["prediction"] for row in stored]
    command("export", finished.path, tmp_path / "out", *form)
    exec((tmp_path / "out" / "README.md").read_text().split("```")[1].removeprefix("python"), {})


def test_the_presets_read_the_real_files(real_data):
    for task, rows in {"gsm8k": 1319, "openbookqa": 500, "squad": 1190}.items():
        assert len(dataset_of(f"task={task}", f"data.dir={real_data}").splits["test"].rows) == rows
