"""Made-up rows in which words are tagged, or an answer is marked or chosen."""

import random

from tests.samples import WORDS, write_jsonl

_TAGS = {"yes": "B-good", "w0": "I-good", "no": "B-bad"}


def sentences(split, count):
    """The entities are `yes w0` and `no`."""
    generator, rows = random.Random(split), []
    for number in range(count):
        words = generator.choices(WORDS[3:], k=generator.randint(2, 9))
        place = generator.randint(0, len(words))
        words[place:place] = [["yes", "w0"], ["no"], []][number % 3]
        rows.append({"tokens": words, "tags": [_TAGS.get(word, "O") for word in words]})
    return rows


def as_conll(rows, separator="\t", gap="\n"):
    pairs = (zip(row["tokens"], row["tags"], strict=True) for row in rows)
    return "".join("".join(f"{word}{separator}{tag}\n" for word, tag in own) + gap for own in pairs)


def questions(split, count):
    """The answer is `yes w0`, which a third of the contexts lack."""
    rows = []
    for number, row in enumerate(sentences(split, count)):
        context = " ".join(row["tokens"])
        starts = [context.index("yes w0")] if "yes" in row["tokens"] else []
        answers = {"text": ["yes w0"] * len(starts), "answer_start": starts}
        rows.append({"question": f"w{1 + number % 5}", "context": context, "answers": answers})
    return rows


def choices(split, count):
    """The right choice is the one that says yes."""
    generator, rows = random.Random(split), []
    for number in range(count):
        options = [*generator.sample(WORDS[2:], 2)]
        options.insert(number % 3, "yes w0")
        rows.append(
            {
                "question": " ".join(generator.choices(WORDS[2:], k=4)),
                "choices": options,
                "answer": "ABC"[number % 3],
            }
        )
    return rows


def job_of(make, folder):
    """Write the three splits, and return the keys that name them."""
    for split, count in {"train": 48, "validation": 12, "test": 12}.items():
        write_jsonl(folder / f"{split}.jsonl", make(split, count))
    return ["task=custom", f"task.train={folder}"]
