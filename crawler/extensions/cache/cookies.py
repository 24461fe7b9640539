"""What each of a job's cookies stands for, and the setting of those that stored answers hold."""

from __future__ import annotations

import re

from crawler.engine.extension import Services
from crawler.extensions.cache.visitors import Marks, Pair, Visitor, cookies_set, itself, mark
from crawler.fetch.cookies.jar import owner_name
from crawler.fetch.cookies.rfc6265 import Cookie, parse_cookie_date
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.task import Task

_NAMESPACE = "cache:cookies"
_REMEMBERED = 20_000


class Meanings:
    """They are kept with the job, as its cookies are. One that is not there stands for itself."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._recent: dict[str, Marks] = {}
        self._replayed: dict[tuple[str, str, str], Pair] = {}  # the last, by owner, host and name

    async def of(self, task: Task, cookies: list[Pair]) -> dict[Pair, Marks]:
        keys = {cookie: _key(task, cookie) for cookie in cookies}
        found = {key: self._recent[key] for key in keys.values() if key in self._recent}
        if unknown := {key: cookie for cookie, key in keys.items() if key not in found}:
            saved = await self._services.store.look_up(_NAMESPACE, list(unknown))
            for key, cookie in unknown.items():
                marks = Marks(saved[key].split()) if key in saved else itself(cookie)
                found[key] = self._recent.get(key, marks)  # an answer may have come meanwhile
                self._remember(key, found[key])
        return {cookie: found[key] for cookie, key in keys.items()}

    def set(self, task: Task, cookie: Pair, marks: Marks) -> None:
        key = _key(task, cookie)
        if self._recent.get(key) != marks:
            self._remember(key, marks)
            self._services.save(_NAMESPACE, key, " ".join(sorted(marks)))

    def learn(self, task: Task, visitor: Visitor, answer: RawResponse) -> None:
        """From an answer that the site has just given."""
        for _, cookie, marks in cookies_set(task, visitor, answer):
            self._replace(task, visitor, cookie, marks)

    async def replay(
        self, task: Task, visitor: Visitor, identity: str, answer: RawResponse, at: float
    ) -> None:
        """Set a stored answer's cookies, but never put an old value in place of a live one."""
        host, owner = urls.locate(task.url)[1], owner_name(identity, task.spec.session)
        jar, now = await self._services.jar.open(host, owner), self._services.now()
        if task.spec.cookies and not task.hops:  # sending the request would have kept them
            for name, value in task.spec.restored("cookies").items():
                jar.put(Cookie(name, value, host), now)
        at = parse_cookie_date(answer.headers.get("Date", "")) or at  # Expires goes by that clock
        for header, cookie, marks in cookies_set(task, visitor, answer):
            place, held = (owner, host, cookie[0]), visitor.of_name(cookie[0])
            if marks not in held.values() or self._replayed.get(place) in held:
                self._replayed[place] = cookie
                self._replace(task, visitor, cookie, marks)
                jar.take([_with_its_lifetime(header, at)], task.url, now)

    def _replace(self, task: Task, visitor: Visitor, cookie: Pair, marks: Marks) -> None:
        for old in visitor.of_name(cookie[0]).keys() - {cookie}:
            self._services.save(_NAMESPACE, _key(task, old), None)
        self._recent.pop(_key(task, cookie), None)
        self.set(task, cookie, marks)

    def _remember(self, key: str, marks: Marks) -> None:
        self._recent[key] = marks
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]


def _key(task: Task, cookie: Pair) -> str:
    return mark(task.spec.session, *cookie)


def _with_its_lifetime(header: str, at: float) -> str:
    """A cookie lasts as long from now as it did from when its answer was stored."""
    expires = re.search(r";\s*expires\s*=([^;]*)", header, re.IGNORECASE)
    date = parse_cookie_date(expires[1]) if expires else None
    has_age = re.search(r";\s*max-age\s*=", header, re.IGNORECASE)
    return header if date is None or has_age else f"{header}; Max-Age={int(date - at)}"
