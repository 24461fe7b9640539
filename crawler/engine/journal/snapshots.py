"""The values of `Spider.state` as a call found them, each copied just before the call gets it.

To copy all of a large value for each call would take too long. So a large dict or list is exchanged
for one that says which of its members are used, and only those are copied in depth.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

from crawler.engine.journal.undo import ABSENT, Change, changes
from crawler.model.values import StoredPlain

_LARGE_BYTES, _LARGE_LENGTH = 2**16, 1000
_SCALARS = {str, int, float, bool, type(None)}


class _Watched(StoredPlain):
    """Says which keys are about to be used, or None for all. Even a read may lead to a change."""

    on_use: Callable[[Any, Iterable[Any] | None], None] = staticmethod(lambda *_: None)

    def __reduce__(self) -> Any:
        return type(plain := _plain(self)), (plain,)


class WatchedDict(_Watched, dict[Any, Any]):
    def update(self, *other: Any, **more: Any) -> None:
        self.on_use(self, new := dict(*other, **more))
        super().update(new)

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self


class _WatchedList(_Watched, list[Any]):
    def pop(self, place: Any = -1) -> Any:
        self.on_use(self, [place])
        return super().pop(place)


_WATCHED: dict[type, type] = {dict: WatchedDict, list: _WatchedList}


def _watch(kind: type, names: str, has_key: bool) -> None:
    def watching(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(self: _Watched, *arguments: Any) -> Any:
            self.on_use(self, arguments[:1] if has_key else None)
            return method(self, *arguments)

        return watched

    for name in names.split():
        setattr(kind, name, watching(getattr(kind, name)))


_watch(WatchedDict, "__getitem__ __setitem__ __delitem__ get pop setdefault", has_key=True)
_watch(WatchedDict, "__or__ clear copy items popitem values", has_key=False)
_watch(_WatchedList, "__getitem__", has_key=True)
_watch(_WatchedList, "__add__ __iter__ __reversed__ copy", has_key=False)


class Snapshot:
    def __init__(self) -> None:
        self._found: dict[Any, Any] = {}
        # By id, each dict or list that is copied, with its copy. A watched one's is shallow.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def take(self, state: WatchedDict, keys: Iterable[Any]) -> None:
        for key in keys:
            if key not in self._found:
                self._found[key] = dict.get(state, key, ABSENT)
                self._copy(state, key, self._found)

    def clear(self) -> None:
        self._found, self._copies = {}, {}

    def changes(self, state: dict[Any, Any]) -> list[Change]:
        """Those since it was taken. It is then empty."""
        found = self._found
        self.clear()
        return [
            change._replace(after=deep_copy(change.after))
            for key, before in found.items()
            for change in changes((key,), before, dict.get(state, key, ABSENT))
        ]

    def _on_use(self, holder: Any, keys: Iterable[Any] | None) -> None:
        if id(holder) not in self._copies:
            return
        before = self._copies[id(holder)][1]
        if keys is not None and isinstance(holder, list):
            keys = self._earlier_places(holder, before, *keys)
        if keys is None and not _is_flat(before):
            keys = list(before) if isinstance(before, dict) else range(len(before))
        for key in keys or ():
            self._copy(holder, key, before)

    def _earlier_places(self, now: list[Any], before: list[Any], place: Any) -> list[int]:
        """Where the members at an index or in a slice were, if they are yet to be copied."""
        found = list.__getitem__(now, place)
        wanted = {
            id(one)
            for one in (found if isinstance(place, slice) else [found])
            if isinstance(one, dict | list) and id(one) not in self._copies
        }
        if not wanted or (isinstance(place, int) and _member(before, place) is found):
            return [place] * len(wanted)
        return [number for number, one in enumerate(before) if id(one) in wanted]

    def _copy(self, holder: Any, key: Any, before: Any) -> None:
        """`before` has the member that `holder` had under the key, and gets a copy in its place."""
        if not isinstance(value := _member(before, key), dict | list):
            return
        if id(value) in self._copies:
            before[key] = self._copies[id(value)][1]
            return
        if isinstance(value, _Watched):
            before[key], value.on_use = _plain(value), self._on_use
        else:
            before[key], is_large = _copy_and_weigh(value)
            # Whoever else holds it would go on changing one that is no longer in the state.
            held_once = [lone := list[Any]()]  # noqa: F841
            is_lone = sys.getrefcount(value) == sys.getrefcount(lone)
            if is_large and is_lone and _member(holder, key) is value and type(value) in _WATCHED:
                plain: Any = dict if isinstance(holder, dict) else list
                plain.__setitem__(holder, key, _WATCHED[type(value)](value))
        self._copies[id(value)] = self._copies[id(before[key])] = value, before[key]


def deep_copy(value: Any) -> Any:
    return _copy_and_weigh(value)[0] if isinstance(value, dict | list) else value


def _copy_and_weigh(value: Any) -> tuple[Any, bool]:
    """Pickling is quicker than `copy.deepcopy`. What it refuses cannot be saved either."""
    if _is_flat(value):
        return copy.copy(value), len(value) > _LARGE_LENGTH
    with contextlib.suppress(Exception):
        return pickle.loads(data := pickle.dumps(value)), len(data) > _LARGE_BYTES
    return value, False


def _is_flat(value: Any) -> bool:
    members = dict.values(value) if isinstance(value, dict) else list.__iter__(value)
    return _SCALARS.issuperset(map(type, members))


def _plain(value: Any) -> Any:
    return dict.copy(value) if isinstance(value, dict) else list.copy(value)


def _member(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return dict.get(holder, key, ABSENT)
    return list.__getitem__(holder, key) if -len(holder) <= key < len(holder) else ABSENT
