from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pet.data.batches import shuffled_batches
from pet.data.rows import Row
from pet.data.shelf import Rows
from pet.data.splits import cap, hold_out, split
from tests import glue
from tests.samples import dataset_of


@given(st.lists(st.integers(20, 200), min_size=1, max_size=5))
def test_each_class_gives_its_share(sizes):
    strata = [label for label, size in enumerate(sizes) for _ in range(size)]
    held = Counter(strata[position] for position in hold_out(strata, range(len(strata)), 0.1))
    assert held.total() == round(0.1 * len(strata))
    assert all(abs(held[label] - size / 10) <= 1 for label, size in enumerate(sizes))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=200))
def test_no_text_lands_on_both_sides_and_no_row_is_lost(pairs):
    rows = Rows.of(Row(index, f"text {text}", None, label) for index, (text, label) in enumerate(pairs))
    kept, held = split(rows, [row.label for row in rows], 0.1)
    assert not {row.text for row in kept} & {row.text for row in held}
    assert sorted(row[1:] for row in [*kept, *held]) == sorted(row[1:] for row in rows)
    assert [row.index for row in held] == list(range(len(held)))


def test_a_class_of_one_stays_in_train():
    assert 0 not in hold_out(["rare", *["common"] * 9], range(10), 0.9)


def test_splits_and_caps_are_blind_to_the_seed(tmp_path):
    job = ["task=stsb", f"data.dir={glue.write_download(tmp_path, 'stsb')}", "data.max_train_rows=20"]
    assert dataset_of(*job, "seed=1") == dataset_of(*job, "seed=2")


def test_a_cap_is_a_random_sample_that_keeps_indexes_and_order():
    sorted_by_label = Rows.of(Row(index, f"text {index}", None, index // 500) for index in range(1000))
    sample = cap(sorted_by_label, 100)
    assert sample == sorted(set(sample))
    assert set(cap(sorted_by_label, 10)) < set(sample) < set(sorted_by_label)
    assert 35 < sum(row.label for row in sample) < 65


def test_each_epoch_takes_every_row_once_in_a_new_order():
    batches = shuffled_batches(rows=10, batch_size=4, seed=0)
    first, second = ([next(batches) for _ in range(3)] for _ in range(2))
    assert [len(batch) for batch in first] == [4, 4, 2]
    assert first != second
    assert all(
        sorted(row for batch in epoch for row in batch) == list(range(10)) for epoch in (first, second)
    )
    assert next(shuffled_batches(10, 4, seed=1)) != first[0]
