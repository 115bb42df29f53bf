"""`report.tex`: booktabs tables to copy into a paper, in a document that pdflatex compiles as it is."""

import unicodedata

from pet.study.comparison import Comparison
from pet.study.renderers import tables
from pet.study.renderers.diagnosis import diagnoses
from pet.study.renderers.tables import ReportTable

_PREAMBLE = r"""\documentclass{article}
\usepackage[landscape,margin=2cm]{geometry}
\usepackage{booktabs}
\begin{document}"""
_SPECIAL = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After a row's end, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "''"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "ß": r"\ss{}", "ø": r"\o{}"},
    "±": r"$\pm$",
}
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~"},
    **{"\u0308": '"', "\u030a": "r", "\u030c": "v", "\u0327": "c"},
}
# LaTeX can hold back only so many tables, and a page only so many rows.
_TABLES_BETWEEN_BREAKS = 12
_MOST_ROWS = 30


def render(comparison: Comparison) -> str:
    chosen = [*map(tables.scores, comparison.contests), *tables.further(comparison)]
    for table in comparison.contests:
        by_class = (t for found in diagnoses(table, texts=False) for t in (found.classes, found.confusions))
        chosen += filter(None, [tables.other_tests(table), tables.pairs(table), *by_class])
    pieces = [_table(each, start) for each in chosen for start in range(0, len(each.rows), _MOST_ROWS)]
    parts = [_PREAMBLE, _text(tables.overview(comparison)), _text(tables.method_of_judging(comparison))]
    for number, piece in enumerate(pieces, start=1):
        parts += [piece] if number % _TABLES_BETWEEN_BREAKS else [piece, r"\clearpage"]
    return "\n\n".join([*parts, r"\end{document}"]) + "\n"


def render_for_a_paper(comparison: Comparison) -> str:
    """Render a bare tabular, so that the paper gives it its caption and its place."""
    each = tables.for_a_paper(comparison)
    note = "Test scores, as the mean and standard deviation over seeds or folds. It needs booktabs."
    return "\n".join([f"% {note}", *_tabular(each, slice(None)), ""])


def _table(each: ReportTable, start: int) -> str:
    caption = rf"\caption{{{_text(each.title)}. {_text(each.note)}}}"
    tabular = _tabular(each, slice(start, start + _MOST_ROWS))
    return "\n".join([r"\begin{table}[htbp]", r"\centering\small", caption, *tabular, r"\end{table}"])


def _tabular(each: ReportTable, shown: slice) -> list[str]:
    rows = [[*map(_text, row)] for row in each.rows]
    if each.marked is not None:
        rows[each.marked][0] = rf"\textbf{{{rows[each.marked][0]}}}"
    return [
        *(rf"\begin{{tabular}}{{{each.align}}}", r"\toprule"),
        " & ".join(map(_text, each.header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows[shown]),
        *(r"\bottomrule", r"\end{tabular}"),
    ]


def _text(plain: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(plain.split()))))


def _character(character: str) -> str:
    """Escape a character. One that pdflatex's own fonts lack is given by its code point."""
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
