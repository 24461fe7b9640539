"""Holds the requests that the job cannot store, or only as a copy. It has a ticket for each."""

from __future__ import annotations

import secrets
from collections import OrderedDict

import scrapy

_KEPT_FOR_PROBES = 256


class NotInMemory(Exception):
    """A request that could not be stored has outlived the process that held it."""


class Held:
    """Requests by their duplicate keys. Of those that share a key, the job queues only one."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[str, scrapy.Request]] = {}
        self._done: OrderedDict[str, scrapy.Request] = OrderedDict()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: str | None, request: scrapy.Request) -> str:
        """Gives its ticket. One that is never filtered has no key."""
        ticket = secrets.token_hex(8)
        self._waiting.setdefault(key or ticket, {})[ticket] = request
        return ticket

    def find(self, key: str | None, ticket: str) -> scrapy.Request | None:
        return self._waiting.get(key or ticket, self._done).get(ticket) or self._done.get(ticket)

    def get(self, key: str | None, ticket: str) -> scrapy.Request:
        if (request := self.find(key, ticket)) is None:
            raise NotInMemory(
                "the request could not be stored, and the process that held it in memory is gone. "
                "A replay cannot bring it back: crawl again with --fresh. To prevent this, use "
                "the spider's methods as callbacks, and keep selectors and passwords out of meta"
            )
        return request

    def finish(self, key: str | None, ticket: str) -> None:
        """The job's request has ended, so its duplicates go too. A probe may still repeat it."""
        if request := self._waiting.pop(key or ticket, {}).get(ticket):
            self._done[ticket] = request
            if len(self._done) > _KEPT_FOR_PROBES:
                self._done.popitem(last=False)

    def discard(self, key: str | None, ticket: str) -> None:
        """The job will never queue this one."""
        rivals = self._waiting.get(key or ticket, {})
        if rivals.pop(ticket, None) and not rivals:
            del self._waiting[key or ticket]
