"""The source files of the user's own classes, which may have been edited since Python imported them."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from pet.errors import UserError
from pet.system.files import file_fingerprint

# This holds each class's file's fingerprint when the class was first seen, or "" if it was already edited.
_made_from: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def current_class(module: ModuleType, name: str) -> Any:
    """Return the module's class, after running the files again if its own or a base's has been edited."""
    classes = _own_classes(getattr(module, name))
    if not all(map(_is_current, classes)):
        for each in dict.fromkeys([*(sys.modules[cls.__module__] for cls in reversed(classes)), module]):
            if each.__name__ != "__main__":
                # `importlib.reload` could take stale bytecode for the source.
                exec(_compiled(Path(inspect.getfile(each))), vars(each))
    return getattr(module, name)


def source_fingerprints(*instances: object) -> dict[str, str]:
    """Return the file fingerprints of the user's own classes among the instances' classes and bases."""
    classes = [cls for instance in instances for cls in _own_classes(type(instance))]
    for cls in classes:
        if not _is_current(cls):
            raise UserError(f"{inspect.getfile(cls)} has changed since it was run. Start Python again.")
    return {cls.__name__: _made_from[cls] for cls in classes}


def _own_classes(cls: object) -> list[type]:
    libraries = ("pet", "abc", "builtins", "typing")
    return [base for base in getattr(cls, "__mro__", ()) if base.__module__.split(".")[0] not in libraries]


def _is_current(cls: type) -> bool:
    path = Path(inspect.getfile(cls))
    found = file_fingerprint(path)
    if cls not in _made_from:
        members = (inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each))
        running = {each.__code__ for each in members if each.__code__.co_filename == str(path)}
        _made_from[cls] = found if running <= {*_code_in(_compiled(path))} else ""
    return _made_from[cls] == found


def _compiled(path: Path) -> CodeType:
    return compile(path.read_bytes(), path, "exec", dont_inherit=True)


def _code_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)
