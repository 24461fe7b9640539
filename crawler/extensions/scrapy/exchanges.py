"""Takes each try at a request through the downloader middlewares: out to our engine, and back."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import scrapy
from scrapy import signals
from scrapy.exceptions import IgnoreRequest
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.datatypes import SequenceExclude
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message

from crawler.engine.extension import Attempt, Services
from crawler.extensions.scrapy import playwright_pages, versions
from crawler.extensions.scrapy.middlewares import Middlewares, Result, Stretch
from crawler.extensions.scrapy.responses import as_decoded, exception_for, to_raw, to_scrapy
from crawler.model.errors import CrawlError, Failure, Retry
from crawler.model.task import FROM_HOOK, PROBE, Task
from crawler.scheduler.outcomes import FAILURES, REPLACED, Kind, Outcome, Skip
from crawler.scheduler.retry.attempts import may_resend
from crawler.scheduler.retry.backoff import backoff
from crawler.spider.request import Request, from_spec
from crawler.spider.response import Response

if TYPE_CHECKING:
    from crawler.extensions.scrapy.bridge import Bridge

_NO_ANSWER = ("redirect_loop", "offsite", "robots", "private", "render", "diverted")
# A request that must not be repeated ends for one of these only if no site has acted on it.
_NOT_ACTED_ON = ("exhausted", "host_down")
_NOT_RESENT = "a middleware asked to send it again; if that is safe, set CRAWL_SAFE_POSTS"
_IGNORED = Skip("ignored", "A middleware has ignored it")
_LOCAL_SCHEMES = ("data:", "file:")


@dataclass(slots=True)
class Exchange:
    request: scrapy.Request  # as the middlewares left it
    result: Result | None = None  # so far. With none, it is to be sent or on its way
    rest: Stretch | None = None  # the middlewares that have yet to see the result, if not all
    is_sent: bool = False
    by_handler: scrapy.http.Response | Exception | None = None
    document: Response | None = None  # of a page that is being rendered
    wait: float = 0.0  # for a request that a middleware puts in its place
    is_recovered: bool = False  # a middleware has made a page or another request of a failure
    challenge: str | None = None  # what is wrong with the answer, if it is one
    cookie: str | None = None  # the header, as it was sent
    began: float = field(default_factory=time.monotonic)
    end: Response | Failure | None = None  # of a download
    target: tuple[str, str] | None = None  # its URL and method before the middlewares had it

    def leave(self, cookie: str | None) -> None:
        """A middleware's own download keeps its exchange from try to try."""
        self.result = self.rest = self.challenge = None
        self.cookie = cookie


