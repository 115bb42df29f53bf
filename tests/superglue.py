"""Made-up rows of the SuperGLUE tasks, laid out as each source has them."""

import random

from tests.samples import write_jsonl
from tests.tables import words

FOLDERS = {"cb": "CB", "copa": "COPA", "wsc": "WSC", "wic": "WiC", "boolq": "BoolQ"}
HUB_LABELS = {"cb": ["entailment", "contradiction", "neutral"], "copa": ["choice1", "choice2"]}
COUNTS = {"train": 30, "val": 6, "test": 4}


def rows_of(task, split):
    """As the original download has them."""
    generator, rows = random.Random(split), []
    for number in range(COUNTS[split]):
        first, second, third = (words(generator) for _ in range(3))
        target = {"span1_index": 1, "span1_text": " ".join(first.split()[1:3]).upper()}
        target |= {"span2_index": len(first.split()), "span2_text": "no"}
        row = {
            "cb": {"premise": first, "hypothesis": second},
            "copa": {
                "premise": first,
                "choice1": second,
                "choice2": third,
                "question": ["cause", "effect"][number // 2 % 2],
            },
            "wsc": {"text": f"{first} no {second}", "target": target},
            "wic": {"word": "yes", "sentence1": f"yes {first}", "sentence2": f"w1 yes {second}"}
            | {"start1": 0, "end1": 3, "start2": 3, "end2": 6},
            "boolq": {"question": first, "passage": second},
        }[task]
        label = {"cb": HUB_LABELS["cb"][number % 3], "copa": number % 2}.get(task, bool(number % 2))
        rows.append(row | {"idx": number + 100} | ({} if split == "test" else {"label": label}))
    return rows


def write_download(root, task):
    for split in COUNTS:
        write_jsonl(root / FOLDERS[task] / f"{split}.jsonl", rows_of(task, split))
    return root


def _hub_rows(task, split):
    for row in rows_of(task, split):
        label, target = row.pop("label", -1), row.pop("target", {})
        yield (
            row | target | {"label": HUB_LABELS[task].index(label) if isinstance(label, str) else int(label)}
        )


def write_export(root, task):
    for split in COUNTS:
        write_jsonl(root / "exported" / task / f"{split}.jsonl", _hub_rows(task, split))
    return root / "exported"


def write_hub(root, task):
    import datasets

    card = f"---\nconfigs:\n- config_name: {task}\n  data_files:\n"
    for split, name in zip(COUNTS, ("train", "validation", "test"), strict=True):
        table = datasets.Dataset.from_list([*_hub_rows(task, split)])
        label = datasets.ClassLabel(names=HUB_LABELS.get(task, ["False", "True"]))
        table = datasets.Dataset.from_list(
            table.to_list(), datasets.Features(table.features | {"label": label})
        )
        table.to_parquet(root / task / f"{name}-00000-of-00001.parquet")
        card += f"  - split: {name}\n    path: {task}/{name}-*\n"
    (root / "README.md").write_text(card + "---\n")
    return root
