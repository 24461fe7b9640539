"""How a request came about, which tells apart the answers that one URL has had.

A route is a set of short digests, and the answer that shares most of them is taken. So a spider
that has changed since the recording still gets an answer. What this computes is stored in archives.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

from crawler.extensions.archive import matching, secrets
from crawler.fetch.transport.protocol import RawRequest
from crawler.model.keys import digest
from crawler.model.masking import mask_data
from crawler.model.task import SET_UP, Task

Hide = Callable[[str], str]

_CHOOSES_NOTHING = re.compile(
    r"referer|origin|user-agent|accept-encoding|content-type|(if|sec)-.*", re.IGNORECASE
)
_REMEMBERED = 4096  # requests that are counted, and are made for no page


class Route(NamedTuple):
    marks: Iterable[str]  # to be read once; few URLs have answers to choose among
    turn: list[str]  # how often its page has made the same request before, if one has made it


class Routes:
    def __init__(self) -> None:
        self._posts = 0  # that `on_start` has made
        self._posted = WeakKeyDictionary[Task, str]()  # the key of a request that has a body
        self._turns = WeakKeyDictionary[Task, str]()
        self._made = WeakKeyDictionary[Task, Counter[str]]()  # by each page
        self._made_for_none = Counter[str]()

    def of(self, task: Task, request: RawRequest, passwords: Collection[str], hide: Hide) -> Route:
        """`passwords` name fields of a body, and `hide` masks the passwords of a URL."""
        spec, turn = task.spec, []
        marks = [self._purpose(task)]
        if task.hops or task.is_transient or spec.body:
            key = matching.key_of(spec.method, hide(spec.url), spec.body, "", passwords)
            if spec.body:
                self._posted[task] = key
            if task.hops:  # such as a search, whose results are always at one URL
                marks.append(_mark(f"from {key}"))
            if task.is_transient and task.role.for_spider:
                page = self._name(task.caller, hide) if task.caller else ""
                marks.append(_mark(f"for {page}"))
                turn.append(_mark(f"turn {page} {self._turn(task, key)}"))
        if spec.dont_filter and not task.is_transient:
            referer = task.referer and secrets.mask_url(hide(task.referer), secrets.may_be_secret)
            marks += [_mark(f"after {referer}"), _mark(f"depth {task.depth}"), _notes(task)]
        return Route(chain(marks, filter(None, map(_of_header, request.headers.items()))), turn)

    def _purpose(self, task: Task) -> str:
        """One URL is often a form before a login, and a page after it."""
        spec = task.spec
        if task.role is SET_UP:
            self._posts += spec.method == "POST" and not (task.hops or task.attempts)
            purpose = f"on_start {self._posts}"
        else:
            purpose = spec.callback or ("start" if task.start else task.role.name)
        if task.hops:
            purpose += f" {spec.method} {spec.url.partition('?')[0].split('/', 3)[3]}"
        return _usual_mark(purpose)

    def _name(self, page: Task, hide: Hide) -> str:
        asked = self._posted.get(page) or matching.key_of(page.spec.method, hide(page.spec.url))
        return f"{asked} {_notes(page)}" if page.spec.dont_filter else asked

    def _turn(self, task: Task, key: str) -> str:
        if task not in self._turns:  # its retries and redirects are of the same turn
            if page := task.caller:
                made, key = self._made.setdefault(page, Counter()), f"{len(page.attempts)} {key}"
            elif len(made := self._made_for_none) >= _REMEMBERED and key not in made:
                del made[next(iter(made))]
            made[key] = made.pop(key, 0) + 1  # the latest is forgotten last
            self._turns[task] = str(made[key])
        return self._turns[task]


def _notes(task: Task) -> str:
    return _mark(ascii(mask_data([task.spec.cb_kwargs, task.spec.meta])))


@lru_cache(maxsize=1024)
def _of_header(header: tuple[str, str]) -> str | None:
    name, value = header
    if secrets.may_be_secret(name) or _CHOOSES_NOTHING.fullmatch(name):
        return None
    return _mark(f"{name.lower()}: {secrets.mask_header(name, value, ())}")


def _mark(text: str) -> str:
    return digest(text.encode(errors="replace"))[:8]


_usual_mark = lru_cache(maxsize=256)(_mark)
