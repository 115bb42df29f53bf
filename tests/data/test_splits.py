from collections import Counter
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet import UserError
from pet.data.row_store import Rows
from pet.data.rows import Row
from pet.data.splits import cap, folds_of, groups_of, hold_out
from tests import glue
from tests.samples import dataset_of
from tests.tables import custom, texts_of, tickets, write_csv

sizes = st.lists(st.integers(20, 200), min_size=1, max_size=5)
# Each is a text, a group or none, and a label.
grouped = st.lists(
    st.tuples(st.integers(0, 60), st.none() | st.sampled_from("abcdefghij"), st.integers(0, 2)),
    min_size=1,
    max_size=200,
)


def strata_of(sizes):
    return [label for label, size in enumerate(sizes) for _ in range(size)]


@given(sizes)
def test_each_class_gives_its_share_to_each_part(sizes):
    strata = strata_of(sizes)
    places = hold_out(strata, range(len(strata)), parts=2)
    for part in (1, 2):
        held = Counter(label for label, place in zip(strata, places, strict=True) if place == part)
        assert held.total() == round(0.1 * len(strata))
        assert all(abs(held[label] - size / 10) <= 1 for label, size in enumerate(sizes))


@given(sizes, st.integers(2, 10))
def test_folds_differ_by_a_row_at_most_in_size_and_in_each_class(sizes, folds):
    strata = strata_of(sizes)
    counts = Counter(zip(strata, folds_of(strata, range(len(strata)), folds).tolist(), strict=True))
    for labels in [range(len(sizes)), *([label] for label in range(len(sizes)))]:
        per_fold = [sum(counts[label, fold] for label in labels) for fold in range(folds)]
        assert max(per_fold) - min(per_fold) <= 1


@given(grouped)
def test_no_text_and_no_group_lands_on_two_sides(triples):
    rows = [Row({"text": f"Text {text}"}, label, group) for text, group, label in triples]
    rows += [Row({"text": f" {row.text.upper()}"}, row.label) for row in rows[:5]]
    strata, groups = [row.label for row in rows], groups_of(rows)
    for places in (hold_out(strata, groups, parts=2), folds_of(strata, groups, 3)):
        sides = {(key, place) for row, place in zip(rows, places, strict=True) for key in keys_of(row)}
        assert len(sides) == len({key for row in rows for key in keys_of(row)})


def keys_of(row):
    return filter(None, [row.text.strip().lower(), row.group])


def test_one_file_is_cut_80_10_10_and_rare_classes_stay_in_train_and_are_listed(tmp_path):
    rows = tickets(100) + [{"text": f"rare w{n}", "label": "legal"} for n in range(4)]
    rows += [{"text": "the same w1", "label": "press"}] * 6
    dataset = dataset_of(*custom(write_csv(tmp_path / "t.csv", rows)), "task.split_by=position")
    counts = {name: Counter(split.rows.labels) for name, split in dataset.splits.items()}
    assert counts == {"train": {0: 40, 3: 40, 1: 4, 2: 6}, "validation": {0: 5, 3: 5}, "test": {0: 5, 3: 5}}
    assert sorted(chain(*texts_of(dataset).values())) == sorted(row["text"] for row in rows)
    assert dataset.warnings == ["These classes are too rare to split, and stay in train: 'legal', 'press'."]


@given(st.lists(st.integers(0, 2), min_size=60, max_size=60))
def test_three_groups_that_each_have_every_class_are_three_splits(labels):
    strata = [
        label for group in range(3) for label in [0, 1, 2, 2, 1, 0, *labels[20 * group : 20 * group + 20]]
    ]
    assert Counter(hold_out(strata, [n // 26 for n in range(78)], parts=2).tolist()) == {0: 26, 1: 26, 2: 26}


def test_a_few_large_groups_still_give_three_splits_and_two_do_not(tmp_path):
    def job(groups):
        rows = [row | {"Customer": f"c{n // 2 % groups}"} for n, row in enumerate(tickets(60))]
        return [*custom(write_csv(tmp_path / "t.csv", rows)), "task.group=customer"]

    splits = dataset_of(*job(3)).splits.values()
    assert sorted({row.group for row in split.rows}.pop() for split in splits) == ["c0", "c1", "c2"]
    assert [len(split.rows) for split in splits] == [20, 20, 20]
    with pytest.raises(UserError, match=r"60, with 2 different texts or groups.*task\.validation"):
        dataset_of(*job(2))


@pytest.mark.parametrize("given", ["validation", "test"])
def test_only_the_missing_split_is_cut_and_rows_that_train_has_too_are_counted(tmp_path, given):
    rows = tickets(50)
    other = write_csv(tmp_path / "other.csv", [*rows[:3], *tickets(7, "other")])
    dataset = dataset_of(
        *custom(write_csv(tmp_path / "t.csv", rows)), f"task.{given}={other}", "task.split_by=position"
    )
    sizes = {name: len(split.rows) for name, split in dataset.splits.items()}
    assert sizes == {"train": 45, "validation": 5, "test": 5} | {given: 10}
    assert [warning.partition(" by")[0] for warning in dataset.warnings] == [
        f"3 of 10 {given} rows also occur in train"
    ]


def test_each_row_is_tested_in_one_fold_and_a_given_test_set_is_in_none(tmp_path):
    files = {name: tickets(count, name) for name, count in {"train": 50, "validation": 10, "test": 8}.items()}
    job = ["task=custom", "data.folds=3"]
    job += [f"task.{name}={write_csv(tmp_path / f'{name}.csv', rows)}" for name, rows in files.items()]
    pool = sorted(row["text"] for row in files["train"] + files["validation"])
    folds = [texts_of(dataset_of(*job, f"data.fold={fold}", f"seed={fold}")) for fold in range(3)]
    assert sorted(text for fold in folds for text in fold["test"]) == pool
    for fold in folds:
        assert len(fold["test"]) == 20
        assert sorted(fold["train"] + fold["validation"] + fold["test"]) == pool
        assert fold["test_given"] == [row["text"] for row in files["test"]]


def test_splits_and_caps_are_blind_to_the_seed(tmp_path):
    job = ["task=stsb", f"data.dir={glue.write_download(tmp_path, 'stsb')}", "data.max_train_rows=20"]
    assert dataset_of(*job, "seed=1") == dataset_of(*job, "seed=2")


def test_a_cap_is_a_random_sample_that_keeps_indexes_and_order():
    sorted_by_label = Rows.of(Row({"text": f"text {n}"}, n // 500, index=n) for n in range(1000))
    sample = cap(sorted_by_label, 100)
    indexes = [row.index for row in sample]
    assert indexes == sorted(set(indexes))
    assert list(sample) == [sorted_by_label[index] for index in indexes]
    assert {row.index for row in cap(sorted_by_label, 10)} < set(indexes) < set(range(1000))
    assert 35 < sum(row.label for row in sample) < 65