class Exchanges:
    def __init__(self, bridge: Bridge, middlewares: Middlewares) -> None:
        self._bridge, self._middlewares, self._requests = bridge, middlewares, bridge.requests
        self._by_task = WeakKeyDictionary[Task, Exchange]()
        self._processed: set[scrapy.Request] = set()  # downloads that the middlewares have seen
        self._chance = Random()

    def of(self, task: Task) -> Exchange | None:
        if task.role is FROM_HOOK and not task.hops and task not in self._by_task:
            # A middleware's own download, which goes past `on_request`.
            held = self._requests.from_ours(from_spec(task.spec, self._bridge))
            self._by_task[task] = Exchange(held, is_sent=True)
        return self._by_task.get(task)

    async def restored(self, task: Task) -> Exchange:
        """Also for a request that has gone past `on_request`, as one from the cache does."""
        return self.of(task) or self._by_task.setdefault(task, Exchange(await self._restore(task)))

    async def begin(self, task: Task, ours: Request) -> Exchange:
        """The way out. Afterwards the exchange has a result, unless it is to be sent."""
        self._by_task.pop(task, None)  # if this fails, an earlier hop's must not stand for it
        theirs = await self._restore(task, ours)
        exchange = self._by_task[task] = Exchange(theirs, target=(theirs.url, theirs.method))
        if not task.is_transient:
            self._count_turn(task, theirs)
        if task.attempts and not task.hops and task.role.for_spider:
            self._count_retry(task)
        if theirs not in self._processed:
            exchange.result = await self._middlewares.process_request(theirs)
        if exchange.result is None and theirs.meta.get("playwright") and not ours.render:
            # A middleware asked for it, and only a queued request can be rendered.
            exchange.result = theirs.replace(dont_filter=True)
        if exchange.result is None:
            exchange.is_sent = True
            self._bridge.signal(signals.request_reached_downloader, request=theirs)
        elif task.role is PROBE:
            del self._by_task[task]  # it is sent all the same
        return exchange

    async def review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        """Show a redirect or a failure to the middlewares that come before our handling of it."""
        task, is_redirect = attempt.task, outcome.kind is Kind.REDIRECT
        if outcome.wanted or not (is_redirect or outcome.kind in FAILURES):
            return None
        if not task.role.for_spider or not (exchange := self.of(task)):
            return None
        exchange.challenge = outcome.words if outcome.cause == "challenge" else None
        failure = versions.download_error(outcome.cause, outcome.words)
        came = self._arrived(exchange, attempt.response, failure)
        split = self._middlewares.at_redirects if is_redirect else self._middlewares.at_retries
        request = exchange.request
        made = exchange.result = await self._bridge.services.call_for(
            task, "process_response", outcome.private, lambda: split.near.run(request, came)
        )
        exchange.rest = split.far if isinstance(made, scrapy.http.Response) else self._none
        if made is came and isinstance(made, Exception):
            exchange.rest = split.far_for_errors
            return None
        if isinstance(made, Exception):
            return _IGNORED if isinstance(made, IgnoreRequest) else REPLACED
        if isinstance(made, scrapy.Request):
            if _repeats(made, request) and not may_resend(task, outcome):
                exchange.result = came  # as if the middleware had given up
                return None
            exchange.wait = self._backoff(attempt, made) if outcome.kind is Kind.TRANSIENT else 0
        elif exchange.challenge:
            return None if Services.is_challenge(to_raw(made)) else REPLACED
        elif made.status == outcome.status:
            if is_redirect and (location := made.headers.get("Location")):
                outcome.location = location.decode(errors="surrogateescape")
            return None
        return REPLACED

    async def end(self, end: Response | Failure) -> Exchange:
        """The rest of the way back. The result is then what Scrapy's engine would be given."""
        task = Services.task_of(end)
        exchange = await self.restored(task)
        is_failure, request = isinstance(end, Failure), exchange.request
        if isinstance(end, Failure):
            await self._note_failure(exchange, task, end)
        elif exchange.result is None:
            exchange.result = self._arrived(exchange, end, None)
        came = exchange.result
        assert came is not None
        if exchange.cookie and self._requests.uses_cookies(request):
            request.headers["Cookie"] = exchange.cookie.encode(errors="surrogateescape")
        made = await (exchange.rest or self._middlewares.back).run(request, came)
        if exchange.challenge:
            made = _unless_challenge(made, exchange.challenge, task.is_transient)
        exchange.result, exchange.rest = made, self._none
        if isinstance(made, scrapy.Request) and self._repeats_unsafely(made, exchange, end):
            if not is_failure:
                exchange.result = versions.download_error("", f"It was not resent: {_NOT_RESENT}")
                raise Retry(_NOT_RESENT)  # which the engine turns into an `unsafe` dead letter
            if exchange.challenge:
                came = _unless_challenge(came, exchange.challenge, task.is_transient)
            made = exchange.result = came  # it has its letter
        self._received(made, request)
        is_page = isinstance(made, scrapy.http.Response) and 200 <= made.status < 300
        exchange.is_recovered = is_failure and (is_page or isinstance(made, scrapy.Request))
        return exchange

    async def download(self, request: scrapy.Request) -> scrapy.http.Response:
        """`engine.download_async`."""
        first, wait, end = request, 0.0, None
        while True:
            if (result := await self._middlewares.process_request(request)) is None:
                exchange = await self._fetch(request, wait)
                result, wait, end = exchange.result, exchange.wait, exchange.end
            else:
                result = self._received(await self._middlewares.back.run(request, result), request)
            if not isinstance(result, scrapy.Request):
                self._bridge.media.downloaded(first, result, end)
            if isinstance(result, Exception):
                raise result
            if isinstance(result, scrapy.http.Response):
                return result
            assert result
            request = result

    async def _fetch(self, request: scrapy.Request, wait: float) -> Exchange:
        ours = self._requests.to_ours(request, in_memory=True)
        ours.delay = wait
        self._processed.add(request)
        end: Response | Failure
        try:
            try:
                end = await self._bridge.fetch(ours)
            except Failure as failure:
                end = failure
            if not isinstance(end._task, Task):  # it was refused before it had a turn
                assert isinstance(end, Failure)
                error = exception_for(end)
                return Exchange(request, await self._middlewares.back.run(request, error), end=end)
            (exchange := await self.restored(end._task)).end = end
            try:
                await self.end(end)
            except Retry:
                return exchange
        finally:
            self._processed.discard(request)
            self._requests.finish(ours)
        is_page = isinstance(end, Response) and _is_response(exchange.result)
        if is_page and _is_for_a_file(request) and self._bridge.services.is_login_wall(end):  # type: ignore[arg-type]
            exchange.result = versions.download_error("", "It was redirected to a login form")
        return exchange

    def _received(self, result: Result, request: scrapy.Request) -> Result:
        if isinstance(result, scrapy.http.Response):
            result.request = result.request or request
            self._bridge.signal(signals.response_received, response=result, request=result.request)
        return result

    @property
    def _none(self) -> Stretch:
        return self._middlewares.none

    async def _note_failure(self, exchange: Exchange, task: Task, failure: Failure) -> None:
        """Give the exchange a result, unless it has the one that the request ended for."""
        request, response = exchange.request, failure.response
        if task.is_invalid and task.start and request.url.startswith(_LOCAL_SCHEMES):
            result = await self._middlewares.process_request(request)
            exchange.result = result or await self._read_local(request)
        elif failure.reason in _NO_ANSWER and not isinstance(exchange.result, scrapy.Request):
            exchange.result, exchange.rest = exception_for(failure), None
        elif exchange.result is None:
            status = task.attempts[-1].status if task.attempts else None
            if not response and status and self._requests.is_error(request, status):
                # Its domain was given up after the answer's body had gone.
                response = Response(task.url, status=status, request=failure.request)
            page = None if task.met_challenge else response
            exchange.result = self._arrived(exchange, page, exception_for(failure))
        if failure.reason == "exhausted" and self._middlewares.retries(request):
            self._bridge.stats.inc_value("retry/max_reached")

    async def _read_local(self, request: scrapy.Request) -> Result:
        try:
            return await self._bridge.handlers.download(request)
        except CrawlError:
            raise
        except Exception as error:
            return error

    def _arrived(
        self, exchange: Exchange, response: Response | None, failure: Exception | None
    ) -> scrapy.http.Response | Exception:
        """What Scrapy's downloader would have given."""
        request, own = exchange.request, exchange.by_handler
        if exchange.is_sent:
            request.meta["download_latency"] = time.monotonic() - exchange.began
            self._bridge.signal(signals.request_left_downloader, request=request)
        if response is None:
            assert failure
            return own if isinstance(own, Exception) else failure
        if request.meta.get("playwright"):
            playwright_pages.mark_rendered(theirs := to_scrapy(response, request), request)
        elif isinstance(own, scrapy.http.Response):
            theirs = as_decoded(own, response.body)
        else:
            theirs = to_scrapy(response, request)
        self._bridge.signal(signals.response_downloaded, response=theirs, request=request)
        return theirs

    async def _restore(self, task: Task, ours: Request | None = None) -> scrapy.Request:
        first = ours if ours and not task.hops else from_spec(task.spec, self._bridge)
        request = self._requests.from_ours(first)
        for hop in task.hops:
            answer = scrapy.http.Response(request.url, hop.status, {"Location": hop.url})
            made = await self._middlewares.redirect.run(request, answer)
            if isinstance(made, Exception):
                raise made
            request = made if isinstance(made, scrapy.Request) else request.replace(url=hop.url)
        if task.attempts:
            # Their own retry middlewares read this, and so add no round of tries to ours.
            retries = len(task.attempts) - (ours is None)
            if retries > request.meta.get("retry_times", 0):
                request.meta["retry_times"] = retries
        return request

    def _count_turn(self, task: Task, request: scrapy.Request) -> None:
        """In Scrapy, each redirect and each retry is a request that passes the scheduler."""
        count = self._bridge.stats.inc_value
        count("scheduler/dequeued")
        count("scheduler/dequeued/memory")
        if task.hops or task.attempts:
            self._bridge.count_queued(1)
            self._bridge.signal(signals.request_scheduled, request=request, dont_log=IgnoreRequest)

    def _count_retry(self, task: Task) -> None:
        count, last = self._bridge.stats.inc_value, task.attempts[-1]
        error = versions.download_error((last.error or "").partition(":")[0], "")
        status = last.status and response_status_message(last.status)
        count("retry/count")
        count(f"retry/reason_count/{status or global_object_name(type(error))}")

    def _backoff(self, attempt: Attempt, retry: scrapy.Request) -> float:
        domain = self._bridge.services.scheduler.domain_name(attempt.task)
        earlier = max(retry.meta.get("retry_times", 1) - 1, 0)
        return backoff(attempt.settings.limits(domain).retry, earlier, 0, self._chance)

    @staticmethod
    def _repeats_unsafely(new: scrapy.Request, exchange: Exchange, end: Response | Failure) -> bool:
        """Whether a middleware's request is one that the site may have acted on already."""
        if Services.task_of(end).repeatable or end.status == 429 or not exchange.is_sent:
            return False
        if isinstance(end, Failure) and end.reason in (*_NOT_ACTED_ON, REPLACED.reason):
            return False
        return _repeats(new, exchange.request)


def _repeats(new: scrapy.Request, old: scrapy.Request) -> bool:
    return (new.method, new.body) == (old.method, old.body)


def _unless_challenge(result: Result, words: str, is_download: bool) -> Result:
    """Middlewares may see a challenge and get the page some other way, but no callback sees it."""
    if not (isinstance(result, scrapy.http.Response) and Services.is_challenge(to_raw(result))):
        return result
    # A media pipeline would say nothing of an HttpError.
    if result.status >= 400 and not is_download:
        return HttpError(result, words)
    return versions.download_error("challenge", words)


def _is_response(result: Result | None) -> bool:
    return isinstance(result, scrapy.http.Response)


def _is_for_a_file(request: scrapy.Request) -> bool:
    """Only a media pipeline that follows redirects marks its requests so."""
    return isinstance(request.meta.get("handle_httpstatus_list"), SequenceExclude)
