"""Hands an answer to its callback, and keeps what that yields."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from crawler.config.units import format_duration
from crawler.engine.decisions import Decisions
from crawler.engine.output import OutputBuffer
from crawler.engine.parsing import Parsers, is_large_page
from crawler.engine.parts import CALLER, Caller, Parts, is_ours
from crawler.policy.outcomes import Dead, Decision
from crawler.request import request_key
from crawler.response import Response
from crawler.store.protocol import CallbackOutput
from crawler.task import Task

_SLICE = 0.02  # of callbacks, after which sockets and commits get their turn
_PARSE_TIMEOUT = 60.0


class Delivery:
    def __init__(self, parts: Parts, decisions: Decisions) -> None:
        self._parts = parts
        self._decisions = decisions
        self._parsers = Parsers()
        self._slice_ends = 0.0

    def close(self) -> None:
        self._parsers.close()

    async def deliver(self, task: Task, response: Response, identity: str) -> Decision | None:
        """None once the page is dealt with; otherwise what is to become of it."""
        parts, journal = self._parts, self._parts.journal
        landing = _landing_key(task) if task.hops and task.id and not response.path else None
        must_own = landing and not _always_delivered(task)
        if landing and must_own and (landing in journal.recent or await parts.store.seen(landing)):
            journal.count("skip:duplicate")
            journal.batch.finished.append(task.id)
            return None
        if is_large_page(response) and not await self._parsers.parse(response, _PARSE_TIMEOUT):
            why = f"The page is too deeply nested to parse in {format_duration(_PARSE_TIMEOUT)}"
            return Dead("too_large", why)
        if not task.id:
            if not task.reply.done():
                task.reply.set_result(response)
            return None
        # Answers that came together are all settled first, while that code is in the CPU's cache.
        await asyncio.sleep(0)
        while self._slice_is_over():
            await asyncio.sleep(0)

        caller = caller_of(task, response)
        CALLER.set(caller)
        buffer = OutputBuffer(parts, caller, task.keep_items)
        try:
            await buffer.take_all(self._call(task, response))
        except ValidationError as error:
            buffer.cut_short(error)
        except (Exception, asyncio.CancelledError) as error:
            if is_ours(error):
                raise
            return self._decisions.of_error(error, task, response, identity)

        output = buffer.output
        output.is_page = task.keep_items is None
        for items, why, item in buffer.invalid:
            decision = Dead("invalid_item", f"An item is not valid: {why}")
            output.letters.append(
                self._decisions.letter(replace(task, keep_items=items), decision, response, item)
            )
        if must_own:
            output.key = landing
        elif landing:
            journal.add(CallbackOutput(landing))
        buffer.keep()
        journal.batch.finished.append(task.id)
        parts.pages += 1
        return None

    def _call(self, task: Task, response: Response) -> Any:
        if response.path and task.spec.callback is None:
            size = response.path.stat().st_size
            return {"url": task.spec.url, "path": str(response.path), "size": size}
        spider = self._parts.spider
        usual = spider._start_callback if task.start else "parse"
        callback = getattr(spider, task.spec.callback or usual)
        return callback(response, **response.request.cb_kwargs)

    def _slice_is_over(self) -> bool:
        now = time.monotonic()
        if not self._slice_ends:
            self._slice_ends = now + _SLICE
            asyncio.get_running_loop().call_soon(setattr, self, "_slice_ends", 0.0)
        return now > self._slice_ends


def caller_of(task: Task, response: Response) -> Caller:
    # Only a page from a private address may lead to one.
    return Caller(response._private, task.spec.session, task.url, task.depth + 1)


def _landing_key(task: Task) -> str | None:
    """The duplicate key of where the redirects ended, unless that is where they began."""
    spec = task.spec
    body = spec.body if task.method == spec.method else b""
    key = request_key(task.url, task.method, body, spec.session)
    return None if key == request_key(spec.url, spec.method, spec.body, spec.session) else key


def _always_delivered(task: Task) -> bool:
    spec = task.spec
    is_action = spec.method not in ("GET", "HEAD")
    return task.start or is_action or spec.dont_filter or bool(task.keep_items)
