"""A comparison on the terminal. The verdict comes last, where the eye is when a sweep ends."""

import textwrap
from pathlib import Path

from rich.text import Text

from pet.study.comparison import Comparison
from pet.study.renderers import tables
from pet.study.renderers.tables import ReportTable
from pet.terminal.console import columns, out

_WIDEST = 110
# With more, the pairs would push the rest off the screen. The verdict has those that matter most.
_MOST_PAIRS = 15


def show_report(comparison: Comparison, page: Path) -> None:
    out.print()
    _paragraph(f"Study {comparison.name}: {tables.overview(comparison)}")
    for table in comparison.contests:
        _table(tables.scores(table))
        if others := tables.other_tests(table):
            _table(others)
        if (pairs := tables.pairs(table)) and len(pairs.rows) <= _MOST_PAIRS:
            _table(pairs)
    for each in tables.further(comparison):
        _table(each)
    if comparison.failures:
        _heading("Failed runs")
        for run in comparison.failures:
            out.print(f"- {run.folder}: {run.result.error}")
    if comparison.warnings or comparison.skipped:
        _heading("Warnings")
        for warning in [*comparison.warnings, *tables.skipped(comparison)]:
            _paragraph(warning, "- ", "yellow")
    for verdict in [*comparison.verdicts, *comparison.overall]:
        _heading(f"Verdict on {verdict.title}")
        _paragraph(verdict.headline, style="bold")
        for reason in verdict.reasons:
            _paragraph(reason, "- ")
        if verdict.command:
            out.print(f"  {verdict.command}", style="cyan")
    out.print(Text.assemble("\nReport: ", (str(page), "bold")))


def _heading(text: str) -> None:
    out.print(f"\n{text}", style="bold underline")


def _paragraph(text: str, bullet: str = "", style: str | None = None) -> None:
    width, indent = min(out.width, _WIDEST), " " * len(bullet)
    wrapper = textwrap.TextWrapper(width, bullet, indent, break_long_words=False, break_on_hyphens=False)
    for line in wrapper.wrap(text):
        out.print(line, style=style)


def _table(each: ReportTable) -> None:
    _heading(each.title)
    _paragraph(each.note, style="dim")
    columns(out, [each.header, *each.rows], each.align, each.marked)
