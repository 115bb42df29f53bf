"""The user's own rows stay in their split, and no score counts a row that was trained on."""

import json
import random
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pet
from pet.data.rows import Row
from pet.data.steady_splits import by_content, units_of
from tests.samples import dataset_of
from tests.tables import custom, texts_of, tickets, write_csv


@pytest.fixture
def splits(tmp_path):
    def texts(rows, *settings):
        found = texts_of(dataset_of(*custom(write_csv(tmp_path / "t.csv", rows)), *settings))
        return {name: {*own} for name, own in found.items()}

    return texts


def test_a_row_stays_put_as_its_file_grows_or_is_sorted(splits):
    rows = tickets(300)
    before, grown = splits(rows), splits(sorted([*tickets(150, "new"), *rows], key=lambda row: row["text"]))
    assert all(before[name] < grown[name] for name in before)
    assert all(20 <= len(before[name]) <= 40 for name in ("validation", "test"))
    assert splits(rows, "data.folds=3", "data.fold=1") == splits(rows[::-1], "data.folds=3", "data.fold=1")


@given(st.lists(st.integers(5, 60), min_size=1, max_size=6), st.integers(0, 99))
def test_every_class_is_in_every_split_and_train_has_the_most(sizes, salt):
    strata = [label for label, size in enumerate(sizes) for _ in range(size)]
    rows = [Row.of(f"text {salt} of {number}") for number in range(len(strata))]
    places = by_content(strata, units_of(rows), ["validation", "test"]).tolist()
    assert len({*zip(strata, places, strict=True)}) == 3 * len(sizes)
    assert min(map(places.count, (1, 2))) >= len(rows) / 20
    assert places.count(0) >= 0.4 * len(rows)


def test_near_copies_stay_together(splits):
    forms = [
        "{}",
        "RE: {}",
        "Fwd: RE: {}!",
        "[EXTERNAL] {} 🙂",
        "@anna {} https://example.com/x",
        "“{}”",
        "<b>{}</b>",
    ]
    rows = tickets(60)
    found = splits([row | {"text": form.format(row["text"])} for row in rows for form in forms])
    for row in rows:
        assert any({form.format(row["text"]) for form in forms} <= own for own in found.values())


def test_numbers_and_symbols_that_carry_the_meaning_make_other_rows():
    texts = ["What is 12+3?", "What is 12-3?", "What is 1+23?", "What is 123?", "🙂", "😡", "1+1", "11"]
    assert len(units_of([Row.of(text) for text in texts])) == len(texts)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y 10:30", "%b %d, %Y"])
def test_the_latest_rows_are_the_test_set(splits, form):
    rows = [row | {"day": f"{date(2023, 12, 1) + timedelta(n):{form}}"} for n, row in enumerate(tickets(50))]
    found = splits(random.Random(0).sample(rows, 50), "task.time=day")
    assert [found["validation"], found["test"]] == [
        {row["text"] for row in rows[n : n + 5]} for n in (40, 45)
    ]


def test_splits_that_would_mislead_are_refused(splits, tmp_path):
    other = write_csv(tmp_path / "other.csv", tickets(9, "other"))
    with pytest.raises(pet.UserError, match="also the validation rows"):
        splits(tickets(50), f"task.validation={other}", f"task.test={other}")
    with pytest.raises(pet.UserError, match="whether the day or the month comes first"):
        splits(
            [row | {"day": f"{n % 9 + 1}/{n % 7 + 1}/2024"} for n, row in enumerate(tickets(50))],
            "task.time=day",
        )
    rare = [row | {"label": f"c{n // 3}"} for n, row in enumerate(tickets(300, "rare"))]
    with pytest.raises(pet.UserError, match="too few rows to spare"):
        splits([*tickets(12), *rare])


def test_rows_of_a_given_test_set_are_not_trained_on(splits, tmp_path):
    rows = tickets(50)
    found = splits(rows, f"task.test={write_csv(tmp_path / 'test.csv', [*rows[:3], *tickets(7, 'other')])}")
    assert (len(found["test"]), found["train"] | found["validation"]) == (
        10,
        {row["text"] for row in rows[3:]},
    )


def test_init_from_and_evaluate_keep_trained_rows_out_of_a_score(run, command, tmp_path, capsys):
    rows, new = tickets(60), tickets(8, "new")
    first = run(*custom(old := write_csv(tmp_path / "old.csv", rows)))
    trained = texts_of(dataset_of(*custom(old)))["train"]
    assert not any(trained[0].encode() in path.read_bytes() for path in first.path.glob("artifact/*"))
    copies = [row | {"text": f"RE: {row['text']}"} for row in rows if row["text"] in trained[:5]]
    mixed = write_csv(tmp_path / "mixed.csv", copies + new)
    assert json.loads(command("evaluate", first.path, mixed)) == pytest.approx(pet.load(first).evaluate(new))
    with pytest.raises(pet.UserError, match="trained on 5 of these 5 rows"):
        pet.load(first).evaluate(copies)

    later = custom(write_csv(tmp_path / "later.csv", tickets(40, "later")))
    second = run(*later, f"task.test={mixed}", f"init_from={first.path}")
    assert "init_from was trained on 5 of the 13 test rows. Those are left out." in second.result["warnings"]
    assert second.result["rows"]["test"] == 8
    assert json.loads(command("evaluate", second.path)) == pytest.approx(second.result["metrics"]["test"])
    with pytest.raises(pet.UserError, match="trained on 5 of these 5 rows"):
        pet.load(second).evaluate(copies)


def test_weights_that_were_cut_otherwise_and_do_not_record_their_rows_are_refused(run, command, tmp_path):
    own = custom(write_csv(tmp_path / "t.csv", tickets(40)))
    first = run(*own, "task.split_by=position")
    command("export", first.path, tmp_path / "adapter")
    manifest = json.loads((path := first.path / "artifact" / "artifact.json").read_text())
    del manifest["files"]["seen.safetensors"]
    path.write_text(json.dumps(manifest))
    for earlier in (first.path, tmp_path / "adapter"):
        with pytest.raises(pet.UserError, match="does not record the rows"):
            run(*own, f"init_from={earlier}")
        run(*own, f"init_from={earlier}", "task.split_by=position", "dry_run=true")
