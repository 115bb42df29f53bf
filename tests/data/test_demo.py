from collections import Counter
from itertools import combinations

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from pet.data.sources import demo
from tests.samples import dataset_of


def test_splits_share_no_wording():
    wording = {
        split: {*demo._FRAMES[split], *(problem for group in teams.values() for problem in group)}
        for split, teams in demo._PROBLEMS.items()
    }
    assert all(not first & second for first, second in combinations(wording.values(), 2))


def test_rows_are_distinct_and_balanced_and_need_no_source():
    dataset = dataset_of("task=demo")
    assert dataset == dataset_of("task=demo", "data.dir=nowhere")
    for split in dataset.splits.values():
        assert len({row.text for row in split.rows}) == len(split.rows)
        assert min(Counter(row.label for row in split.rows).values()) > 0.2 * len(split.rows)


def test_topic_words_alone_do_not_solve_it():
    splits = dataset_of("task=demo").splits
    train, test = (
        [*zip(*((row.text, row.label) for row in splits[name].rows), strict=True)]
        for name in ("train", "test")
    )
    assert make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(*train).score(*test) < 0.55
