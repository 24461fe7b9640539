"""Keeps `Spider.state` with the job. What a call changes is saved with its output, or undone."""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from crawler.engine.calls.guard import CALL, Call
from crawler.engine.journal.journal import Journal
from crawler.engine.journal.undo import ABSENT, Change, changes, undo
from crawler.model.encoding import encode
from crawler.spider.base import Spider
from crawler.store.batch import Namespace

_COPIED_DEEPLY = 2**16  # characters; of a larger value only the top level is watched
_FEW_KEYS = 100  # a dict with no more only sorts its values, each of which has a top level


class _Watched(dict[str, Any]):
    """Says which keys are about to be used. Even a read may lead to a change inside the value."""

    on_use: Callable[[Iterable[Any]], None] = staticmethod(lambda _: None)

    def __reduce__(self) -> Any:
        return dict, (dict.copy(self),)

    def update(self, *other: Any, **more: Any) -> None:
        self.on_use(new := dict(*other, **more))
        super().update(new)

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self


def _watch(name: str, has_key: bool) -> None:
    @functools.wraps(method := getattr(dict, name))
    def watched(self: _Watched, *arguments: Any) -> Any:
        self.on_use(arguments[:1] if has_key else list(self))
        return method(self, *arguments)

    setattr(_Watched, name, watched)


for _name in "__getitem__", "__setitem__", "__delitem__", "get", "pop", "setdefault":
    _watch(_name, has_key=True)
for _name in "clear", "items", "popitem", "values":
    _watch(_name, has_key=False)


class SpiderState:
    def __init__(self, spider: Spider, stored: Namespace) -> None:
        self._spider = spider
        self._saved = stored
        # A spider's own __init__ may have set first values, or not have called ours.
        state = spider.state = _Watched(getattr(spider, "state", {}))
        dict.update(state, {key: msgspec.json.decode(text) for key, text in stored.items()})
        state.on_use = self._on_use
        self._open: dict[Call, list[Change]] = {}  # calls whose output is not kept yet
        # The call that last used the state, and its keys as it found them.
        self._user: Call | None = None
        self._found: dict[Any, Any] = {}

    def begin(self) -> None:
        """Another call is about to run, so what changes from now on is not the last one's."""
        if self._user:
            self._note_changes()

    def keep(self, call: Call) -> None:
        """In the same pass of the loop in which the call's output goes to the journal."""
        if call.uses_state:
            self._open.pop(call, None)
            if self._user is call:
                self._user, self._found = None, {}

    def drop(self, call: Call) -> None:
        if call.uses_state:
            self._note_changes()
            for change in reversed(self._open.pop(call, [])):
                undo(self._spider.state, change)

    def forget_saves(self) -> None:
        """The last commit may not have arrived."""
        self._saved = dict.fromkeys(self._saved, "")

    def save(self, journal: Journal) -> str | None:
        """Save what has changed. Says what is wrong, if some value cannot be stored."""
        state, mistake = self._without_open_calls(), None
        for key in self._saved.keys() - state.keys():
            del self._saved[key]
            journal.save("state", key, None)
        for key, value in state.items():
            try:
                if (text := encode(value)) == self._saved.get(key):
                    continue
                if not isinstance(key, str) or msgspec.json.decode(text) != value:
                    raise TypeError
            except (TypeError, ValueError, RecursionError):
                mistake = (
                    f"self.state[{key!r}] would not come back the same from the job; use str "
                    "keys, and None, bool, int, finite float, str, list or dict"
                )
                continue
            self._saved[key] = text
            journal.save("state", key, text)
        return mistake

    def _without_open_calls(self) -> dict[str, Any]:
        self.begin()
        state = dict.copy(self._spider.state)
        pending = [change for own in self._open.values() for change in own]
        for key in {change.path[0] for change in pending} & state.keys():
            state[key] = _deep_copy(state[key])
        for change in reversed(pending):
            undo(state, change._replace(before=_deep_copy(change.before)))
        return state

    def _on_use(self, keys: Iterable[Any]) -> None:
        call = CALL.get(None)
        if call is not self._user:
            self.begin()
        if call and call.source and not call.has_ended:
            self._user, call.uses_state = call, True
            for key in keys:
                if key not in self._found:
                    self._found[key] = self._copy(key)

    def _note_changes(self) -> None:
        for key, before in self._found.items():
            if self._user and (found := list(changes((key,), before, self._copy(key)))):
                self._open.setdefault(self._user, []).extend(found)
        self._user, self._found = None, {}

    def _copy(self, key: Any) -> Any:
        value = dict.get(self._spider.state, key, ABSENT)
        is_large = len(self._saved.get(key, "")) > _COPIED_DEEPLY
        return _shallow_copy(value) if is_large and value is not ABSENT else _deep_copy(value)


def _shallow_copy(value: Any) -> Any:
    if isinstance(value, dict) and len(value) <= _FEW_KEYS:
        return {key: copy.copy(inner) for key, inner in value.items()}
    return copy.copy(value)


def _deep_copy(value: Any) -> Any:
    """Several times quicker than `copy.deepcopy`. What cannot be copied cannot be saved either."""
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(value)) if isinstance(value, dict | list) else value
    return value
