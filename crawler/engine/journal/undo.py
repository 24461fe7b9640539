"""What a call has changed in a JSON value, in a form that can be undone after others' changes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

ABSENT: Any = object()


class Change(NamedTuple):
    path: tuple[Any, ...]  # of keys
    before: Any
    after: Any
    at: int | None = None  # in a list, whose elements `before` have given way to `after` here


def changes(path: tuple[Any, ...], before: Any, after: Any) -> Iterator[Change]:
    is_alike = type(before) is type(after) or isinstance(before, dict | list)  # 1 is not True
    if before is after or (is_alike and before == after):
        return
    if before is ABSENT and isinstance(after, dict | list):
        yield Change(path, ABSENT, before := type(after)())  # others may go on to fill it too
    if isinstance(before, dict) and isinstance(after, dict):
        for key, inner in dict.items(after):
            if (old := before.get(key, ABSENT)) is not inner:
                yield from changes((*path, key), old, inner)
        for key in before.keys() - after.keys():
            yield Change((*path, key), before[key], ABSENT)
    elif isinstance(before, list) and isinstance(after, list):
        first = _shared_length(before, after)
        last = _shared_length(before[first:][::-1], after[first:][::-1])
        yield Change(
            path, before[first : len(before) - last], after[first : len(after) - last], first
        )
    else:
        yield Change(path, before, after)


def undo(root: dict[Any, Any], change: Change) -> None:
    """In place. A value that another call has replaced since stays, unless it is a count."""
    holder: Any = root
    for key in change.path[:-1]:
        if not isinstance(holder := dict.get(holder, key), dict):
            return
    key, before, after = change.path[-1], change.before, change.after
    now = dict.get(holder, key, ABSENT)
    if change.at is not None:
        if isinstance(now, list):
            for element in after:
                with contextlib.suppress(ValueError):
                    del now[-1 - now[::-1].index(element)]
            now[change.at : change.at] = before
    elif now is after or now == after:
        if before is ABSENT:
            dict.pop(holder, key, None)
        else:
            dict.__setitem__(holder, key, before)
    elif type(now) is type(after) is int and (before is ABSENT or type(before) is int):
        start = 0 if before is ABSENT else before
        if start < after < now:
            dict.__setitem__(holder, key, now - (after - start))


def _shared_length(one: list[Any], other: list[Any]) -> int:
    shortest = min(len(one), len(other))
    if one[:shortest] == other[:shortest]:
        return shortest
    return next(place for place in range(shortest) if one[place] != other[place])
