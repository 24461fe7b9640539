"""Sends what a page asks for through the scheduler, like any other request."""

from __future__ import annotations

import asyncio
import functools
import logging
from weakref import WeakKeyDictionary

from crawler.engine.extension import Services
from crawler.extensions.render.cookies import CookieSync
from crawler.extensions.render.http_cache import CALLS, HttpCache
from crawler.extensions.render.resource import RESOURCE, STREAM, Resource
from crawler.extensions.render.storage import Storage
from crawler.extensions.render.visit import (
    STREAMS,
    BrowserCookies,
    Changes,
    Items,
    RenderFailed,
    SubRequest,
)
from crawler.fetch.cookies.jar import owner_name
from crawler.fetch.cookies.rfc6265 import is_same_site
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.errors import Failure
from crawler.model.masking import mask_text
from crawler.model.sites import site_of
from crawler.model.spec import SAFE_METHODS, Spec
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import REDIRECTS
from crawler.scheduler.proxies.identities import IDENTITY_LOST
from crawler.scheduler.redirects import next_hop
from crawler.scheduler.retry.attempts import mark_safe_post
from crawler.spider.response import Response

MAX_PAGE_BYTES = 256 * 2**20  # of all that one page loads
OTHER_DOMAIN_WAIT = 5.0  # for an answer from another domain, apart from waiting for its rate
OTHER_DOMAIN_WAIT_IN_ALL = 60.0
LONGEST_PAUSE = 30.0  # of a page's own domain; for a longer one, the page gives up its tab

_LOOK_EVERY = 0.25
_TRANSIENT = ("exhausted", "host_down", "unsafe", "too_large", "forbidden", "not_archived")
_NOT_ACTED_ON = ("exhausted", "host_down", IDENTITY_LOST)  # it was never sent, or was refused
_ESSENTIAL = (*CALLS, "script", "preflight")
# Our client sets these itself.
_NOT_PASSED_ON = ("cookie", "user-agent", "accept-encoding", "host", "connection", "content-length")

log = logging.getLogger("crawler")


class Gateway:
    """What the pages of one run share."""

    def __init__(self, services: Services, is_replay: bool) -> None:
        self.is_replay = is_replay  # so no site can act on anything
        self.scheduler, self.scope = services.scheduler, services.scope
        self.fetch, self.now = services.fetch, services.now
        self.cookies, self.cache = CookieSync(services.jar, services.now), HttpCache()
        self.storage, self.record_acted = Storage(services), services.record_acted
        self.resources = WeakKeyDictionary[Task, Resource]()
        self.loading: dict[str, asyncio.Future[Response]] = {}  # files that other pages may share
        self.has_warned = False


