"""A table gives the same rows in every format, however it was saved."""

import gzip
import json
import re

import pytest

from pet import UserError
from pet.data.sources.formats import Dialect, open_table
from pet.data.sources.tables import MOST_CHARACTERS
from tests.samples import dataset_of, tasks_and_dataset, write_jsonl
from tests.tables import custom, grid, priced, tickets, write_csv, write_xlsx

TEXTS = [
    "NA",
    "007",
    "null",
    '"Hi," she said; then | left',
    "two\nlines",
    "Déçu à Zürich, 5 € après l\u2019été",
    "=1+1",
]
ROWS = [{"text": text, "label": "calm"} for text in TEXTS] + tickets(23)
EXPECTED = sorted((row["text"], row["label"]) for row in ROWS)


def read(path, *settings):
    tasks, dataset = tasks_and_dataset(*custom(path), *settings)
    names = tasks.config.labels
    rows = [row for split in dataset.splits.values() for row in split.rows]
    return sorted((row.text, names[row.label] if names else row.label) for row in rows)


def refusal(path, *settings):
    with pytest.raises(UserError) as error:
        read(path, *settings)
    return str(error.value)


def edited(change, **dialect):
    def write(path):
        text = write_csv(path, ROWS, **dialect).read_bytes().decode()
        path.write_bytes(change(text).encode())

    return write


def as_json(document, **options):
    return lambda path: path.write_text(json.dumps(document, **options))


def as_parquet(path):
    import pyarrow as pa
    from pyarrow.parquet import write_table

    write_table(pa.Table.from_pylist(ROWS), path)


def respelled(path):
    labels = [f" {row['label'].title()}\xa0" if n % 4 == 0 else row["label"] for n, row in enumerate(ROWS)]
    write_csv(
        path, [{" TEXT": row["text"], "Label ": label} for row, label in zip(ROWS, labels, strict=True)]
    )


COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
SAVED = {
    "clean.csv": lambda path: write_csv(path, ROWS),
    **{
        f"{encoding}.csv": lambda path, encoding=encoding: write_csv(path, ROWS, encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "semicolons.csv": lambda path: write_csv(path, ROWS, delimiter=";"),
    "pipes.txt": lambda path: write_csv(path, ROWS, delimiter="|"),
    "tabs.tsv": lambda path: write_csv(path, ROWS, delimiter="\t"),
    "unicode text.txt": lambda path: write_csv(path, ROWS, "utf-16", delimiter="\t", lineterminator="\r\n"),
    "crlf.csv": edited(lambda text: text.replace("\n", "\r\n")),
    "cr.csv": edited(lambda text: text.replace("\n", "\r")),
    "sep.csv": edited(lambda text: f"sep=;\n{text}", delimiter=";"),
    "title.csv": edited(lambda text: f"Tickets, all teams\nExported:;May\n;\n{text}", delimiter=";"),
    "empty rows.csv": edited(lambda text: "\n" + text.replace("calm\n", "calm\n,\n\n")),
    "joined.csv": edited(lambda text: text.replace("urgent\n", "urgent\ntext,label\n", 1)),
    "joined in capitals.csv": edited(lambda text: text.replace("urgent\n", "urgent\nText,LABEL\n", 1)),
    "joined and swapped.csv": lambda path: path.write_text(
        write_csv(path, ROWS[:20]).read_text()
        + write_csv(path, [{"label": row["label"], "text": row["text"]} for row in ROWS[20:]]).read_text()
    ),
    "far.xlsx": lambda path: write_xlsx(
        path, Data=[*grid(ROWS)[:-1], [*grid(ROWS)[-1], *[None] * 16_000, "x"]]
    ),
    "respelled.csv": respelled,
    "index.csv": lambda path: write_csv(path, [{"": n} | row | {" ": ""} for n, row in enumerate(ROWS)]),
    "rows.jsonl": lambda path: write_jsonl(path, ROWS),
    "lines.json": lambda path: write_jsonl(path, ROWS),
    "list.json": as_json(ROWS),
    "indented.json": as_json(ROWS, indent=2),
    "wrapped.json": as_json({"version": 1, "data": ROWS}, indent=2),
    "lists.json": as_json(COLUMNS),
    "pandas.json": as_json({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "split.json": as_json({"columns": grid(ROWS)[0], "data": grid(ROWS)[1:]}),
    "rows.parquet": as_parquet,
    "rows.xlsx": lambda path: write_xlsx(path, Data=grid(ROWS)),
    "cover.xlsx": lambda path: write_xlsx(
        path, About=[["Tickets"]], Data=[["Tickets"], [], *([None, *row] for row in grid(ROWS))]
    ),
    "wide title.csv": edited(
        lambda text: "Exported by Anna,3 May 2024\n\n" + text.replace("text,label", "note,team")
    ),
    "note.xlsx": lambda path: write_xlsx(path, Data=[*grid(ROWS)[:-1], [*grid(ROWS)[-1], None, "check"]]),
    "empty twins.csv": edited(lambda text: text.replace("label", "label,Notes,Notes", 1)),
    "misnamed.csv": lambda path: write_xlsx(path, Data=grid(ROWS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows_gzipped_or_not(tmp_path, name):
    SAVED[name](path := tmp_path / name)
    assert read(path) == EXPECTED
    if name.startswith(("rows", "utf-16.")):
        (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        assert read(packed) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "The caf\u00e9 isn\u2019t open"),
        ("cp1252", "Perché il pacco non è ancora arrivato in città? Così non va"),
        ("cp1250", "Przesyłka dotarła późno"),
        ("gb18030", "快递晚了三天我要退款"),
        ("cp1251", "Доставка опоздала на три дня"),
        ("cp932", "配送が三日遅れました"),
        ("cp949", "배송이 사흘 늦었습니다"),
    ],
)
def test_a_guessed_encoding_is_named(tmp_path, encoding, text):
    path = write_csv(
        tmp_path / "t.csv", [row | {"text": f"{text} {row['text']}"} for row in tickets(20)], encoding
    )
    assert all(found.startswith(text) for found, _ in read(path))
    assert re.search(f"read as {encoding}, as in .* set task.encoding", dataset_of(*custom(path)).warnings[0])


def test_a_folder_that_datasets_saved_and_one_laid_out_as_the_hub_keep_their_splits_and_classes(tmp_path):
    import datasets

    features = datasets.Features(review=datasets.Value("string"), mood=datasets.ClassLabel(names=["b", "a"]))
    parts = {
        name: datasets.Dataset.from_list(
            [{"review": row["text"], "mood": n % 2} for n, row in enumerate(tickets(count, name))], features
        )
        for name, count in {"train": 30, "test": 4}.items()
    }
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved")
    for name, part in parts.items():
        part.to_parquet(tmp_path / "hub" / "data" / f"{name}-00000-of-00001.parquet")
        part.to_parquet(tmp_path / "files" / f"{name}.parquet")
    for folder in ("saved", "hub", "files"):
        tasks, dataset = tasks_and_dataset(*custom(tmp_path / folder))
        assert tasks.config.labels == ["b", "a"]
        assert [(row.text, row.label) for row in dataset.splits["test"].rows] == [
            *zip(*parts["test"][:].values(), strict=True)
        ]


def test_a_tsv_file_from_a_script_keeps_its_quotes(tmp_path):
    rows = [{"text": '"it opens', "label": "calm"}, {"text": 'and closes"', "label": "calm"}, *tickets(20)]
    (path := tmp_path / "t.tsv").write_text("".join("\t".join(row) + "\n" for row in grid(rows)))
    assert read(path) == sorted((row["text"], row["label"]) for row in rows)


def test_whole_numbers_are_one_label_however_they_are_written(tmp_path):
    spellings = [1, 10, "1.0", 2, "1,0", "10.00", " +1", "2.000000e+00"]
    rows = [row | {"label": spellings[n % 8]} for n, row in enumerate(tickets(40))]
    tasks, _ = tasks_and_dataset(*custom(write_csv(tmp_path / "t.csv", rows)))
    assert (tasks.config.kind, tasks.config.labels) == ("classification", ["1", "2", "10"])


@pytest.mark.parametrize(
    ("written", "settings", "expected"),
    [
        (["3,5", "1,250", "1.250", "1.250,5"], [], [3.5, 1.25, 1250, 1250.5]),
        (["3.5", "1,250", "1.250", "1,250.5"], [], [3.5, 1250, 1.25, 1250.5]),
        (["1.250", "-2", "1e2", "\u22124"], [], [1.25, -2, 100, -4]),
        (["1,250", "2", "3", "4"], ["task.decimal=comma"], [1.25, 2, 3, 4]),
        (["1,250", "2", "3", "4"], ["task.decimal=point"], [1250, 2, 3, 4]),
        (["1,250", "2", "3", "4"], [], "line 2: '1,250' may be 1.25 or 1250. Set task.decimal=comma"),
    ],
)
def test_the_column_decides_what_a_comma_in_a_number_means(tmp_path, written, settings, expected):
    rows = [{"text": row["text"], "score": written[n % 4]} for n, row in enumerate(tickets(20))]
    path = write_csv(tmp_path / "t.csv", rows, delimiter=";")
    if isinstance(expected, str):
        assert expected in refusal(path)
    else:
        assert read(path, *settings) == sorted((row["text"], expected[n % 4]) for n, row in enumerate(rows))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" ,calm", "there is no text in 'text'"),
        ("some words,", "the label is empty"),
        ("some words", "the label is empty"),
        ("some words,#N/A", "the label is empty"),
        ("some, words,calm", "expected 2 fields (text, label), found 3. Put quotes"),
    ],
)
def test_a_bad_row_is_named_by_its_line_or_else_skipped_and_counted(tmp_path, line, expected):
    edited(lambda text: f"{text}{line}\n{line}\n")(path := tmp_path / "t.csv")
    message = refusal(path)
    assert message.startswith(f"{path}, line 33: {expected}"), "one row has two lines"
    assert message.count("data.skip_invalid=true") == 1
    assert read(path, "data.skip_invalid=true") == EXPECTED
    dataset = dataset_of(*custom(path), "data.skip_invalid=true")
    assert dataset.skipped == 2
    assert dataset.warnings[0].startswith(f"Skipped 2 rows, first at {path}, line 33")


GAP = [*ROWS[:2], {"text": None, "label": "calm"}, *ROWS[2:]]
UNREADABLE = {
    "gap.xlsx": (lambda path: write_xlsx(path, Data=[[], *grid(GAP)]), "gap.xlsx, row 5: there is no text"),
    "gap.json": (as_json(GAP, indent=1), "gap.json, line 10: there is no text"),
    "quote.csv": (
        edited(lambda text: f'{text}"never closed,calm\nw1,calm\n'),
        "line 33: a quote is not closed",
    ),
    "twice.csv": (edited(lambda text: text.replace("label", "text", 1)), "two columns named 'text'"),
    "headless.csv": (lambda path: path.write_text("w1 w2 w3,calm\nw2 w3 w4,calm\nw4 w5 w6,x\n"), "no header"),
    "either.csv": (lambda path: path.write_text("a,b;c\n" + "1,2;3\n" * 9), "with ',' or with ';'"),
    "mixed.csv": (
        lambda path: path.write_bytes(("text,label\n" + "é,a\n" * 90_000).encode() + b"\xe9,b\n"),
        "line 90002: not UTF-8",
    ),
    "total.csv": (edited(lambda text: f"{text}Total,30\n"), "line 33: this row looks like the total"),
    "sum.csv": (
        lambda path: write_csv(
            path, [*(rows := priced(9)), {"text": "Yhteensä", "price": sum(r["price"] for r in rows)}]
        ),
        "line 11: this row looks like the total",
    ),
    "subtotal.csv": (
        lambda path: write_csv(path, [*priced(4), {"text": "Subtotal", "price": 9.5}, *priced(9)]),
        "line 6: this row looks like the total",
    ),
    "average.csv": (
        lambda path: write_csv(path, [*priced(9), {"text": "Average price", "price": 9.5}]),
        "line 11: this row looks like the total",
    ),
    "other header.csv": (
        edited(lambda text: f"{text}Message,Category\n"),
        "line 33: this row looks like another",
    ),
    "two headers.csv": (
        edited(lambda text: text.replace("label\n", "label\nThe message,Its tone\n", 1)),
        "line 2 has the only 'Its tone' in 'label'",
    ),
    "late header.csv": (edited(lambda text: f"w1 w2,calm\n{text}"), "line 1 looks like a row"),
    "numbered.csv": (
        lambda path: path.write_text("".join(f"{n},w1 w{n},w2 w3 w{n}\n" for n in range(20))),
        "task.source.header",
    ),
    "stray.csv": (
        edited(lambda text: f'{text}"w1,calm\nw2,urgent\nw3",calm\n'),
        "line 33: a quote opens here",
    ),
    "error.csv": (edited(lambda text: f"{text}#REF!,calm\n"), "line 33: there is no text"),
    "fasttext.txt": (lambda path: path.write_text("__label__a w1\n" * 9), "fastText's format"),
    "formula.xlsx": (
        lambda path: write_xlsx(path, Data=[["text", "label"], ["w1", "=UPPER(A2)"]]),
        "row 2: 'label' has a formula that was saved without its result",
    ),
    "bomb.json.gz": (
        lambda path: path.write_bytes(gzip.compress(b" " * 2**20) * 4096),
        "unpacks to over 100 times",
    ),
    "cut.json": (lambda path: path.write_text(json.dumps(ROWS)[:-9]), "may have been cut short"),
    "cut.csv.gz": (lambda path: path.write_bytes(gzip.compress(b"text,label\n" * 9)[:-9]), "is damaged"),
    "cut.parquet": (lambda path: path.write_bytes(b"PAR1 and no more"), "no whole Parquet file"),
    "cut.xlsx": (lambda path: path.write_bytes(b"PK\x03\x04 and no more"), "no whole xlsx workbook"),
    "old.xls": (lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0"), "Save it as CSV"),
    "two.xlsx": (
        lambda path: write_xlsx(path, A=grid(ROWS), B=grid(ROWS)),
        "'A', 'B'. Choose one with task.sheet",
    ),
    "empty.csv": (lambda path: path.touch(), "has no rows"),
    "long.csv": (
        edited(lambda text: f"{text}{'w' * (MOST_CHARACTERS + 1)},calm"),
        "line 33: the row has more than",
    ),
    "long.jsonl": (
        lambda path: write_jsonl(path, [*ROWS, {"text": "w" * (MOST_CHARACTERS + 1), "label": "calm"}]),
        "line 31: the row has more than 1,000,000 characters",
    ),
    "tikets.csv": (
        lambda path: path.with_name("tickets.csv").touch(),
        "no such file. Did you mean tickets.csv?",
    ),
    "unlike.csv": (lambda path: path.with_name("a.jsonl").touch(), "no such file. Check"),
    "tickets.csv": (lambda path: path.with_name("tests").mkdir(), "no such file. Check"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_gets_the_cause(tmp_path, name):
    write, expected = UNREADABLE[name]
    write(tmp_path / name)
    assert expected in refusal(tmp_path / name)


def test_the_keys_settle_what_a_file_leaves_open(tmp_path):
    assert (
        read(write_xlsx(tmp_path / "t.xlsx", A=grid(tickets(30)), B=grid(ROWS)), "task.sheet=b") == EXPECTED
    )
    edited(lambda text: text.partition("\n")[2], delimiter="~")(path := tmp_path / "t.csv")
    assert read(path, "task.source.header=[text,label]", "task.delimiter=~") == EXPECTED
    rows = [row | {"text": f"żółć {row['text']}"} for row in tickets(20)]
    assert read(write_csv(path, rows, "cp1250"), "task.encoding=cp1250")[0][0].startswith("żółć")


def test_a_delimiter_inside_every_quoted_text_is_none(tmp_path):
    rows = [
        {"no": n, "mail": f"Hi, {row['text']}\nlate, again", "team": row["label"]}
        for n, row in enumerate(tickets(20))
    ]
    assert read(write_csv(tmp_path / "t.csv", rows, delimiter=";")) == sorted(
        (row["mail"], row["team"]) for row in rows
    )


def test_a_key_for_one_file_does_not_spoil_another(tmp_path):
    train = write_csv(
        tmp_path / "t.csv",
        [row | {"shop": f"é{n}"} for n, row in enumerate(tickets(20))],
        "mac_roman",
        delimiter=";",
    )
    settings = ["task.encoding=mac_roman", "task.delimiter=;", "task.group=shop"]
    dataset = dataset_of(*custom(train), *settings, f"task.test={write_csv(tmp_path / 'x.csv', [ROWS[5]])}")
    assert [row.text for row in dataset.splits["test"].rows] == [TEXTS[5]]


def test_sheets_and_files_named_for_splits_are_those_and_the_others_are_listed(tmp_path):
    parts = {
        "train": tickets(20),
        "eval": tickets(3, "eval"),
        "test": tickets(4, "test"),
        "train_2": tickets(5, "more"),
    }
    for name, rows in [*parts.items(), ("old", ROWS)]:
        write_csv(tmp_path / "folder" / f"{name}.csv", rows)
    book = write_xlsx(tmp_path / "t.xlsx", **{name.title(): grid(rows) for name, rows in parts.items()})
    for place in (book, tmp_path / "folder"):
        dataset = dataset_of(*custom(place))
        assert [len(split.rows) for split in dataset.splits.values()] == [20, 3, 4]
    assert re.fullmatch(r"Skipped .*train_2\.csv, .*old\.csv: a file needs labels, .*", *dataset.warnings)


def test_a_sheet_gives_what_it_shows(tmp_path):
    from openpyxl import load_workbook

    book = load_workbook(write_xlsx(path := tmp_path / "t.xlsx", Data=[["text", "label"], [7, "a_x000D_b"]]))
    book.active["A2"].number_format = "000"
    book.save(path)
    assert [record.values for record in open_table(path, Dialect()).records()] == [
        {"text": "007", "label": "a\rb"}
    ]


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    from openpyxl import load_workbook

    book = load_workbook(write_xlsx(path := tmp_path / "t.xlsx", Data=grid(ROWS)))
    book.active.merge_cells("B2:B8")
    book.save(path)
    assert read(path) == EXPECTED


def test_a_title_is_counted_and_a_key_that_does_not_fit_is_refused(tmp_path):
    edited(lambda text: f"Tickets\n{text}")(path := tmp_path / "t.csv")
    assert dataset_of(*custom(path)).warnings[0].startswith("Skipped 1 line above the header")
    assert "There is no encoding 'klingon'" in refusal(path, "task.encoding=klingon")
    assert "is UTF-8 text, and not cp1250" in refusal(path, "task.encoding=cp1250")
    assert "has no '~' in its first lines" in refusal(path, "task.delimiter=~")


def test_the_decimal_mark_of_train_holds_for_every_other_file(tmp_path):
    rows = [{"text": row["text"], "price": f"1.{n:03},5"} for n, row in enumerate(tickets(20))]
    test = write_csv(tmp_path / "test.csv", [{"text": "w1", "price": "7.861"}])
    tasks, dataset = tasks_and_dataset(*custom(write_csv(tmp_path / "t.csv", rows)), f"task.test={test}")
    assert (tasks.config.decimal, dataset.splits["test"].rows.labels) == ("comma", [7861])
