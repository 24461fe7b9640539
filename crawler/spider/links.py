"""What `follow_all` gives."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from itertools import chain, filterfalse
from typing import Any

from crawler.spider.request import Callback, DeadLink, PlainLink, Request

Target = str | DeadLink  # a clean URL, or the request for a link that has none


class Links(chain[Request]):
    """A request for each link. A callback can loop over them, or yield them all at once.

    As a `chain` it is an iterator that costs a loop no call of ours for each link.
    """

    __slots__ = ("_callback", "_is_plain", "_targets")

    _callback: Callback | None
    _is_plain: bool
    _targets: Iterator[Target]

    @classmethod
    def to(
        cls, targets: Iterable[Target], callback: Callback | None, options: dict[str, Any]
    ) -> Links:
        links = cls(_requests(targets := iter(targets), callback, options))
        links._targets, links._callback, links._is_plain = targets, callback, not options
        return links

    def without(self, known: Container[str]) -> tuple[Iterator[Request], int]:
        """The rest but for plain GETs of `known` URLs, and how many of those there were."""
        if not self._is_plain:
            return self, 0
        rest = list(self._targets)
        new = list(filterfalse(known.__contains__, rest))
        return _requests(new, self._callback, {}), len(rest) - len(new)


def _requests(
    targets: Iterable[Target], callback: Callback | None, options: dict[str, Any]
) -> Iterator[Request]:
    new = object.__new__
    for target in targets:
        if not isinstance(target, str):
            yield target
        elif options:
            yield Request(target, callback, **options)
        else:
            request = new(PlainLink)  # as `link` does, whose call would cost as much again
            request.url = request._valid = target
            request.callback = callback
            yield request
