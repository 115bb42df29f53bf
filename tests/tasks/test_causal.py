import json
import shutil

import pytest
from transformers import AutoTokenizer

import pet
from tests.samples import model_of, plan_of, read_jsonl, write_jsonl
from tests.texts import pairs, tokens_of

CHAT = [("system", "w0"), ("user", "w1 w2"), ("assistant", "w3"), ("user", "w4"), ("assistant", "w5 w6")]
MESSAGES = [{"role": role, "content": text} for role, text in CHAT]
RAW = "task.chat=false"
NAMES = {"user": "human", "assistant": "gpt"}
CHAT_TOKENS = (
    "<system> w0 </s> <user> w1 w2 </s> <assistant> w3* </s>* <user> w4 </s> <assistant> w5* w6* </s>*"
)


@pytest.fixture
def own(writer_folder, tmp_path):
    """Gives the overrides for a file of rows, which serves as every split."""

    def overrides(rows, architecture="llama", name="rows.jsonl"):
        if name.endswith(".txt"):
            (tmp_path / name).write_text("\n".join(rows))
        else:
            write_jsonl(tmp_path / name, rows)
        files = [f"task.{split}={tmp_path / name}" for split in ("train", "validation", "test")]
        files.append("task.split_by=position")
        return ["task=custom", *files, f"model.name={writer_folder(architecture)}", "task.max_new_tokens=4"]

    return overrides


@pytest.mark.parametrize(
    ("row", "settings", "tokens"),
    [
        ({"prompt": "w1 w2", "completion": "w3"}, [RAW], "<s> w1 w2 w3* </s>*"),
        (
            {"q": "w1", "a": "w3"},
            [RAW, "task.kind=causal", "task.prompt=w9 {text} w8"],
            "<s> w9 w1 w8 w3* </s>*",
        ),
        (
            {"instruction": "w1", "input": "w2", "output": "w3"},
            [RAW, "task.kind=causal"],
            "<s> w1 w2 w3* </s>*",
        ),
        ({"prompt": "w1", "completion": "w3"}, [], "<user> w1 </s> <assistant> w3* </s>*"),
        ({"messages": MESSAGES}, [], CHAT_TOKENS),
        ({"messages": [{"role": who, "content": [{"text": text}]} for who, text in CHAT]}, [], CHAT_TOKENS),
        (
            {"conversations": [{"from": NAMES.get(who, who), "value": text} for who, text in CHAT]},
            [],
            CHAT_TOKENS,
        ),
        ({"prompt": MESSAGES[:-1], "completion": MESSAGES[-1:]}, [], CHAT_TOKENS),
        ({"text": "w1 w2", "source": "web"}, ["task.kind=causal"], "<s> w1* w2* </s>*"),
        ({"text": "<s> w1 w2 </s>"}, ["task.kind=causal"], "<s> w1* w2* </s>*"),
        ({"prompt": "<s> w1", "completion": "w3 </s>"}, [RAW], "<s> w1 w3* </s>*"),
        ({"system": "w0", "messages": MESSAGES[1:]}, [], CHAT_TOKENS),
        (
            {"messages": [*MESSAGES[:2], MESSAGES[2] | {"weight": 0}, *MESSAGES[3:]]},
            [],
            CHAT_TOKENS.replace("w3* </s>*", "w3 </s>"),
        ),
    ],
    ids=[
        "completion",
        "prompt",
        "alpaca",
        "as chat",
        "messages",
        "parts",
        "sharegpt",
        "chat in two columns",
        "plain",
        "plain with special tokens",
        "completion with special tokens",
        "system column",
        "untrained turn",
    ],
)
def test_only_what_the_model_is_to_write_has_labels(job, own, row, settings, tokens):
    prepared, _ = model_of(*job, *own([row]), *settings)
    assert tokens_of(prepared.examples["train"], 0) == tokens


def test_a_text_file_is_a_corpus_whose_first_word_counts_too(job, run, own):
    settings = [*own(["w1, w2", "", "w3"], "gpt2", "corpus.txt"), "task.kind=causal"]
    train = model_of(*job, *settings)[0].examples["train"]
    assert [tokens_of(train, row) for row in range(len(train))] == ["<s> <unk>* w2* </s>*", "<s> w3* </s>*"]
    finished = run(*settings)
    assert [*finished.result["metrics"]["test"]] == ["perplexity", "token_accuracy", "loss"]
    assert pet.load(finished).predict(["w1"])[0]["prediction"]


def test_a_long_prompt_loses_its_middle_and_never_the_whole_completion(job, own):
    row = {"prompt": " ".join(f"w{n}" for n in range(30)), "completion": "yes " * 9}
    train = model_of(*job, *own([row]), RAW, "data.max_length=12")[0].examples["train"]
    assert tokens_of(train, 0) == "<s> w0 w23 w24 w25 w26 w27 w28 w29 yes* yes* yes*"
    assert train.tokens.truncated == 1


