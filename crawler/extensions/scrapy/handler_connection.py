"""A connection whose other end is a project's download handler.

So our client takes the token and keeps the size limit, and an archive records or replaces it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import scrapy
from scrapy.exceptions import NotSupported

from crawler.extensions.scrapy.exchanges import Exchange
from crawler.extensions.scrapy.responses import to_raw
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.model.errors import CrawlError, one_line
from crawler.scheduler.outcomes import Kind


class HandlerConnection:
    def __init__(
        self,
        request: RawRequest,
        exchange: Exchange,
        download: Callable[[scrapy.Request], Awaitable[scrapy.http.Response]],
        retried: tuple[type[Exception], ...],
    ) -> None:
        self.peer: str | None = None
        self.sent = False
        self._headers, self._timeout = request.headers, request.timeout
        self._proxy = request.identity.proxy
        self._exchange, self._download, self._retried = exchange, download, retried
        self._body = b""

    async def send(self) -> RawResponse:
        theirs, meta = self._exchange.request, self._exchange.request.meta
        headers, had_proxy = theirs.headers.copy(), "proxy" in meta
        for name, value in self._headers.items():
            if name == "Cookie" or (name not in headers and name != "Accept-Encoding"):
                theirs.headers[name] = value.encode(errors="surrogateescape")
        meta.setdefault("download_timeout", self._timeout)
        if self._proxy:
            meta.setdefault("proxy", self._proxy.secret_url())
        self.sent = True
        try:
            self._exchange.by_handler = response = await self._download(theirs)
            raw = to_raw(response)
        except CrawlError:
            raise
        except Exception as error:
            self._exchange.by_handler, self.sent = error, not isinstance(error, NotSupported)
            kind = Kind.TRANSIENT if isinstance(error, self._retried) else Kind.TERMINAL
            raise Fault(kind, f"handler: the download handler raised {one_line(error)}") from None
        finally:
            # A copy of the request must not take our headers and our proxy along.
            theirs.headers = headers
            if not had_proxy:
                meta.pop("proxy", None)
        self._body, raw.body = raw.body, b""
        return raw

    def awaited_size(self) -> int:
        return 0

    async def read(self) -> bytes:
        piece, self._body = self._body, b""
        return piece

    def write(self, data: bytes) -> None:
        """A stream never comes this way."""

    def release(self, reusable: bool) -> None:
        pass
