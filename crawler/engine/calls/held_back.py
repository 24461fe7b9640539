"""Callbacks whose output is held back from the pipelines until all of it is known."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic import ValidationError

from crawler.engine.calls.guard import Call, StopInFetch
from crawler.engine.calls.landmarks import marks_of
from crawler.engine.calls.output import Output
from crawler.engine.walls.logins import Diverted, LoginWall
from crawler.model.errors import CrawlError, CutShort, Retry, Stop
from crawler.model.spec import Spec
from crawler.spider.items import is_item, outputs
from crawler.spider.request import Request


async def once_items_are_found(
    function: Callable[[], Any], call: Call, output: Output
) -> AsyncIterator[Any]:
    """What a callback yields in the replay of a letter that is for only some of its items."""
    held, page = [], []
    error: Exception | None = None
    try:
        async for value in outputs(function()):
            if is_item(value):
                page.append(marks_of(value))
            # A callback may fill one dict again and again.
            held.append((value.copy() if type(value) is dict else value, call.take_counts()))
    except (ValidationError, CutShort, Stop) as raised:
        error = raised
    held.append((None, call.take_counts()))
    output.find_items(page)
    for value, counts in held:
        if counts:
            counts.update(call.counts)
            call.counts = counts
        yield value
    if error:
        raise error


async def if_it_logs_in(
    function: Callable[[], Any], call: Call, wall: LoginWall
) -> AsyncIterator[Any]:
    """What a callback yields for a login page, held back from the pipelines until it submits it."""
    held: list[Any] = []
    fetched = call.fetched = []

    def has_logged_in() -> bool:
        return any(
            wall.is_submitted_by(one)
            for one in (*fetched, *held)
            if isinstance(one, Request | Spec)
        )

    error: Exception | None = None
    try:
        async for value in outputs(function()):
            held.append(value)
    except (Retry, CrawlError):
        raise
    except Exception as raised:
        error = raised
    if not has_logged_in():
        # After a stop, a resume asks for the page again.
        raise StopInFetch(error.reason) if isinstance(error, Stop) else Diverted()
    for value in held:
        yield value
    if error:
        raise error
