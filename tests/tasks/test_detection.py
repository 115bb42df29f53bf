"""What is inferred of a user's table, and what is left to the user to say."""

import random

import pytest

from pet import UserError
from tests.samples import config_of, tasks_and_dataset, write_jsonl
from tests.tables import custom, words, write_csv


def cycle(*values):
    return lambda number: values[number % len(values)]


def prose(number):
    return words(random.Random(number), 5, 9)


def other_prose(number):
    return prose(number + 1000)


TEAM, FLAG, NUMBER = cycle("red", "blue"), cycle(0, 1, 1), int


@pytest.fixture
def inferred(tmp_path):
    def task(columns, *settings, rows=60):
        table = [{name: value(number) for name, value in columns.items()} for number in range(rows)]
        write_jsonl(tmp_path / "t.jsonl", table)
        tasks, dataset = tasks_and_dataset(*custom(tmp_path / "t.jsonl"), *settings)
        return tasks.config, [row for split in dataset.splits.values() for row in split.rows]

    return task


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        (
            {"Ticket ID": NUMBER, "opened": cycle("1 May 2024", "2 May 2024"), "body": prose, "team": TEAM},
            [],
            {"kind": "classification", "text": "body", "label": "team", "metric": "macro_f1"},
        ),
        (
            {"Text": prose, "note": other_prose, "Label": TEAM, "size": FLAG},
            [],
            {"text": "Text", "label": "Label"},
        ),
        ({"premise": prose, "hypothesis": other_prose, "gold": TEAM}, [], {"text_pair": "hypothesis"}),
        ({"sentence": prose, "aspect": cycle("w1", "w2"), "polarity": cycle(-1, 1)}, [], {"kind": "aspect"}),
        (
            {"text": prose, "stars": cycle(1, 2, 10)},
            [],
            {"kind": "classification", "labels": ["1", "2", "10"]},
        ),
        ({"text": prose, "stars": cycle(1, 2, 10)}, ["task.kind=regression"], {"metric": "pearson"}),
        ({"text": prose, "quality": lambda n: n / 4}, [], {"kind": "regression", "labels": None}),
        ({"text": prose, "price": lambda n: n * n}, [], {"kind": "regression"}),
        ({"text": prose, "price": lambda n: f"${n}.17"}, [], {"kind": "regression"}),
        ({"text": prose, "stars": cycle("1", "1,5", "5")}, [], {"kind": "regression"}),
        ({"text": prose, "labels": cycle("0", "1,0", "1", "2", "2,1")}, [], {"labels": ["0", "1", "2"]}),
        ({"text": prose, "tags": cycle("[0 1]", "[2]")}, [], {"labels": ["0", "1", "2"]}),
        ({"text": prose, "tags": cycle("{'a', 'b'}", "{'a'}")}, [], {"labels": ["a", "b"]}),
        ({"text": prose, "tags": cycle("a\nb", "a", "b")}, [], {"labels": ["a", "b"]}),
        ({"text": prose, "type": cycle("[Bug]", "Question")}, [], {"labels": ["[Bug]", "Question"]}),
        (
            {"Sentence 1": prose, "Sentence 2": other_prose, "Class Index": FLAG},
            [],
            {"text_pair": "Sentence 2"},
        ),
        (
            {"tweet": prose, "target": cycle("w1", "w2"), "stance": TEAM},
            [],
            {"kind": "aspect", "label": "stance"},
        ),
        (
            {"review": prose, "aspect": cycle("w1", "w2"), "mood": TEAM},
            ["task.text=review"],
            {"kind": "aspect"},
        ),
        ({"review": prose, "aspect": cycle("w1", "w2")}, [], {"kind": "classification", "label": "aspect"}),
        (
            {
                "question": prose,
                "choices": cycle({"text": ["x", "z"], "label": ["A", "B"]}),
                "answerKey": cycle("A", "B"),
            },
            [],
            {"choices": "choices.text", "label": "answerKey"},
        ),
        ({"text": prose, "spam": cycle(True, False)}, [], {"labels": ["False", "True"]}),
        (
            {"text": prose, "tags": cycle(["a"], [], ["b", "a"])},
            [],
            {"kind": "multilabel", "labels": ["a", "b"]},
        ),
        (
            {"text": prose, "tags": cycle("['a']", "['b' 'a']")},
            [],
            {"kind": "multilabel", "labels": ["a", "b"]},
        ),
        ({"text": prose, "tags": cycle("a", "b", "A | b")}, [], {"separator": "|", "labels": ["a", "b"]}),
        ({"text": prose, "team": cycle("Sales, EU", "Legal")}, [], {"labels": ["Legal", "Sales, EU"]}),
        ({"text": prose, "x": FLAG, "z": cycle(0, 1)}, ["task.kind=multilabel"], {"labels": ["x", "z"]}),
        ({"text": prose, "x": FLAG, "z": cycle(0, 1)}, ["task.label=[x,z]"], {"kind": "multilabel"}),
        (
            {"text": prose, "label": cycle("pos", "positive", "negative")},
            ["task.spellings={pos:positive}"],
            {"labels": ["negative", "positive"]},
        ),
        (
            {"text": prose, "label": FLAG},
            ["task.labels=[très mal,ok]"],
            {"spellings": {"0": "très mal", "1": "ok"}},
        ),
        ({"text": prose, "price": lambda n: f"-${n}.17"}, [], {"kind": "regression", "decimal": "point"}),
        ({"text": prose, "share": lambda n: f"{n},5 %"}, [], {"kind": "regression", "decimal": "comma"}),
        ({"text": prose, "price": lambda n: f"({n}.5 EUR)"}, [], {"kind": "regression"}),
        ({"text": prose, "tags": cycle("a", "{'choices': ['a', 'b']}")}, [], {"labels": ["a", "b"]}),
        ({"text": prose, "region": cycle("NA", "EU")}, [], {"labels": ["EU", "NA"]}),
        ({"text": prose, "tags": cycle("a", '{"choices": ["a", "b"]}')}, [], {"labels": ["a", "b"]}),
        (
            {"text": prose, "label": FLAG, "option1": TEAM, "option2": TEAM, "aspect": TEAM},
            ["task.text=text", "task.label=label"],
            {"kind": "classification", "choices": None, "text_pair": None},
        ),
        ({"source": prose, "target": cycle("yes", "no")}, ["task.kind=seq2seq"], {"metric": "chrf"}),
        ({"source": prose, "target": cycle("我的包裹还没有到")}, ["task.kind=seq2seq"], {"metric": "chrf"}),
        ({"text": prose, "label": TEAM}, ["task.metric=accuracy"], {"metrics": ["macro_f1", "accuracy"]}),
    ],
)
def test_what_is_clear_is_inferred(inferred, columns, settings, expected):
    config, _ = inferred(columns, *settings)
    values = vars(config) | {key: config.settings.get(key) for key in ("choices", "separator")}
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize("answer", [cycle(0, 1), cycle(1, 2), cycle("a", "B"), cycle("left", "right")])
@pytest.mark.parametrize(
    "choices",
    [{"option1": cycle("left"), "option2": cycle("right")}, {"choices": cycle(["left", "right"])}],
)
def test_an_answer_may_be_a_place_a_letter_or_a_text(inferred, choices, answer):
    config, rows = inferred({"question": prose, **choices, "answer": answer})
    assert (config.kind, config.metric) == ("multiple_choice", "accuracy")
    assert {(row.text, row.inputs["choices"][row.label]) for row in rows} == {
        (prose(n), ["left", "right"][n % 2]) for n in range(60)
    }


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        (
            {"body": prose, "team": TEAM, "size": FLAG},
            [],
            "columns are 'body', 'team', 'size'. Set task.label",
        ),
        ({"subject": prose, "body": other_prose, "team": TEAM}, [], "task.text=[subject,body]"),
        ({"text": prose, "x": FLAG, "z": cycle(0, 1)}, [], "task.label=[x,z]"),
        ({"text": prose, "id": NUMBER}, [], "is the label: none looks like it"),
        ({"text": prose, "team": TEAM}, ["task.label=tema"], "no column 'tema'. Did you mean team?"),
        ({"text": prose, "team": TEAM}, ["task.label=text", "task.text=text"], "both a text and the label"),
        ({"text": prose, "id": NUMBER}, ["task.label=id"], "looks like an ID"),
        ({"text": prose, "id": NUMBER}, ["task.label=id", "task.kind=regression"], "looks like an ID"),
        ({"text": prose, "id": NUMBER}, ["task.label=id", "task.kind=classification"], "looks like an ID"),
        ({"text": prose, "ticket": lambda n: n % 59}, ["task.label=ticket"], "looks like an ID"),
        ({"text": prose, "label": cycle("1", "2", "3", "1,2", "2,3")}, [], "a number or two classes"),
        ({"text": prose, "category": cycle("1.1", "1.10")}, [], "codes or quantities"),
        ({"text": prose, "label": cycle("2.1", "2.10", "2.2")}, [], "codes or quantities"),
        ({"text": prose, "label": cycle("NA", "red", "blue")}, [], "a class or a missing label"),
        ({"text": prose, "label": FLAG, "option1": TEAM, "option2": TEAM}, [], "may have choices in"),
        ({"text": prose, "label": FLAG, "term": TEAM}, [], "may have an aspect in 'term'"),
        ({"text": prose, "tags": cycle(["B-PER", "O", "O"], ["O", "B-LOC"])}, [], "a tag for each word"),
        ({"text": prose, "label": cycle("B-PER O O", "O B-LOC")}, [], "a tag for each word"),
        ({"text": prose, "label": lambda n: [f"answer {n}"]}, [], "60 different values in 60 rows"),
        ({"text": prose, "label": cycle([[0, "PER"]], [[2, "LOC"]])}, [], "holds nested objects"),
        ({"text": prose, "label": cycle([{"result": 1}])}, [], "holds nested objects"),
        ({"text": prose, "price": lambda n: f"9.1{n:02}" if n else "189"}, [], "Set task.decimal=comma"),
        ({"text": prose, "category_id": FLAG, "lang": TEAM}, [], "any of 'category_id', 'lang'"),
        ({"text": prose, "label": TEAM, "answer1": prose, "answer2": prose}, [], "task.kind=classification"),
        ({"q": prose, "choices": cycle(["2", "1"]), "label": cycle(1, 2)}, [], "themselves, or their places"),
        ({"text": prose, "label": lambda n: 7 * n}, [], "looks like an ID"),
        ({"text": prose, "label": lambda n: f"T-{n}"}, [], "60 different values in 60 rows"),
        (
            {"text": prose, "age": lambda n: n % 25},
            [],
            "Set task.kind=classification or task.kind=regression",
        ),
        (
            {"text": prose, "tags": cycle("a,b", "a,c")},
            [],
            "Set task.kind=classification or task.kind=multilabel",
        ),
        ({"text": prose, "label": cycle("one", "One ")}, [], "has no class but 'one'"),
        ({"text": prose, "label": cycle(1, 2, 1, 2, "n/a")}, [], "line 5: unknown label 'n/a'"),
        ({"text": prose, "label": TEAM}, ["task.labels=[red,green]"], "line 2: unknown label 'blue'"),
        ({"text": prose, "label": TEAM}, ["task.kind=clasification"], "Did you mean classification?"),
        (
            {"text": prose, "label": TEAM},
            ["task.kind=regression"],
            "line 1: 'red' in 'label' is not a finite",
        ),
        ({"text": prose, "label": TEAM}, ["task.kind=classification", "task.separator=;"], "means nothing"),
        ({"q": prose, "choices": cycle(["a", "b", "c"]), "label": cycle(1, 2)}, [], "from 0 or from 1"),
    ],
)
def test_what_is_not_clear_or_not_right_is_asked(inferred, columns, settings, expected):
    with pytest.raises(UserError) as error:
        inferred(columns, *settings)
    assert expected in str(error.value)


