"""`report.md`: the report's verdicts and tables as Markdown."""

from itertools import chain

from pet.formatting.markdown import code, table, text
from pet.study.comparison import Comparison
from pet.study.renderers import tables
from pet.study.renderers.diagnosis import diagnoses
from pet.study.renderers.tables import ReportTable


def render(comparison: Comparison, texts: bool = True) -> str:
    parts = [f"# Study {text(comparison.name)}", tables.overview(comparison), "## Verdict"]
    for verdict in [*comparison.overall, *comparison.verdicts]:
        parts += [f"**{text(verdict.title)}: {text(verdict.headline)}**", _list(verdict.reasons)]
        parts += [code(verdict.command)] if verdict.command else []
    if warnings := tables.warnings(comparison, texts):
        parts += ["## Warnings", _list(warnings)]
    for results in comparison.contests:
        parts += [*_section(tables.scores(results)), *_section(tables.other_tests(results), "###")]
        parts += _section(tables.pairs(results), "###")
        parts += ["To repeat each row:", code("\n".join(map(tables.command, results.entries)))]
        parts += [part for each in chain(*diagnoses(results, texts)) for part in _section(each, "###")]
    for each in tables.further(comparison):
        parts += _section(each)
    parts += _section(tables.failures(comparison))
    parts += ["## How differences are judged", text(tables.method_of_judging(comparison))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _list(items: list[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def _section(each: ReportTable | None, level: str = "##") -> list[str]:
    if each is None:
        return []
    rows = [[*map(text, row)] for row in each.rows]
    if each.marked is not None:
        rows[each.marked][0] = f"**{rows[each.marked][0]}**"
    return [
        f"{level} {text(each.title)}",
        text(each.note),
        table([*map(text, each.header)], each.align, rows),
    ]
