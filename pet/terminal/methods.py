"""The list of methods."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from pet.methods import Method, Size
from pet.runs.result import BudgetRecord
from pet.terminal.console import out, table
from pet.terminal.settings import FIT_NOTES, method_options

_WIDEST = 110


@dataclass(frozen=True)
class Listing:
    method: Method
    idea: str
    size: Size | None = None
    budget: BudgetRecord | None = None
    refusal: str | None = None


def show_methods(listings: Sequence[Listing], model: str | None = None, backbone_size: int = 0) -> None:
    indent = max(len(listing.method.name) for listing in listings) + 2
    width = max(min(out.width, _WIDEST) - indent, 30)
    for listing in listings:
        method = listing.method
        options = " ".join(f"peft.{option}" for option in method_options(method))
        lines = [Text(line) for line in textwrap.wrap(listing.idea, width, break_on_hyphens=False)]
        lines += [Text(line, "cyan") for line in textwrap.wrap(options, width, break_on_hyphens=False)]
        for number, line in enumerate(lines or [Text()]):
            out.print(Text.assemble((("" if number else method.name).ljust(indent), "bold"), line))
    if model:
        _show_sizes(listings, model, backbone_size)


def _show_sizes(listings: Sequence[Listing], model: str, backbone_size: int) -> None:
    budget = next((listing.budget for listing in listings if listing.budget), None)
    out.print(f"\nSizes on {model}, with {backbone_size:,} parameters in the backbone", end="")
    out.print(f" and a budget of {budget.limit:,}:" if budget else ":")
    rows = [["peft=", "trainable", "of backbone", *(["of budget"] if budget else []), "export", "notes"]]
    for listing in listings:
        method, size = listing.method, listing.size
        exports = {"adapter": method.has_peft_adapter, "merged": method.merges}
        formats = ", ".join(name for name, offered in exports.items() if offered) or "none"
        numbers, notes = [""] * (3 if budget else 2), [listing.refusal]
        if size:
            numbers = [f"{size.trainable:,}", f"{size.trainable / backbone_size:.2%}"]
            if listing.budget:
                numbers.append(f"{listing.budget.share_used:,.0%}")
                notes.append(FIT_NOTES[listing.budget.fit])
            if len(set(size)) > 1:
                notes.append(f"trains {size.trained:,} and ships {size.shipped:,}")
        rows.append([method.name, *numbers, formats, "; ".join(filter(None, notes))])
    table(out, rows)