@pytest.mark.parametrize(("usual", "slip"), [(FLAG, 0.5), (TEAM, "red, blue")])
def test_one_odd_cell_does_not_change_the_kind(inferred, usual, slip):
    with pytest.raises(UserError, match=f"such as '{slip}' in only 1 of 200 rows"):
        inferred({"text": prose, "label": lambda n: usual(n) if n else slip}, rows=200)


def test_a_list_of_flags_has_a_place_for_each_class(inferred):
    _, rows = inferred({"text": prose, "labels": cycle([1, 0, 1], [0, 0, 0])}, "task.labels=[bug,login,pay]")
    assert {(row.text, row.label) for row in rows} == {(prose(n), [(0, 2), ()][n % 2]) for n in range(60)}


def test_too_many_classes_are_refused(inferred):
    with pytest.raises(UserError, match="has 5,001 classes, and pet takes 5,000"):
        inferred({"text": cycle("w1"), "label": lambda n: f"c{n // 2}"}, rows=10_002)


def test_paths_and_columns_are_taken_as_typed_and_joined(tmp_path):
    rows = [
        {"Sujet (court)": prose(n), "[Corps, é]": other_prose(n) * (n > 0), "Équipe [2]": TEAM(n)}
        for n in range(30)
    ]
    path = write_csv(tmp_path / "mes tickets (é), [v2].csv", rows)
    job = [*custom(path), "task.text=[Sujet (court), [Corps, é]]", "task.label=Équipe [2]"]
    assert config_of("-m", *job).task == config_of(*job).task
    texts = {row.text for split in tasks_and_dataset(*job)[1].splits.values() for row in split.rows}
    assert texts == {prose(0), *(f"{prose(n)}\n{other_prose(n)}" for n in range(1, 30))}


