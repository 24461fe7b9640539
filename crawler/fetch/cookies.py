"""Each identity's and session's cookies, kept with the job and loaded a site at a time."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import lru_cache

import msgspec

from crawler import urls
from crawler.policy.cookies import Cookie, cookies_for, parse_set_cookie
from crawler.store.protocol import Namespace
from crawler.task import encode

_MAX_COOKIES = 180  # for one owner on one domain
_MAX_DOMAINS = 8192

_decode = msgspec.json.Decoder(Cookie).decode

Owners = dict[str, dict[str, Cookie]]


class Jar:
    def __init__(
        self,
        load: Callable[[list[str]], Awaitable[list[Namespace]]],
        save: Callable[[str, str, str | None], None],
    ) -> None:
        self._load = load
        self._save = save
        self._domains: OrderedDict[str, Owners] = OrderedDict()

    async def open(self, host: str, owner: str) -> Cookies:
        """The cookies that one owner has for a host."""
        names, domains = _cookie_domains(host), self._domains
        found = {name: domains[name] for name in names if name in domains}
        if missing := [name for name in names if name not in found]:
            namespaces = await self._load([f"cookies:{name}" for name in missing])
            for name, namespace in zip(missing, namespaces, strict=True):
                found[name] = domains.setdefault(name, _owners(namespace))
            while len(domains) > _MAX_DOMAINS:
                domains.popitem(last=False)
        return Cookies(host, owner, found, self._save)

    def forget(self, domains: Collection[str]) -> None:
        """Read some domains' cookies anew, because another process may have changed them."""
        above = {name for domain in domains for name in _cookie_domains(domain)}
        below = tuple(f".{domain}" for domain in domains)
        for name in [n for n in self._domains if n in above or n.endswith(below)]:
            del self._domains[name]


class Cookies:
    __slots__ = ("_domains", "_host", "_owner", "_save")

    def __init__(
        self,
        host: str,
        owner: str,
        domains: dict[str, Owners],
        save: Callable[[str, str, str | None], None],
    ) -> None:
        self._host, self._owner, self._domains, self._save = host, owner, domains, save

    def header(self, url: str, defaults: dict[str, str], own: dict[str, str], now: float) -> str:
        """The Cookie header: what is held, over the `defaults` and under the request's `own`."""
        owner = self._owner
        held = [c for o in self._domains.values() if owner in o for c in o[owner].values()]
        if not (held or defaults or own):
            return ""
        pairs = cookies_for(held, self._host, _path(url), url.startswith("https:"), now)
        names = {name for name, _ in pairs}
        pairs += [pair for pair in defaults.items() if pair[0] not in names]
        pairs = [pair for pair in pairs if pair[0] not in own] + list(own.items())
        return "; ".join(f"{name}={value}" if name else value for name, value in pairs)

    def take(self, headers: Iterable[str], url: str, now: float) -> None:
        for header in headers:
            # aiohttp cannot send bytes that are not UTF-8, nor the job keep them.
            text = header.encode(errors="ignore").decode()
            if cookie := parse_set_cookie(text, self._host, _path(url), now):
                self.put(cookie, now)

    def put(self, cookie: Cookie, now: float) -> None:
        if cookie.domain not in self._domains:
            return
        held = self._domains[cookie.domain].setdefault(self._owner, {})
        key, namespace = encode([self._owner, cookie.path, cookie.name]), f"cookies:{cookie.domain}"
        if cookie.expired(now):
            if held.pop(key, None):
                self._save(namespace, key, None)
        elif held.get(key) != cookie:
            held[key] = cookie
            self._save(namespace, key, encode(cookie))
            if len(held) > _MAX_COOKIES:
                oldest = next((k for k in held if held[k].expired(now)), next(iter(held)))
                del held[oldest]
                self._save(namespace, oldest, None)

    def clear(self) -> None:
        for domain, owners in self._domains.items():
            for key in owners.pop(self._owner, ()):
                self._save(f"cookies:{domain}", key, None)


@lru_cache(maxsize=4096)
def _cookie_domains(host: str) -> list[str]:
    names = urls.with_parents(host)
    return names[:-1] or names


def _owners(namespace: Namespace) -> Owners:
    owners: Owners = {}
    for key, value in namespace.items():
        owners.setdefault(msgspec.json.decode(key)[0], {})[key] = _decode(value)
    return owners


def _path(url: str) -> str:
    return "/" + url.split("/", 3)[3].partition("?")[0]
