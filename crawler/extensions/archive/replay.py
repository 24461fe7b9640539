"""`--replay`: archives stand in for the sites, and no request leaves."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Collection
from itertools import chain

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.engine.extension import Attempt, Ending, Extension, Output, RunOptions, Services
from crawler.extensions.archive import dropped, matching, secrets
from crawler.extensions.archive.gate import IDENTITY, OpenGate
from crawler.extensions.archive.index import Answer, Index
from crawler.extensions.archive.playback import Playback, missing
from crawler.extensions.archive.routes import Routes
from crawler.extensions.archive.stream_playback import StreamPlayback
from crawler.extensions.site.views import Trail
from crawler.fetch.transport.protocol import Connect, Connection, RawRequest, RawResponse, Send
from crawler.model import urls
from crawler.model.errors import CrawlError, Failure
from crawler.model.spec import Spec
from crawler.model.task import ROBOTS, Role, Task
from crawler.scheduler.outcomes import DISALLOWED, Outcome, Skip
from crawler.scheduler.proxies.identities import Identity
from crawler.scheduler.robots.robots_txt import RobotsTxt, decode, whole_lines
from crawler.store.protocol import Store

_NOT_THERE = "The archive has no answer to it"
_RULES = Role("an archived robots.txt", False, False, False, False, uses_cache=False)
_REMEMBERED_RULES = 256

log = logging.getLogger("crawler")


class Replay(Extension):
    identity = IDENTITY

    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._index = Index(options.replay)
        weakref.finalize(self, self._index.close)  # `close` may be followed by another `start`
        self._routes, self._direct = Routes(), Identity("direct")
        self._rules: dict[str, RobotsTxt] = {}  # by origin

    async def open(self, store: Store) -> None:
        await self._index.build()
        for damage in () if self.options.worker else self._index.damage:
            log.warning("%s; only what comes before it is used", damage)

    def start(self, services: Services) -> None:
        super().start(services)
        self.stand_in = OpenGate(services, self._has_by_http)

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        return CrawlError("; ".join(self._index.damage)) if self._index.damage else error

    def has_answer(self, task: Task) -> bool:
        return True

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        task = attempt.task
        answer = self._find(task, request)
        if not answer and task.role is ROBOTS:  # a `self.fetch` that is retried has a permit
            return RawResponse(404, CIMultiDictProxy(CIMultiDict()))

        async def connect(request: RawRequest, _: Connect) -> Connection:
            if not answer:
                raise missing(_NOT_THERE)
            kind = StreamPlayback if answer.stream and request.takes_over else Playback
            return kind(self._index, answer, request)

        request.via, request.identity = connect, self._direct
        request.public_only &= not answer  # a record has no address to be kept from
        if isinstance(result := await send(request), RawResponse):
            result.private &= task.trusted
            self.services.count("archive:read", task.role.for_spider)
        return result

    async def review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        """What the archived crawl left out is not missing."""
        if outcome.cause != "not_archived" or outcome.words != _NOT_THERE:
            return None
        if not await self._robots_allow(attempt.task):
            return DISALLOWED
        if pattern := self._dropped_pattern(attempt.task):
            return Skip("view", f"URLs like {pattern} gave the archived crawl nothing new")
        return None

    def on_output(self, output: Output) -> None:
        rows = output.entry.rows
        for place, (keys, row) in enumerate(rows):
            if row.due:  # a request's `delay`
                rows[place] = keys, row._replace(due=0)

    def _find(self, task: Task, request: RawRequest) -> Answer | None:
        spec, part = task.spec, request.headers.get("Range", "")
        url = self._hide(request.url)
        passwords = self._passwords_of(request.method, url, request.body, part)
        key = matching.key_of(request.method, url, request.body, part, passwords)
        if task.hops:
            passwords = self._passwords_of(spec.method, spec.url, spec.body, "")
        route, turn = self._routes.of(task, request, passwords, self._hide)
        return self._index.find(key, matching.visitor_of(task), chain(route, turn))

    def _passwords_of(self, method: str, url: str, body: bytes, part: str) -> Collection[str]:
        """A name that is a password's in one form is a page number's in another."""
        if not (body and (known := self._index.passwords)):
            return ()
        return known if self._index.has(matching.key_of(method, url, body, part, known)) else ()

    def _hide(self, url: str) -> str:
        """With its password masked, if that is how it was recorded."""
        if not (known := self._index.url_passwords):
            return url
        masked = secrets.mask_url(url, lambda name, _: name in known)
        return masked if masked != url and self._index.has(matching.key_of("GET", masked)) else url

    def _dropped_pattern(self, task: Task) -> str | None:
        trail = Trail.of(task.spec.meta)
        patterns = filter(None, (trail.pattern, trail.namespace))
        return next(
            (one for one in patterns if dropped.digest_of(one) in self._index.dropped), None
        )

    def _has_by_http(self, task: Task) -> bool:
        url = task.spec.or_http and not task.hops and urls.clean(f"http{task.url[5:]}")
        return bool(url and self._index.has(matching.key_of(task.method, url)))

    async def _robots_allow(self, task: Task) -> bool:
        settings, origin = self.services.scheduler.settings, urls.locate(task.url)[0]
        if not (settings.config.robots and task.role.for_spider):
            return True
        if (rules := self._rules.get(origin)) is None:
            asking = Task(spec=Spec(f"{origin}/robots.txt"), role=_RULES)
            try:
                body = (await self.services.fetch(asking)).body
            except Failure:
                body = b""
            if len(self._rules) >= _REMEMBERED_RULES:
                self._rules.clear()
            rules = self._rules[origin] = RobotsTxt(decode(whole_lines(body)), settings.agent_token)
        return rules.allows(task.url)
