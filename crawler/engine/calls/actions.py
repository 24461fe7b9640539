"""Keeps a call that runs again from repeating a request that must not be repeated."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable

from crawler.engine.calls.guard import Call
from crawler.engine.journal.journal import Journal
from crawler.model.credentials import is_login
from crawler.model.encoding import encode
from crawler.model.errors import Failure
from crawler.model.spec import Spec
from crawler.model.stored_request import ActedIn, StoredRequest
from crawler.model.task import Task
from crawler.spider.request import Request
from crawler.store.batch import Entry

_SENT_BEFORE = (
    "An earlier start() may have sent it. If it is safe to repeat, say so with idempotent=True; "
    "otherwise yield it, or catch this Failure"
)


async def record_of(
    request: Request, spec: Spec, call: Call, journal: Journal
) -> Callable[[], Awaitable[None]] | None:
    """What must be committed before the request leaves. Hooks and `on_start` may run again."""
    if spec.repeatable or not call.source or call.has_ended:
        return None
    if call.task:
        acted_in: ActedIn = "errback" if call.source == "errback" else "callback"
        submits_wall = call.wall and call.wall.is_submitted_by(spec)
        if acted_in == "callback" and (submits_wall or is_login(spec)):
            acted_in = "login"
        return functools.partial(_mark_page, call, call.task, acted_in, journal)
    if is_login(spec):
        return None  # `start()` needs it again, to go on
    call.actions += 1
    if await journal.has_seen(key := f"start:action {call.actions}"):
        raise Failure("unsafe", _SENT_BEFORE, request, None, None)
    return functools.partial(_mark_key, key, journal)


class StartActions:
    """A resumed `start()` passes over as many of them as it had yielded, whatever they hold now."""

    def __init__(self, call: Call, journal: Journal) -> None:
        self._call, self._journal, self._count = call, journal, 0

    async def key_by_place(self, entry: Entry, request: StoredRequest) -> None:
        self._count += 1
        place, (keys, row) = f"start:yielded {self._count}", entry.rows.pop()
        if self._call.uses_state and await self._journal.has_seen(place):
            # With its state it may have gone on from where it was, so this one may be new.
            request.acted_in = "start"
            entry.rows.append((keys, row._replace(data=encode(request))))
        else:
            entry.rows.append(((place, *keys), row))


async def _mark_page(call: Call, page: Task, acted_in: ActedIn, journal: Journal) -> None:
    if not call.has_ended:
        if page.acted_in not in ("callback", "script") or acted_in == "errback":
            page.acted_in = acted_in
        journal.mark_maybe_sent(page)
        await journal.committed(durable=True)


async def _mark_key(key: str, journal: Journal) -> None:
    journal.add(Entry((key,)))
    await journal.committed(durable=True)
