"""Converts a file before its callback runs, so that `response.markdown()` need not wait."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor

from crawler.engine.extension import Attempt, Extension, Services
from crawler.scheduler.outcomes import DELIVER, Decision
from crawler.spider.markdown.answers import with_saved_body
from crawler.spider.markdown.documents.converters import Converter, is_quick
from crawler.spider.markdown.documents.document import Document
from crawler.spider.markdown.documents.kinds import MAX_SIZE, kind_of, may_be_document
from crawler.spider.response import HTML_TYPES, Response, media_type

_AT_ONCE = 2
_MAX_WAITING = 8
_LONG_PAGE = 2**20  # bytes of HTML, which would hold the loop for a good part of a second


class Documents(Extension):
    def start(self, services: Services) -> None:
        super().start(services)
        self._threads = ThreadPoolExecutor(_AT_ONCE)
        self._converters = [Converter() for _ in range(_AT_ONCE)]
        self._idle: asyncio.LifoQueue[Converter] = asyncio.LifoQueue()
        for converter in self._converters:
            self._idle.put_nowait(converter)
        self._waiting = 0

    def is_behind(self) -> bool:
        return self._waiting > _MAX_WAITING

    async def transform(self, attempt: Attempt) -> Decision:
        response = attempt.response
        if not response or attempt.task.role.is_raw:
            return DELIVER
        source = response
        if response.path and attempt.task.spec.callback and may_be_document(response.headers):
            source = await asyncio.to_thread(with_saved_body, response)
        if source.body and _is_slow(source):
            self._waiting += 1
            try:
                response._converted = await self._convert(source)
            finally:
                self._waiting -= 1
        return DELIVER

    async def close(self) -> None:
        for converter in self._converters:
            converter.close()
        self._threads.shutdown(wait=False)

    async def _convert(self, response: Response) -> Document | ValueError:
        converter = await self._idle.get()
        work = self._threads.submit(converter.convert, response)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            converter.close()
            self._converters.append(converter := Converter())  # its thread may still hold the old
            raise
        finally:
            self._idle.put_nowait(converter)


def _is_slow(response: Response) -> bool:
    if media_type(response.headers) in HTML_TYPES:
        return _LONG_PAGE < len(response.body) <= MAX_SIZE
    return kind_of(response.headers, response.body) is not None and not is_quick(response)