class PageNetwork:
    def __init__(
        self, gateway: Gateway, page: Task, identity: str, trusted: bool, timeout: float | None
    ) -> None:
        self.requests = 0
        self.has_navigated = False  # another document has replaced the first
        # If it failed only because it would have had to wait too long: when to try it again.
        self.postponed_until: float | None = None
        # Until `act` has begun, nothing was done that a GET of the document does not do.
        is_plain_get = page.method in SAFE_METHODS and page.spec.idempotent is None
        self._may_repeat = page.repeatable or is_plain_get
        self._timeout = timeout  # the request's own
        self._actions: set[Task] = set()  # that must not be repeated, and may have been sent
        self._resources: list[Resource] = []
        self._gateway, self._page, self._identity = gateway, page, identity
        self._owner = owner_name(identity, page.spec.session)
        self._host, self._domain = urls.locate(page.url)[1], gateway.scheduler.domain_name(page)
        self.trusted = trusted
        self._led_to_by_public: set[str] = set()
        self._calls: dict[int, tuple[Response, SubRequest]] = {}
        self._troubled: set[Task] = set()  # to its own domain: still open, or failed at least once
        self._bytes = 0
        self._browser_cookies: BrowserCookies | None = None

    @property
    def calls(self) -> list[Response]:
        """The answers to its XHR and fetch calls, in the order in which those were made."""
        for response, request in self._calls.values():
            if request.stream:
                response.body = bytes(request.stream.received)
        return [self._calls[number][0] for number in sorted(self._calls)]

    @property
    def may_repeat(self) -> bool:
        return self._may_repeat and not self._page.acted_in

    def forbid_repeat(self) -> None:
        self._may_repeat = self._page.spec.repeatable

    def close(self, is_whole: bool) -> None:
        """Streams end with their page. So do the calls that a whole page has done without."""
        for resource in self._resources:
            if resource.asked.kind in STREAMS or resource.asked.stream or is_whole:
                resource.withdraw()

    async def stored(self, origin: str) -> Items:
        return await self._gateway.storage.items(self._owner, origin)

    async def store(self, origin: str, changes: Changes) -> None:
        await self._gateway.storage.change(self._owner, origin, changes)

    async def sync_cookies(self, cookies: BrowserCookies) -> None:
        self._browser_cookies = cookies
        await self._gateway.cookies.sync(cookies, self._host, self._owner)

    async def send(self, request: SubRequest) -> RawResponse | None:
        gateway, number = self._gateway, self.requests
        if (url := urls.clean(request.url)) is None:
            return None
        if request.is_navigation and gateway.scope.refuses_hop(self._page, url):
            return RawResponse(204, Response(url).headers)  # the page stays where it is
        if request.kind == "ping" and (self._page.attempts or self._page.crashes):
            return None  # an earlier try has sent its beacons, and no page reads their answers
        self.requests += 1
        if request.kind == "websocket" and self._browser_cookies:
            await self.sync_cookies(self._browser_cookies)  # the browser has added none itself
        task = self._task(request, url)
        if not (response := await self._answer(task, request)):
            return None
        if response._private and not (task.trusted or self._allows_private):
            return None  # it was stored for a page that may go there
        self._bytes += len(response.body)
        if self._bytes > MAX_PAGE_BYTES:
            raise RenderFailed(f"the page loads more than {MAX_PAGE_BYTES >> 20} MB")
        if response.status in REDIRECTS and (location := response.headers.get("Location")):
            # As with a link, only a private address may lead to another one.
            if not response._private and (hop := next_hop(task, response.status, location)):
                self._led_to_by_public.add(hop.url)
        elif request.kind in CALLS:
            self._calls[number] = response, request
        elif request.is_navigation:
            self.trusted &= response._private
            self.has_navigated |= response.status != 204
        if self._browser_cookies and "Set-Cookie" in response.headers:
            gateway.cookies.passed_on(self._browser_cookies, response)
        return RawResponse(response.status, response.headers, response.body)

    async def before_message(self, handshake: SubRequest) -> None:
        """A subscription cannot be told from an order, so a message counts as a POST does."""
        spec = Spec(urls.clean(handshake.url) or handshake.url, method="POST")
        mark_safe_post(spec, self._gateway.scheduler.settings)
        if not (spec.repeatable or self._page.spec.idempotent):
            await self._record_action(Task(spec=spec))

    @property
    def _allows_private(self) -> bool:
        return self._gateway.scheduler.settings.config.allow_private

    def _task(self, request: SubRequest, url: str) -> Task:
        page, sent = self._page, {name.lower(): value for name, value in request.headers.items()}
        headers = {n: v for n, v in request.headers.items() if n.lower() not in _NOT_PASSED_ON}
        if request.kind == "websocket":
            headers["Connection"] = "Upgrade"
        pairs = (pair.partition("=") for pair in sent.get("cookie", "").split("; ") if "=" in pair)
        resource = Resource(
            request,
            headers,
            {name: value for name, _, value in pairs},
        )
        # What is in the spec tells the answers in `--cache` apart.
        spec = Spec(url, method=request.method, body=request.body, session=page.spec.session)
        if "authorization" in sent:
            spec.headers = {"Authorization": sent["authorization"]}
        spec.timeout = self._timeout
        mark_safe_post(spec, self._gateway.scheduler.settings)
        trusted = self.trusted and url not in self._led_to_by_public
        role = STREAM if request.kind in STREAMS else RESOURCE
        task = Task(spec=spec, depth=page.depth, trusted=trusted, role=role, caller=page)
        self._gateway.resources[task] = resource
        if request.kind in (*CALLS, *STREAMS):
            self._resources.append(resource)
        if not (spec.repeatable or page.spec.idempotent or request.kind == "ping"):
            task.action = functools.partial(self._record_action, task)
        task.proxy = None if self._identity == "direct" else self._identity
        task.own_proxy = page.own_proxy
        task.anonymous = not is_same_site(urls.locate(url)[1], self._host)
        return task

    async def _record_action(self, task: Task) -> None:
        """From here on, another try at the page would send this again."""
        if task.is_abandoned or self._gateway.is_replay:
            return
        self._actions.add(task)
        self._page.acted_in = "script"
        # A callback that runs again would fetch its page again.
        if stored := self._page.caller if self._page.is_transient else self._page:
            stored.acted_in = "script"
            await self._gateway.record_acted(stored)

    def _is_own(self, task: Task, request: SubRequest) -> bool:
        """Of the page's domain, or what a page cannot do without from another host of its site."""
        if self._gateway.scheduler.domain_name(task) == self._domain:
            return True
        is_needed = request.kind in (*_ESSENTIAL, *STREAMS) or request.is_navigation
        return is_needed and site_of(urls.locate(task.url)[1]) == site_of(self._host)

    async def _answer(self, task: Task, request: SubRequest) -> Response | None:
        gateway, url = self._gateway, task.url
        is_own = self._is_own(task, request)
        request.is_to_other_domain = not is_own
        is_file = request.method == "GET" and request.kind not in (*CALLS, *STREAMS, "document")
        if is_file and (loading := gateway.loading.get(url)):
            await asyncio.wait([loading], timeout=None if is_own else OTHER_DOMAIN_WAIT)
        if response := gateway.cache.get(url, request, self._owner, gateway.now()):
            return response
        fetching = asyncio.ensure_future(gateway.fetch(task))
        if is_file:
            gateway.loading[url] = fetching
            fetching.add_done_callback(lambda _: gateway.loading.pop(url, None))
        if is_own:
            self._troubled.add(task)
        try:
            if not await self._arrives(fetching, task, is_own):
                return None
            response = fetching.result()
        except Failure as failure:
            if failure.reason in _NOT_ACTED_ON and task in self._actions:
                self._actions.remove(task)
                self._page.acted_in = "script" if self._actions else None
            request.is_lost |= failure.reason in _TRANSIENT
            is_missing = request.kind in STREAMS and failure.reason == "not_archived"
            if is_own and (request.kind in _ESSENTIAL or request.is_navigation or is_missing):
                self._check_whole(failure)
            return failure.response  # type: ignore[no-any-return]
        finally:
            fetching.cancel()
            if not task.attempts:
                self._troubled.discard(task)
        if task.role.uses_cache:
            gateway.cache.put(url, request, self._owner, response, gateway.now())
        return response

    async def _arrives(self, fetching: asyncio.Future[Response], task: Task, is_own: bool) -> bool:
        """Wait for an answer. False if it is from another domain, and takes too long."""
        scheduler, waited, in_all = self._gateway.scheduler, 0.0, 0.0
        while not (await asyncio.wait([fetching], timeout=_LOOK_EVERY))[0]:
            now, domain = self._gateway.now(), scheduler.domains.get(scheduler.domain_name(task))
            if is_own:
                if self.may_repeat and domain and domain.waits_until > now + LONGEST_PAUSE:
                    raise self._leave_for_pause(domain)
                continue
            # A healthy domain's queue is our own limit at work, and not its slowness.
            is_paced = domain and task in domain.transient and domain.is_serving(now)
            waited, in_all = waited + _LOOK_EVERY * (not is_paced), in_all + _LOOK_EVERY
            if waited > OTHER_DOMAIN_WAIT or in_all > OTHER_DOMAIN_WAIT_IN_ALL:
                return False
        return True

    def _leave_for_pause(self, domain: Domain) -> RenderFailed:
        """A page that brought the pause about uses an attempt, or it could do so for ever."""
        if refused := next((task for task in self._troubled if task.attempts), None):
            url = mask_text(refused.url)
            return RenderFailed(f"its request for {url} failed, and its domain is paused")
        # Only the pause of the page's own domain holds the page back by itself.
        self.postponed_until = 0 if domain.name == self._domain else domain.waits_until
        return RenderFailed("its domain is paused")

    def _check_whole(self, failure: Failure) -> None:
        url = mask_text(failure.request.url)
        if failure.reason == IDENTITY_LOST or failure.reason in _TRANSIENT:
            if self.may_repeat and failure.reason == IDENTITY_LOST:
                self.postponed_until = 0
            raise RenderFailed(f"its request for {url} failed: {failure.explanation}")
        if not self._gateway.has_warned:
            self._gateway.has_warned = True
            log.warning("pages may be incomplete, because one could not load %s: %s", url, failure)
