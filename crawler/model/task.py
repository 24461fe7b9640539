"""A request while a process holds it. Nothing that is added here is ever stored."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from crawler.model.stored_request import NO_ITEMS, StoredRequest

NO_DOMAIN = ""  # the queue of requests whose URLs cannot be fetched


class Role(Struct, frozen=True, eq=False):
    """Why a request is made. All requests take one path, and differ only as their roles say."""

    name: str
    for_spider: bool  # it obeys robots.txt, feeds the breaker, and is retried like a page
    runs_on_request: bool
    runs_is_blocked: bool
    runs_on_response: bool
    uses_cache: bool
    is_raw: bool = False  # whoever awaits it takes one hop, with any status, and parses nothing


# fmt: off
#                                   for_spider  on_request  is_blocked  on_response  cache
PAGE      = Role("page",            True,       True,       True,       True,        True)
INLINE    = Role("inline",          True,       True,       True,       True,        True)
SET_UP    = Role("from on_start",   True,       True,       True,       True,        False)
FROM_HOOK = Role("from a hook",     True,       False,      True,       False,       False)
ROBOTS    = Role("robots.txt",      False,      False,      False,      False,       False)
PROBE     = Role("probe",           False,      True,       True,       False,       False)
# fmt: on


class Task(StoredRequest, kw_only=True, weakref=True):
    id: int = 0  # in the job's queue
    role: Role = PAGE
    crashes: int = 0
    maybe_sent: bool = False  # the job says that it may have been sent
    is_invalid: bool = False  # it was claimed from NO_DOMAIN
    reply: Any = None  # the future of whoever awaits it
    action: Any = None  # awaited before it leaves, to record that it may have been sent
    caller: Task | None = None  # the page whose callback or script awaits it
    proxy: str | None = None  # the name of the one that it must go through
    own_proxy: str | None = None  # the URL that `on_request` gave it, or its page
    anonymous: bool = False  # it takes only the credentials of its own domain's entry along
    is_partly_read: bool = False  # its callback found the answer cut off, and used the rest
    prepared: Any = None  # the request hook's result, when that came too late for its permit

    @staticmethod
    def claimed(domain: str, id: int, data: str, crashes: int, maybe_sent: bool) -> Task:
        task = _decode(data)
        task.id, task.crashes, task.maybe_sent = id, crashes, bool(maybe_sent)
        task.is_invalid = domain == NO_DOMAIN
        if task.links_only:
            task.keep_items, task.spec.errback = NO_ITEMS, None
        return task

    @property
    def is_transient(self) -> bool:
        """Whether it lives in memory only, as all but pages do."""
        return not self.id

    @property
    def is_abandoned(self) -> bool:
        return self.reply is not None and bool(self.reply.done())

    def stored(self, **changes: Any) -> StoredRequest:
        fields = {name: getattr(self, name) for name in StoredRequest.__struct_fields__}
        return StoredRequest(**fields | changes)


_decode = msgspec.json.Decoder(Task).decode
