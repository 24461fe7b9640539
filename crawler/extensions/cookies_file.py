"""`--cookies`: a crawl begins with the cookies that a browser has exported."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from pathlib import Path

from crawler.engine.extension import Ending, Extension, RunOptions, Services
from crawler.fetch.cookies.exported import read_export
from crawler.fetch.cookies.jar import Cookies
from crawler.fetch.cookies.rfc6265 import Cookie
from crawler.model import urls
from crawler.model.errors import CrawlError
from crawler.model.keys import digest
from crawler.store.protocol import Store

_GIVEN = "cookies:given "  # a namespace: the digest of what each jar was given for each domain

log = logging.getLogger("crawler")


async def has_given_cookies(store: Store) -> bool:
    return bool((await store.namespaces(_GIVEN))[0])


class GivenStorage:
    """The export's localStorage. Each owner gets it once, as with the cookies."""

    def __init__(self, services: Services, path: str | None) -> None:
        self._services = services
        self._origins = read_export(Path(path)).local_storage if path else {}
        self._checked: set[str] = set()

    async def take(self, owner: str, origin: str) -> dict[str, str]:
        key = f"{owner} {origin}"
        if not (items := self._origins.get(origin)) or key in self._checked:
            return {}
        given = await self._services.store.look_up(_GIVEN, [key])
        version, is_first = digest(ascii(items).encode()), key not in self._checked
        self._checked.add(key)
        if not is_first or given.get(key) == version:
            return {}
        self._services.save(_GIVEN, key, version)
        return items


class CookiesFile(Extension):
    """A jar gets them once, so that the site can renew them. A new export replaces them."""

    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._path = Path(options.settings.config.cookies_file or "")
        self._cookies: defaultdict[str, list[Cookie]] = defaultdict(list)
        for cookie in read_export(self._path).cookies:
            self._cookies[cookie.domain].append(cookie)

    def start(self, services: Services) -> None:
        super().start(services)
        self._checked: set[str] = set()
        services.jar.on_open = self._give

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if not await has_given_cookies(store):
            log.warning("%s has no cookie for a host of this crawl, so none was sent", self._path)
        return error

    async def _give(self, held: Cookies, host: str, owner: str) -> None:
        services = self.services
        for domain in filter(self._cookies.__contains__, urls.with_parents(host)):
            cookies, key, now = self._cookies[domain], f"{owner} {domain}", services.now()
            # A block empties the jar of a rotating proxy.
            was_emptied = not owner.startswith("direct") and not held.all(now)
            if key in self._checked and not was_emptied:
                continue
            version = digest(ascii(cookies).encode())
            given = await services.store.look_up(_GIVEN, [key])
            if was_emptied or (key not in self._checked and given.get(key) != version):
                for cookie in cookies:
                    held.put(cookie, now)
                services.save(_GIVEN, key, version)
            if key not in self._checked and all(one.expired(time.time()) for one in cookies):
                log.warning("%s: the cookies for %s have expired", self._path, domain)
            self._checked.add(key)
