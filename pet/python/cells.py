"""The source of something that a notebook defines, with all that it uses, as a module that stands alone.

The same code gives the same text in any cell and any kernel, so a run's identity follows the code alone.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pet.errors import UserError

_DEFINITIONS = ast.FunctionDef | ast.ClassDef


def module_source(code: Any) -> str:
    statements: dict[str, str] = {}
    begun: set[str] = set()

    def add(name: str, value: Any) -> None:
        """Add what a statement needs before the statement itself."""
        begun.add(name)
        statement = _statement(name, value, code.__name__)
        variables = vars(sys.modules["__main__"])
        for used in sorted(_globals_in(symtable.symtable(statement, name, "exec")) & variables.keys()):
            if (
                used not in begun
                and not used.startswith("__")
                and variables[used] is not getattr(builtins, used, add)
            ):
                add(used, variables[used])
        statements[name] = statement

    add(code.__name__, code)
    return "\n\n\n".join(["from __future__ import annotations", *statements.values()]) + "\n"


def _statement(name: str, value: Any, user: str) -> str:
    """Return a statement that gives the name this value."""
    if inspect.ismodule(value):
        return "\n".join(sorted({f"import {value.__name__} as {name}", *_submodule_imports(name)}))
    if (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "biufU"
        and (text := _literal(value.tolist()))
    ):
        return f"{name} = __import__('numpy').array({text}, {value.dtype.str!r})[()]"
    if text := _literal(value):
        return f"{name} = {text}"
    if getattr(value, "__module__", None) == "__main__" and hasattr(value, "__qualname__"):
        if definition := _definition(inspect.unwrap(value)):
            return ast.unparse(definition) + (
                "" if definition.name == name else f"\n{name} = {definition.name}"
            )
        hint = "Define it at the top level of a cell or a file, with def or class."
        raise UserError(f"pet can't find the source of {name}, which it must save with the run. {hint}")
    for node in _top_level(_sources()):
        for alias in node.names if isinstance(node, ast.ImportFrom) else []:
            module = sys.modules.get(getattr(node, "module", ""))
            own = name if alias.name == "*" else alias.name
            if name in (own, alias.asname) and getattr(module, own, None) is value:
                return f"from {getattr(node, 'module', '')} import {own} as {name}"
    raise UserError(
        f"{user} uses the variable {name}, a {type(value).__name__}, which pet can't save with the run. "
        "Make it inside the code, or turn it into numbers, texts, lists, dicts or a NumPy array."
    )


def _literal(value: Any) -> str | None:
    """Spell plain data, with sets in order, since their own order changes with each process."""
    if type(value) in (list, tuple, set, frozenset, dict):
        items = [*map(_literal, value.items() if isinstance(value, dict) else value)]
        if None in items:
            return None
        listed = ", ".join(sorted(map(str, items)) if isinstance(value, set | frozenset) else map(str, items))
        return f"{type(value).__name__}([{listed}])"
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    return repr(value) if type(value) in (type(None), bool, int, float, str, bytes) else None


def _definition(code: Any) -> _DEFINITIONS | None:
    """Find it in the cell that made it. A class without methods is taken from the last cell that has it."""
    members = vars(code).values() if inspect.isclass(code) else [code]
    bodies = [each.__code__ for each in members if inspect.isfunction(each) and each.__module__ == "__main__"]
    for body in bodies:
        for node in _top_level(["".join(linecache.getlines(body.co_filename))]):
            if isinstance(node, _DEFINITIONS) and node.name == code.__qualname__:
                first = min(each.lineno for each in [node, *node.decorator_list])
                if first <= body.co_firstlineno <= (node.end_lineno or first):
                    return node
    classes = (node for node in _top_level(_sources()) if isinstance(node, ast.ClassDef))
    return next((node for node in classes if node.name == code.__qualname__), None)


def _submodule_imports(name: str) -> Iterator[str]:
    """Yield statements such as `import sklearn.metrics`, without which the package lacks that attribute."""
    for node in _top_level(_sources()):
        for alias in node.names if isinstance(node, ast.Import) else []:
            if alias.name.startswith(f"{name}.") and not alias.asname and alias.name in sys.modules:
                yield f"import {alias.name}"


def _sources() -> list[str]:
    """Return the cells that IPython has run, or else the main script."""
    variables = vars(sys.modules["__main__"])
    return variables.get("_ih") or ["".join(linecache.getlines(variables.get("__file__", "")))]


def _top_level(sources: list[str]) -> Iterator[ast.stmt]:
    """Yield the statements, from the last to the first."""
    for source in reversed(sources):
        with suppress(SyntaxError):
            yield from reversed(ast.parse(source).body)


def _globals_in(table: symtable.SymbolTable) -> set[str]:
    own = {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
    return own.union(*map(_globals_in, table.get_children()))
