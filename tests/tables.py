"""Made-up tables of a user's own, in the words that the tests' models know."""

import csv
import random

from tests.samples import WORDS


def words(generator, least=3, most=8):
    return " ".join(generator.choices(WORDS[10:], k=generator.randint(least, most)))


def tickets(count, name="train"):
    """The first word gives the label away."""
    generator = random.Random(name)
    return [
        {"text": f"{WORDS[n % 2]} {words(generator)}", "label": ["urgent", "calm"][n % 2]}
        for n in range(count)
    ]


def tagged(count):
    generator = random.Random(0)
    chosen = (generator.sample(["w0", "w1", "w2"], generator.choice([0, 1, 1, 2])) for _ in range(count))
    return [{"text": " ".join([*tags, words(generator)]), "tags": ";".join(tags)} for tags in chosen]


def priced(count):
    return [
        {"text": row["text"], "price": {"urgent": 9000.5, "calm": 5000}[row["label"]] + number}
        for number, row in enumerate(tickets(count))
    ]


def questions(count):
    """The right choice begins with `yes`. Every other row has a third."""
    generator, rows = random.Random(0), []
    for number in range(count):
        answer = generator.randrange(2 + number % 2)
        choices = [f"{WORDS[place != answer]} {words(generator, 1, 4)}" for place in range(2 + number % 2)]
        named = dict(zip("ABC", [*choices, ""], strict=False))
        rows.append({"question": words(generator), **named, "answer": "ABC"[answer]})
    return rows


def marked(count):
    """Each text has `yes` and `no` in it, and only the span tells which is meant."""
    generator, rows = random.Random(0), []
    for number in range(count):
        parts = ["yes", "no", *words(generator).split()]
        text = " ".join(generator.sample(parts, len(parts)))
        start = text.rindex(WORDS[number % 2])
        rows.append({"text": text, "from": start, "to": start + 3 - number % 2, "label": WORDS[number % 2]})
    return rows


KINDS = {
    "classification": (tickets, []),
    "multilabel": (tagged, []),
    "regression": (priced, []),
    "multiple_choice": (questions, []),
    "spans": (marked, ["task.spans=[{start:from,end:to}]"]),
}


def write_csv(path, rows, encoding="utf-8", **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]], **{"lineterminator": "\n"} | dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_xlsx(path, **sheets):
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def grid(rows):
    return [[*rows[0]], *([*row.values()] for row in rows)]


def custom(path):
    return ["task=custom", f"task.train={path}"]


def of_kind(kind, folder, count=60):
    """The overrides for a table of this kind, or with `multi` for one of each."""
    if kind == "multi":
        paths = {kind: write_csv(folder / f"{kind}.csv", make(count)) for kind, (make, _) in KINDS.items()}
        spans = f"{{name:spans,train:'{paths.pop('spans')}',spans:[{{start:from,end:to}}]}}"
        return [f"task=[{','.join(map(str, paths.values()))},{spans}]"]
    make, settings = KINDS[kind]
    return [*custom(write_csv(folder / f"{kind}.csv", make(count))), *settings]


def texts_of(dataset):
    return {name: [row.text for row in split.rows] for name, split in dataset.splits.items()}
