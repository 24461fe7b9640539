"""Runs the spider's `start()`, in one process, until it has once reached its end."""

from __future__ import annotations

import asyncio

from crawler.engine.output import OutputBuffer
from crawler.engine.parts import CALLER, Caller, Parts
from crawler.errors import CrawlError, SpiderError, one_line
from crawler.items import outputs
from crawler.request import Request

_BETWEEN_COMMITS = 2000
_ROLE_RECHECK = 1.0


async def run_start(parts: Parts) -> None:
    while "started" not in (await parts.store.namespaces("job"))[0]:
        if await parts.store.take_role("start"):
            await _queue_all(parts)
            parts.journal.save("job", "started", "yes")
            return await parts.journal.committed()
        await asyncio.sleep(_ROLE_RECHECK)
    return None


async def _queue_all(parts: Parts) -> None:
    CALLER.set(caller := Caller())
    number = 0
    try:
        async for output in outputs(parts.spider.start()):
            number += 1
            # What no duplicate filter would catch on a second run is keyed by its place.
            buffer, place = OutputBuffer(parts, caller), f"start:{number}:"
            if isinstance(output, Request):
                buffer.add_request(output, place)
            elif output is not None:
                buffer.output.key = place
                await buffer.add_item(output)
                for _, why, _ in buffer.invalid:
                    raise ValueError(f"an item is not valid: {why}")
            buffer.keep()
            if number % _BETWEEN_COMMITS:
                parts.journal.alarm.ring_in(0.005)
            else:
                await parts.journal.committed()
    except CrawlError:
        raise
    except Exception as error:
        raise SpiderError(f"start() raised {one_line(error)}") from error
