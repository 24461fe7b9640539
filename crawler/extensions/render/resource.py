"""One of a page's own requests while it is on the wire."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from crawler.engine.extension import Attempt
from crawler.extensions.render.visit import STREAMS, SubRequest
from crawler.fetch.stream import Stream
from crawler.fetch.transport.protocol import Connection, RawRequest, RawResponse, Send
from crawler.model.task import Role
from crawler.scheduler.outcomes import UNREACHED, Kind, Outcome, describe

# For the spider, with none of its hooks.
RESOURCE = Role("a page's own", True, False, False, False, uses_cache=True, is_raw=True)
STREAM = Role("a page's stream", True, False, False, False, uses_cache=False, is_raw=True)


@dataclass(slots=True)
class Resource:
    asked: SubRequest
    headers: dict[str, str]
    cookies: dict[str, str]
    _sending: asyncio.Future[RawResponse | Outcome] | None = None
    _is_withdrawn: bool = False

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        def takes_over(response: RawResponse, connection: Connection) -> bool:
            may_stay_open = self.asked.can_stream or self.asked.kind in STREAMS
            if not (may_stay_open and self._stays_open(response)) or self._is_withdrawn:
                return False
            self.asked.stream, attempt.task.role = Stream(response, connection), STREAM
            return True

        request.takes_over, self.asked.attempt = takes_over, attempt
        sending = self._sending = asyncio.ensure_future(send(request))
        try:
            await asyncio.wait([sending])
        finally:
            sending.cancel()
            self.asked.attempt = self._sending = None
        if sending.cancelled():  # the site has done nothing wrong
            return Outcome(Kind.RECALLED, error="recalled", sent=attempt.is_on_wire)
        return self._without_blame(sending.result())

    def withdraw(self) -> None:
        """Hang up, which frees its slot."""
        self._is_withdrawn = True
        if self._sending:
            self._sending.cancel()
        if self.asked.stream:
            self.asked.stream.close()

    def _stays_open(self, response: RawResponse) -> bool:
        if self.asked.kind == "websocket":
            return response.status == 101
        kind = response.headers.get("Content-Type", "").lower()
        return response.status == 200 and kind.startswith("text/event-stream")

    def _without_blame(self, result: RawResponse | Outcome) -> RawResponse | Outcome:
        """Many healthy sites cannot serve a stream. One that asks us to wait is still obeyed."""
        if self.asked.kind not in STREAMS:
            return result
        if isinstance(result, Outcome):
            words = result.words if result.kind in UNREACHED else None
        else:
            has_failed = result.status >= 500 or result.status == 408
            is_plain = has_failed and "Retry-After" not in result.headers
            words = describe(result.status, None) if is_plain else None
        if words is None:
            return result
        self.asked.is_lost = True
        return Outcome(Kind.TERMINAL, error=f"stream: {words}")
