import random

import pytest

from pet import UserError
from tests.samples import dataset_of, tasks_and_dataset
from tests.tables import custom, words, write_csv


def reviews(count, name):
    """Each sentence has two aspects."""
    generator = random.Random(name)
    for number in range(count):
        middle = words(generator)
        yield f"$T$ {middle} w2", "w1", number % 3 - 1
        yield f"w1 {middle} $T$", "w2", (number + 1) % 3 - 1


def write_three_lines(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{part}\n" for row in rows for part in row))
    return path


def test_three_lines_and_columns_give_the_same_rows_and_a_sentence_stays_in_one_split(tmp_path):
    rows = list(reviews(40, "train"))
    table = [{"Sentence": text, "Aspect": aspect, "Polarity": label} for text, aspect, label in rows]
    paths = write_three_lines(tmp_path / "mine.txt", rows), write_csv(tmp_path / "mine.csv", table)
    (tasks, lines), (_, columns) = (tasks_and_dataset(*custom(path)) for path in paths)
    assert lines.splits == columns.splits
    assert (tasks.config.kind, tasks.config.labels, tasks[0].metrics) == (
        "aspect",
        ["-1", "0", "1"],
        ["macro_f1", "accuracy"],
    )
    in_fold = dataset_of(*custom(paths[0]), "data.folds=4", "data.fold=1")
    for split in [*lines.splits.values(), *in_fold.splits.values()]:
        first, second = (
            [row.text for row in split.rows if row.text_pair == aspect] for aspect in ("w1", "w2")
        )
        assert first == second != []


def test_semeval_names_its_polarities_and_a_missing_line_is_found(run, tmp_path):
    write_three_lines(tmp_path / "semeval14" / "Restaurants_Train.xml.seg", reviews(20, "train"))
    test = write_three_lines(tmp_path / "semeval14" / "Restaurants_Test_Gold.xml.seg", reviews(2, "test"))
    result = run("task=semeval14", f"data.dir={tmp_path}").result
    assert result["classes"]["test"] == {"negative": 1, "neutral": 2, "positive": 1}
    assert [*result["metrics"]["test"]] == ["accuracy", "macro_f1", "loss"]
    lines = test.read_text().splitlines()
    test.write_text("\n".join(lines[:4] + lines[5:]))
    with pytest.raises(UserError, match="line 4: expected three lines"):
        dataset_of("task=semeval14", f"data.dir={tmp_path}")
