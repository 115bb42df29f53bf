"""Compare all runs under a folder, and write report.html, report.md, report.tex and results.csv there."""

import re
from collections.abc import Sequence

from pet.api import compare
from pet.cli.arguments import Parser
from pet.study.renderers import write_report
from pet.terminal.progress import working_on
from pet.terminal.report import show_report


def report(arguments: Sequence[str]) -> None:
    parser = Parser("report", __doc__)
    parser.add_argument("folder", metavar="DIR", help="a study such as multirun/default, or a folder of them")
    parser.add_argument("--baseline", metavar="METHOD", help="compare each method with this one alone")
    about_margin = "a smaller difference is a tie; 1 by default"
    parser.add_argument("--margin", metavar="POINTS", type=float, default=1.0, help=about_margin)
    parser.add_argument("--no-texts", action="store_true", help="quote none of your rows, for sharing")
    # A sweep spells these options baseline=X and margin=X, so accept that too.
    parsed = parser.parse_intermixed_args([re.sub("^(?=(baseline|margin)=)", "--", w) for w in arguments])
    with working_on("Writing the report"):
        comparison = compare(parsed.folder, baseline=parsed.baseline, margin=parsed.margin)
        page = write_report(comparison, texts=not parsed.no_texts)
    show_report(comparison, page)