def test_a_reply_owes_nothing_to_the_one_in_the_row(run, command, own, tmp_path):
    chats = [
        [{"role": "user", "content": row["en"]}, {"role": "assistant", "content": row["de"]}]
        for row in pairs()
    ]
    finished = run(*own([{"messages": chat} for chat in chats]))
    saved = read_jsonl(finished.path / "predictions" / "test.jsonl")
    assert [
        *map(json.loads, command("predict", finished.path, tmp_path / "rows.jsonl").splitlines())
    ] == saved
    for asked in ([chat[:1] for chat in chats], [row["en"] for row in pairs()]):
        replies = [row["prediction"] for row in pet.load(finished).predict(asked)]
        assert replies == [row["prediction"] for row in saved]


@pytest.mark.parametrize(
    ("messages", "architecture", "message"),
    [
        (MESSAGES[:-1], "llama", "line 2: the chat does not end with a message of the assistant"),
        (MESSAGES[-1:], "llama", "line 2: the chat has no message before"),
        ([MESSAGES[0], {"role": "assistant"}], "llama", "line 2: message 2 lacks a role or a text"),
        ([MESSAGES[0], {"role": "assistant", "tool_calls": [1]}], "llama", "line 2: message 2 calls a tool"),
        ([MESSAGES[1], {"from": "function_call", "value": "w1"}], "llama", "line 2: message 2 calls a tool"),
        ([MESSAGES[1], {"role": "critic", "content": "w1"}], "llama", "line 2: message 2 has the role"),
        ([MESSAGES[1], MESSAGES[2] | {"train": False}], "llama", "line 2: the last reply is marked as not"),
        (MESSAGES, "gpt2", "the model has no chat template"),
    ],
)
def test_a_chat_that_cannot_be_learnt_is_refused(refusal, own, messages, architecture, message):
    assert message in refusal(*own([{"messages": MESSAGES}, {"messages": messages}], architecture))


def test_a_reply_that_is_marked_as_bad_is_not_learnt(refusal, own):
    rows = [{"prompt": "w1", "completion": "w2", "label": is_good} for is_good in (True, False)]
    assert "line 2: 'label' marks the reply as a bad one" in refusal(*own(rows))


def test_without_a_template_an_answer_gets_a_line_of_its_own_and_a_completion_keeps_its_space(
    job, own, tmp_path
):
    plan = plan_of(*job, *own([{"question": "w1", "answer": "w2"}], "gpt2"), "task.kind=causal")
    assert (plan.config.task.settings["chat"], plan.config.task.settings["prompt"]) == (None, "{text}\n")
    (tmp_path / "rows.csv").write_text("prompt,completion\nw1, w2\n")
    plan = plan_of(
        *job, *own([], "gpt2"), *(f"task.{split}={tmp_path / 'rows.csv'}" for split in plan.dataset.splits)
    )
    assert (plan.dataset.splits["train"].rows[0].label, plan.config.task.settings["prompt"]) == (" w2", None)


def test_the_length_fits_every_target_or_the_run_stops(job, own, refusal, writer_folder):
    def settings(words):
        rows = [{"prompt": "w1", "completion": "w2"}] * 200 + [
            {"prompt": "w1 " * 300, "completion": "w2 " * words}
        ]
        model = writer_folder("llama", max_position_embeddings=400)
        return [*own(rows), RAW, "data.max_length=auto", f"model.name={model}"]

    prepared, _ = model_of(*job, *settings(10))
    assert (prepared.plan.config.data.max_length, prepared.examples["train"].tokens.truncated) == (
        320,
        0,
    )
    assert "targets of 1 of 201 train rows don't fit in the model's 400 tokens" in refusal(*settings(150))


def test_generation_stops_where_training_ended_a_reply_and_labels_lose_special_tokens(
    job, own, run, writer_folder, tmp_path
):
    tokenizer = AutoTokenizer.from_pretrained(
        folder := shutil.copytree(writer_folder("llama"), tmp_path / "model")
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["w9"]})
    tokenizer.chat_template = tokenizer.chat_template.replace("</s>", "w9")
    tokenizer.save_pretrained(folder)
    settings = [*own([{"prompt": "w1", "completion": "w2 w9"}]), f"model.name={folder}"]
    prepared, model = model_of(*job, *settings)
    end = tokenizer.convert_tokens_to_ids("w9")
    assert prepared.examples["train"].tokens.column("input_ids")[-2:].tolist() == [
        tokenizer.convert_tokens_to_ids("w2"),
        end,
    ]
    assert end in model.network.generation_config.eos_token_id
    assert read_jsonl(run(*settings).path / "predictions" / "test.jsonl")[0]["label"] == "w2"
