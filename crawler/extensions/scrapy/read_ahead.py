"""Lets a callback run ahead of the handling of its output, as it does in Scrapy."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any

from scrapy.utils.asyncgen import as_async_generator


async def read_ahead(outputs: Iterable[Any] | AsyncIterable[Any], most: int) -> AsyncIterator[Any]:
    """The callback goes on until it has to wait, so it can still fill what it has yielded."""
    ready: deque[Any] = deque()
    ends: list[BaseException | None] = []
    has_output, has_room = asyncio.Event(), asyncio.Event()

    async def read() -> None:
        source = outputs if isinstance(outputs, AsyncIterable) else as_async_generator(outputs)
        try:
            async for output in source:
                ready.append(output)
                has_output.set()
                if len(ready) >= most:
                    has_room.clear()
                    await has_room.wait()
            ends.append(None)
        except BaseException as error:
            ends.append(error)
        has_output.set()

    reading = asyncio.create_task(read())
    try:
        while not ends:
            await has_output.wait()
            while ready:
                yield ready.popleft()
            has_output.clear()
            has_room.set()
    finally:
        reading.cancel()
    if ends[0]:
        raise ends[0]
