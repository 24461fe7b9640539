"""Whether a spider's code uses a member of its responses, such as `markdown` or `calls`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType


def mentions(spider: type, name: str) -> bool:
    """It looks at the spider's methods, and at the functions and classes that they name."""
    pending: list[object] = [spider]
    seen: set[int] = set()
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, staticmethod | classmethod):
            pending.append(thing.__func__)
        elif isinstance(thing, type) and _is_users(thing.__module__, spider):
            pending += [*thing.__bases__, *vars(thing).values()]
        elif isinstance(thing, FunctionType):
            pending.append(getattr(thing, "__wrapped__", None))
            if _is_users(thing.__module__, spider):
                names = set(_names(thing.__code__))
                if name in names:
                    return True
                pending += _named(thing, names)
    return False


def _is_users(module: str | None, spider: type) -> bool:
    package = (module or "").partition(".")[0]
    if package == "crawler" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return package == spider.__module__.partition(".")[0] or "-packages" not in file


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _named(function: FunctionType, names: set[str]) -> Iterator[object]:
    for value in map(function.__globals__.get, names):
        yield from map(vars(value).get, names) if isinstance(value, ModuleType) else [value]
