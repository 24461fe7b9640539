"""The only caller of users' code: callbacks, errbacks, hooks, pipelines, sinks and `start()`.

Every call goes through the guard. What is called for one request raises `Raised`, which costs
that request alone. Anything else raises `SpiderError`, which ends the run. `Stop` is no error: it
reaches the journal, with what the call had yielded.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Container
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from crawler.config.proxy_list import parse_proxy
from crawler.engine.calls.actions import StartActions
from crawler.engine.calls.guard import Call, Guard, Raised, StopInFetch
from crawler.engine.calls.held_back import if_it_logs_in, once_items_are_found
from crawler.engine.calls.output import Output
from crawler.engine.journal.journal import Journal
from crawler.engine.journal.state import SpiderState
from crawler.engine.walls.logins import LoginWall
from crawler.model import urls
from crawler.model.errors import CutShort, Failure, SpiderError, Stop, one_line
from crawler.model.task import FROM_HOOK, INLINE, SET_UP, Role, Task
from crawler.spider.base import Sink, Spider, overrides
from crawler.spider.items import InvalidItem, as_given, describe, is_item, outputs, validated
from crawler.spider.links import Links
from crawler.spider.request import Download, PlainLink, Request, Seed, clean_url, from_spec, to_spec
from crawler.spider.response import Response

_YIELD_EVERY = 2000  # outputs, after which the event loop gets a turn
_START_OUTPUTS_A_COMMIT = 2000
_KEYED_APART = (Download, Seed)  # their duplicate key may not be their URL

Result = TypeVar("Result")


class Callbacks:
    def __init__(
        self,
        spider: Spider,
        guard: Guard,
        journal: Journal,
        new_output: Callable[[Call], Output],
        state: SpiderState,
    ) -> None:
        self.has_on_request = overrides(spider, "on_request")
        self.has_on_response = overrides(spider, "on_response")
        self.has_is_blocked = overrides(spider, "is_blocked")
        self._spider = spider
        self._guard = guard
        self._journal = journal
        self._new_output, self._state = new_output, state

    async def on_request(self, task: Task) -> Request | Response:
        """The request as the hook left it, or the hook's own answer to it."""

        async def hook() -> Request | Response:
            request = from_spec(task.spec, self._spider)
            request.url = task.url
            if task.method != request.method:
                request.method, request.body = task.method, b""
            result = await self._spider.on_request(request) or request
            if isinstance(result, Response):
                if not isinstance(result.body, bytes):
                    raise TypeError("the body of the Response from on_request() must be bytes")
                return result
            request = result
            if request.proxy:
                parse_proxy(request.proxy)  # a mistake in it is the hook's
            url = clean_url(request)
            if url is None or urls.locate(url)[0] != urls.locate(task.url)[0]:
                raise ValueError(
                    "on_request() may change a URL's path and query, but not its origin"
                )
            if request.method != task.method:
                raise ValueError("on_request() may not change a request's method")
            spec = to_spec(request, url, None, self._spider)
            request.url, request.body, request.timeout = url, spec.body, spec.timeout
            return request

        call = Call("on_request", task.url, task.trusted, task.spec.session, role=FROM_HOOK)
        return await self._run_hook(task, call, hook())

    async def is_blocked(self, task: Task, response: Response) -> bool:
        async def hook() -> bool:
            return bool(self._spider.is_blocked(response))

        try:
            return await self._run_hook(task, Call("is_blocked", task.url), hook())
        except Raised:
            if task.role.for_spider:
                raise
            return False  # a probe has no letter to put it in, and the next page will meet it

    async def on_response(self, task: Task, response: Response, private: bool) -> None:
        async def hook() -> None:
            if await self._spider.on_response(response) not in (None, response):
                raise TypeError("on_response() returned a value; to send again, raise Retry")
            is_text = all(isinstance(value, str) for value in response.headers.values())
            if not (is_text and isinstance(response.status, int)):
                raise TypeError("on_response() must leave the status an int, and the headers text")

        await self._run_hook(task, _call_for("on_response", task, private, FROM_HOOK), hook())

    async def callback(
        self, task: Task, response: Response, private: bool, wall: LoginWall | None
    ) -> Output:
        """Behind a `wall` it raises `Diverted`, unless the callback logs in."""
        name = task.spec.callback or (self._spider._start_callback if task.start else "parse")

        def result() -> Any:
            if response.path and task.spec.callback is None:
                size = response.path.stat().st_size
                return {"url": task.spec.url, "path": str(response.path), "size": size}
            return getattr(self._spider, name)(response, **response.request.cb_kwargs)

        call = _call_for(name, task, private, INLINE)
        call.source, call.task, call.wall = "callback", task, wall
        function = (lambda: if_it_logs_in(result, call, wall)) if wall else result
        return await self._fill(call, function, finds_items=task.landmarks is not None)

    async def for_task(
        self, task: Task, name: str, private: bool, function: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Run users' code for an extension, whose cancelling is not the spider's fault."""

        async def hook() -> Result:
            return await self._run_hook(task, _call_for(name, task, private, INLINE), function())

        running = asyncio.create_task(hook())
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.shield(running)
        finally:
            self._guard.cancel(running)

    async def errback(self, task: Task, failure: Failure, trusted: bool) -> Output:
        name = task.spec.errback or ""
        call = Call(name, task.url, trusted, task.spec.session, task.referer, task.depth + 1)
        call.source, call.task = "errback", task
        return await self._fill(call, lambda: getattr(self._spider, name)(failure))

    async def start(self) -> bool:
        """Run `start()`, and keep each of its outputs as it comes. True if it is done."""
        call, journal, number = Call("start", source="start"), self._journal, 0
        actions = StartActions(call, journal)

        async def run() -> None:
            nonlocal number
            async for value in outputs(self._spider.start()):
                number += 1
                # What no duplicate filter would catch on a second run is keyed by its place.
                output, place = self._new_output(call), f"start:{number}:"
                if isinstance(value, Request):
                    output.add_request(value, place)
                    if output.action:
                        await actions.key_by_place(output.entry, output.action)
                elif value is not None:
                    output.entry.keys = (place,)
                    await self._process_item(value, output)
                    for _, why, _ in output.invalid:
                        raise ValueError(f"an item is not valid: {why}")
                journal.count_own(call.take_counts(), f"{place}counts")
                output.keep()
                self._state.keep(call)
                if number % _START_OUTPUTS_A_COMMIT:
                    journal.wakeup.within(0.005)
                else:
                    await journal.committed()

        try:
            stop = await self._run_or_stop(call, run)
            if not isinstance(stop, StopInFetch):
                self._state.keep(call)
        finally:
            self._state.drop(call)
        journal.count_own(call.take_counts(), f"start:{number}:last counts")
        if stop is None:
            return True
        last = self._new_output(call)
        last.stop_reason = stop.reason
        last.keep()
        # If it ran again, it could stop every resume before the queue had its turn.
        return number > 0 and not isinstance(stop, StopInFetch)

    def enqueue(self, request: Request) -> None:
        """Queue a request that comes from no callback."""
        output = self._new_output(Call("enqueue", source="outside"))
        output.add_request(request)
        output.keep()
        self._journal.wakeup.within(0.005)

    async def lifecycle(
        self, name: str, function: Callable[[], Awaitable[Result]]
    ) -> Result | None:
        """Run a step of the whole run, such as `on_start`. None if it raised `Stop`."""
        call = Call(name, role=SET_UP)
        result = await self._run_or_stop(call, function)
        self._journal.count_own(call.take_counts())
        if isinstance(result, Stop):
            self._journal.stop(result.reason)
            return None
        return result

    async def sink(self, sink: Sink, items: list[tuple[str, dict[str, Any]]]) -> None:
        name = type(sink).__name__
        message = (
            f"the sink {name} raised {{}}. The items are in the job, and it gets them when the "
            "job is resumed"
        )
        call = Call(f"{name}.write")
        await self._run_or_fail(call, lambda: sink.write(items), message)
        self._journal.count_own(call.take_counts())

    async def _fill(
        self, call: Call, function: Callable[[], Any], finds_items: bool = False
    ) -> Output:
        output = self._new_output(call)
        if finds_items:
            function = functools.partial(once_items_are_found, function, call, output)
        self._state.begin()
        try:
            await self._guard.run(call, self._collect(function, output))
        except BaseException as raised:
            error = raised.error if isinstance(raised, Raised) else None
            if isinstance(error, ValidationError) and call.source == "callback":
                output.cut_short(describe(error))
            elif isinstance(error, CutShort):
                output.error = error.__cause__
            elif isinstance(error, Stop) and (
                call.source == "errback" or not isinstance(error, StopInFetch)
            ):
                output.stop_reason = error.reason
            else:
                self._state.drop(call)
                raise
        self._state.keep(call)
        output.end_call()
        return output

    async def _run_hook(self, task: Task, call: Call, work: Awaitable[Result]) -> Result:
        call.task = task
        self._state.begin()
        try:
            return await self._guard.run(call, work)
        finally:
            if counts := call.take_counts():
                self._journal.count_for(task, counts)

    async def _run_or_stop(
        self, call: Call, function: Callable[[], Awaitable[Result]]
    ) -> Result | Stop:
        try:
            return await self._run_or_fail(call, function, f"{call.name}() raised {{}}")
        except SpiderError as error:
            if isinstance(error.__cause__, Stop):
                return error.__cause__
            raise

    async def _run_or_fail(
        self, call: Call, function: Callable[[], Awaitable[Result]], message: str
    ) -> Result:
        async def run() -> Result:
            work: Any = function()  # a plain `def` in place of `async def` has done all by now
            return cast(Result, work if work is None else await work)

        try:
            return await self._guard.run(call, run())
        except Raised as raised:
            raise SpiderError(message.format(one_line(raised.error))) from raised.error

    async def _collect(self, function: Callable[[], Any], output: Output) -> None:
        result, known, count = function(), output.known_urls, 0
        async for value in result if inspect.isasyncgen(result) else as_given(result):
            # Most links are plain duplicates, whose key is their URL, so that is asked first.
            if type(value) is PlainLink and value.url in known and not value.__dict__:
                output.duplicates += 1  # the spider has set none of its options
            elif type(value) is Links:
                await _add_links(value, output)
            elif isinstance(value, Request):
                _add_request(value, output, known)
            elif value is not None:
                await self._process_item(value, output)
            count += 1
            if not count % _YIELD_EVERY:
                await asyncio.sleep(0)

    async def _process_item(self, given: Any, output: Output) -> None:
        if not is_item(given):
            raise TypeError(
                f"the spider yielded a {type(given).__name__}; yield a Request, or an item: a "
                "dict, a dataclass or a pydantic model"
            )
        if not output.wants_next_item():
            return None
        try:
            item = validated(given, self._spider.item_model)
            for pipeline in self._spider.pipelines:
                item = pipeline(item)
                if (item := await item if inspect.isawaitable(item) else item) is None:
                    return output.drop_item(given)
                if not is_item(item):
                    raise TypeError(f"a pipeline returned a {type(item).__name__}, not an item")
                item = validated(item, None)
            return output.add_item(item)
        except (InvalidItem, ValidationError) as error:
            why = describe(error) if isinstance(error, ValidationError) else str(error)
            return output.add_invalid_item(given, why)
        finally:
            output.end_item()


async def _add_links(links: Links, output: Output) -> None:
    requests, duplicates = links.without(known := output.known_urls)
    output.duplicates += duplicates
    for count, request in enumerate(requests, 1):
        _add_request(request, output, known)
        if not count % _YIELD_EVERY:
            await asyncio.sleep(0)


def _add_request(request: Request, output: Output, known: Container[str]) -> None:
    is_special = request.dont_filter or request.body or request.session
    is_page = request.method == "GET" and not isinstance(request, _KEYED_APART)
    if request.url in known and is_page and not is_special:
        output.duplicates += 1
    else:
        output.add_request(request)


def _call_for(name: str, task: Task, private: bool, role: Role) -> Call:
    # Only a page from a private address may lead to one.
    return Call(name, task.url, private, task.spec.session, task.url, task.depth + 1, role)