def test_the_keys_of_own_data_need_each_other(refusal, tmp_path):
    path = write_csv(tmp_path / "t.csv", [{"text": prose(n), "label": TEAM(n)} for n in range(30)])
    unlabelled = write_csv(tmp_path / "new.csv", [{"text": "w1"}])
    assert "Set task.train to a file" in refusal("task=custom")
    assert "add task=custom" in refusal("task=demo", f"task.train={path}")
    assert "give the file to `pet predict`" in refusal(*custom(path), f"task.test={unlabelled}")
    assert "no file or folder, and the Hugging Face hub can't be reached" in refusal(*custom("org/name"))


def test_a_run_prints_what_it_inferred_and_counted_and_is_the_same_from_any_file_or_its_config(
    run, capsys, command, tmp_path
):
    rows = [{"id": n, "body": prose(n), "team": TEAM(n)} for n in range(40)]
    finished = run(*custom(write_csv(tmp_path / "t.csv", rows)))
    printed = [line.split() for line in capsys.readouterr().err.splitlines()]
    assert "columns classification; text 'body'; label 'team'; not used: 'id'".split() in printed
    assert ["blue", *(str(counts["blue"]) for counts in finished.result["classes"].values())] in printed
    write_jsonl(tmp_path / "t.jsonl", rows)
    assert run(*custom(tmp_path / "t.jsonl"), "task.label=team").path == finished.path
    assert str(finished.path) in command("--config-path", finished.path)
