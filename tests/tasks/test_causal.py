import json

import pytest

import pet
from tests.samples import model_of, read_jsonl, write_jsonl
from tests.texts import pairs, tokens_of

CHAT = [("system", "w0"), ("user", "w1 w2"), ("assistant", "w3"), ("user", "w4"), ("assistant", "w5 w6")]
MESSAGES = [{"role": role, "content": text} for role, text in CHAT]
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
        return ["task=custom", *files, f"model.name={writer_folder(architecture)}", "task.max_new_tokens=4"]

    return overrides


@pytest.mark.parametrize(
    ("row", "settings", "tokens"),
    [
        ({"prompt": "w1 w2", "completion": "w3"}, [], "<s> w1 w2 w3* </s>*"),
        ({"q": "w1", "a": "w3"}, ["task.kind=causal", "task.prompt=w9 {text} w8"], "<s> w9 w1 w8 w3* </s>*"),
        ({"instruction": "w1", "input": "w2", "output": "w3"}, ["task.kind=causal"], "<s> w1 w2 w3* </s>*"),
        ({"prompt": "w1", "completion": "w3"}, ["task.chat=true"], "<user> w1 </s> <assistant> w3* </s>*"),
        ({"messages": MESSAGES}, [], CHAT_TOKENS),
        ({"messages": [{"role": who, "content": [{"text": text}]} for who, text in CHAT]}, [], CHAT_TOKENS),
        (
            {"conversations": [{"from": NAMES.get(who, who), "value": text} for who, text in CHAT]},
            [],
            CHAT_TOKENS,
        ),
        ({"prompt": MESSAGES[:-1], "completion": MESSAGES[-1:]}, [], CHAT_TOKENS),
        ({"text": "w1 w2", "source": "web"}, ["task.kind=causal"], "<s> w1* w2* </s>*"),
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
    train = model_of(*job, *own([row]), "data.max_length=12")[0].examples["train"]
    assert tokens_of(train, 0) == "<s> w0 w23 w24 w25 w26 w27 w28 w29 yes* yes* yes*"
    assert train.tokens.truncated[0]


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
        (MESSAGES, "gpt2", "the model has no chat template"),
    ],
)
def test_a_chat_that_cannot_be_learnt_is_refused(refusal, own, messages, architecture, message):
    assert message in refusal(*own([{"messages": MESSAGES}, {"messages": messages}], architecture))
