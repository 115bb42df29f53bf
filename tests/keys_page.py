"""`make docs`: write docs/keys.md from the files in conf/."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path

from pet.config.command import CONF
from pet.config.schema import Config
from pet.formatting.markdown import table, text
from pet.tasks.kinds import idle_settings

OPENING = """\
# Keys

Every key with its default, written by `make docs` from [`conf/`](../conf). A choice of task, model, hardware
or experiment changes some defaults, and `pet --help` prints the values that a command would use.
[Configuration](configuration.md) has the command line."""


def schema_keys(cls=Config, prefix=""):
    for field in fields(cls):
        if is_dataclass(field.type):
            yield from schema_keys(field.type, f"{prefix}{field.name}.")
        elif field.name == "settings":
            yield from (prefix + key for key in idle_settings())
        else:
            yield prefix + field.name.replace("target", "_target_")


def entries(path):
    """Each key that has a value, with its comment and any that stands on the lines above it."""
    sections, above = [], []
    for line in path.read_text().splitlines():
        if comment := re.fullmatch(r" +# (.*)", line):
            above.append(comment[1])
        elif key := re.fullmatch(r"( *)(\w+):( .*?)??(?:  # (.*))?", line):
            sections[len(key[1]) // 2 :] = [key[2]]
            if key[3] and key[4]:
                meaning = " ".join([key[4].removesuffix(".") + ".", *above]) if above else key[4]
                yield ".".join(sections), key[3].strip(), meaning
            above = []


def rows(found):
    return [
        [f"`{key}`", "" if value == "???" else f"`{value}`", text(meaning)] for key, value, meaning in found
    ]


def render():
    shared = [*entries(CONF / "config.yaml")]
    for name in ("adam", "sgd"):
        whose = "adam, adamw, radam" if name == "adam" else name
        own = entries(CONF / "optimizer" / f"{name}.yaml")
        shared += [
            (f"optimizer.{key}", value, f"{whose}: {about}") for key, value, about in own if key != "name"
        ]
    by_section = {}
    for entry in shared:
        by_section.setdefault(entry[0].rpartition(".")[0].partition(".")[0], []).append(entry)
    parts = [OPENING]
    for section, found in by_section.items():
        parts += [f"## {f'`{section}`' if section else 'The job'}"]
        parts += [table(["key", "default", "meaning"], "lll", rows(found))]

    methods = {}
    for path in sorted(CONF.glob("peft_method/*.yaml")):
        for key, value, meaning in entries(path):
            if key != "default_lr":
                methods.setdefault((f"peft.{key}", value, meaning), []).append(path.stem)
    by_key = sorted(methods.items())
    cells = [
        [key, ", ".join(names), *rest]
        for (key, *rest), (_, names) in zip(rows(dict(by_key)), by_key, strict=True)
    ]
    parts += ["## Methods", "Each also has `peft.default_lr`, which [Methods](methods.md) lists."]
    parts += [table(["key", "of", "default", "meaning"], "llll", cells)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "keys.md").write_text(render())
