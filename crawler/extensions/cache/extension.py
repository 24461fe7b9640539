"""`--cache` answers from what is stored, and `--revalidate` asks whether that still holds."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.engine.extension import Attempt, Ending, Extension, Services
from crawler.extensions.cache import misses, visitors
from crawler.extensions.cache.answers import Answers, Key, Stored, is_cacheable, key_of
from crawler.extensions.cache.cookies import Meanings
from crawler.extensions.cache.visitors import Visitor
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError
from crawler.model.task import Task
from crawler.scheduler.outcomes import Outcome
from crawler.store.catalog import is_server
from crawler.store.protocol import Store

log = logging.getLogger("crawler")


class Cache(Extension):
    identity = "cache"

    async def open(self, store: Store) -> None:
        self._open_answers().close()  # workers that all created the file would find it locked

    def start(self, services: Services) -> None:
        super().start(services)
        self._answers, self._meanings = self._open_answers(), Meanings(services)
        self._keys = WeakKeyDictionary[Task, Key]()  # of each request's last answer

    async def close(self) -> None:
        self._answers.close()

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if why := misses.explain(await store.counts()):
            log.info("%s", why, extra={"event": "cache"})
        return error

    def has_answer(self, task: Task) -> bool:
        if self.options.cache != "replay" or task.skips_cache or not is_cacheable(task):
            return False
        return self._answers.has(self._request_key(task))

    async def answer(self, task: Task) -> RawResponse | None:
        services, settings = self.services, self.services.scheduler.settings
        outgoing = await services.after_on_request(task)
        task.skips_cache = True  # unless it has an answer, or it would come back for ever
        if outgoing is None:
            return None
        for identity, headers in (await services.headers(task, outgoing)).items():
            visitor, key = await self._identify(task, settings, outgoing, headers)
            if isinstance(stored := self._find(task, key, visitor, outgoing, headers), Stored):
                if outgoing.uses_jar:
                    await self._meanings.replay(task, visitor, identity, stored.answer, stored.at)
                services.count("cache:hits")
                services.count("cache:age", int(services.now() - stored.at))
                self._keys[task], task.skips_cache = key, False
                return stored.answer
        return None

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        task, headers = attempt.task, request.headers
        outgoing = replace(self.services.outgoing(task), url=request.url, body=request.body)
        visitor, key = await self._identify(task, attempt.settings, outgoing, headers)
        self._keys[task] = key
        found = self._find(task, key, visitor, outgoing, headers)
        # On other methods a condition means "act only if", and the answer is a 412.
        may_ask = self.options.cache == "revalidate" and task.method in ("GET", "HEAD")
        conditions = found.conditions() if may_ask and isinstance(found, Stored) else {}
        headers.update(conditions)
        if visitors.may_log_in(task):
            visitor = self._spend_sessions(task, visitor)
        if not isinstance(raw := await send(request), RawResponse):
            return raw
        cookies = await self._meanings.of(task, list(visitor.cookies))
        if cookies != visitor.cookies:  # a login has overtaken it, so its visitor is not known
            del self._keys[task]
        self._meanings.learn(task, replace(visitor, cookies=cookies), raw)
        if isinstance(found, Stored):
            if conditions and raw.status == 304:
                self.services.count("cache:unchanged")
                return found.refreshed(raw)
            found = (
                misses.CHANGED if conditions else misses.NO_VALIDATOR if may_ask else misses.SKIPPED
            )
        if task.role.uses_cache and not task.attempts:
            self.services.count(misses.counter(found))
        return raw

    def on_exchange(self, attempt: Attempt, outcome: Outcome) -> None:
        assert attempt.raw
        if is_cacheable(attempt.task) and (key := self._keys.get(attempt.task)):
            self._answers.put(key, attempt.raw, outcome, self.services.now())

    def on_rejected(self, task: Task) -> None:
        if key := self._keys.get(task):
            self._answers.forget(key)
        self._answers.forget_redirects(self._request_key(task))

    def _open_answers(self) -> Answers:
        location = self.options.settings.config.store
        return Answers(Path(".crawl" if is_server(location) else location).expanduser())

    def _request_key(self, task: Task) -> str:
        return key_of(task, self.services.scheduler.settings, self.services.outgoing(task).login)

    async def _identify(
        self, task: Task, settings: Settings, outgoing: Outgoing, headers: Mapping[str, str]
    ) -> tuple[Visitor, Key]:
        cookies = await self._meanings.of(task, visitors.sent_cookies(headers))
        visitor = visitors.identify(task, settings, outgoing, headers, cookies)
        return visitor, Key(key_of(task, settings, outgoing.login), visitor.id)

    def _find(
        self, task: Task, key: Key, visitor: Visitor, outgoing: Outgoing, headers: Mapping[str, str]
    ) -> Stored | str:
        """The answer that suits a request, or why there is none."""
        if not is_cacheable(task):
            return misses.UNSAFE
        if not (stored := self._answers.get(key)):
            return misses.other_visitor(visitor) if self._answers.has(key.request) else misses.NEW
        if not stored.suits(headers):
            return misses.VARIES
        wants = outgoing.wants_body
        if stored.lacks_body(task) and (wants is None or wants(stored.answer.headers)):
            return misses.NO_BODY
        return stored

    def _spend_sessions(self, task: Task, visitor: Visitor) -> Visitor:
        """A site may log a visitor in under the session id that a page has set in passing.

        So that id is a credential from now on, and no later run may get it from a stored answer.
        """
        cookies = dict(visitor.cookies)
        for cookie, marks in visitor.cookies.items():
            if not marks and visitors.may_name_a_session(cookie):
                cookies[cookie] = visitors.itself(cookie)
                self._meanings.set(task, cookie, cookies[cookie])
                self._answers.forget_those_that_set("=".join(cookie))
        return replace(visitor, cookies=cookies)
