"""Each identity's and session's cookies, kept with the job and loaded a site at a time."""

from __future__ import annotations

import json
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import lru_cache

import msgspec

from crawler.fetch.cookies.rfc6265 import Cookie, is_trustworthy, parse_set_cookie
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.store.batch import Namespace

_MAX_COOKIES = 180  # for one owner on one domain
_MAX_DOMAINS = 8192
_MAX_CHANGES = 4096  # remembered for one domain; older ones have long been committed
_WRITERS = "cookie_writers"  # for each jar, the number of its last change that the job holds

Owners = dict[str, dict[str, Cookie]]


class _Domain:
    """One domain's cookies. It is refreshed in place, because requests in flight hold it.

    A session has its own, so that what must be read does not grow with the number of sessions.
    """

    __slots__ = ("changes", "key", "loaded", "name", "owners", "used_at", "version")

    def __init__(self, name: str, key: str) -> None:
        self.name, self.key = name, key
        self.owners: Owners = {}
        self.changes: dict[str, tuple[int, str | None]] = {}  # by key: its number and value
        self.used_at: dict[str, float] = {}  # by key; not stored, or each request would write
        self.version, self.loaded = 1, 0

    def refresh(self, stored: Namespace, committed: int) -> None:
        """Take what the job holds, under those changes of ours that it does not hold yet."""
        pending = {key: value for key, (n, value) in self.changes.items() if n > committed}
        self.owners = {}
        for key, value in {**stored, **pending}.items():
            if value is not None:
                self.owners.setdefault(json.loads(key)[0], {})[key] = Cookie(**json.loads(value))


class Jar:
    def __init__(
        self,
        load: Callable[[list[str]], Awaitable[list[Namespace]]],
        save: Callable[[str, str, str | None], None],
    ) -> None:
        self.on_open: Callable[[Cookies, str, str], Awaitable[None]] | None = None
        self._load = load
        self._save = save
        self._domains: OrderedDict[str, _Domain] = OrderedDict()
        self._id, self._changes = secrets.token_hex(8), 0

    async def open(self, host: str, owner: str) -> Cookies:
        """The cookies that one owner has for a host."""
        domains = self._domains
        found = shared = self._find(host, "")
        if " " in owner:
            found = self._find(host, f" {owner}")
        needed = found.values() if found is shared else [*found.values(), *shared.values()]
        if stale := [(d, d.version) for d in needed if d.loaded < d.version]:
            names = [f"cookies:{domain.key}" for domain, _ in stale]
            if any(domain.changes for domain, _ in stale):
                writers, *stored = await self._load([_WRITERS, *names])
            else:
                writers, stored = {}, await self._load(names)
            for (domain, version), namespace in zip(stale, stored, strict=True):
                if domain.loaded < version:
                    domain.refresh(namespace, int(writers.get(self._id, 0)))
                    domain.loaded = version
            while len(domains) > _MAX_DOMAINS:
                domains.popitem(last=False)
        cookies = Cookies(host, owner, found, self._record)
        if found is not shared:  # job formats 1 and 2 kept a session's among all others
            Cookies(host, owner, shared, self._record).move_to(cookies)
        if self.on_open:
            await self.on_open(cookies, host, owner)
        return cookies

    def forget(self, domains: Collection[str]) -> None:
        """Read some domains' cookies anew, because another process may have changed them."""
        above = {name for domain in domains for name in _cookie_domains(domain)}
        below = tuple(f".{domain}" for domain in domains)
        for domain in self._domains.values():
            if domain.name in above or domain.name.endswith(below):
                domain.version += 1

    def _find(self, host: str, suffix: str) -> dict[str, _Domain]:
        domains, found = self._domains, {}
        for name in _cookie_domains(host):
            key = name + suffix
            found[name] = domains.get(key) or domains.setdefault(key, _Domain(name, key))
            domains.move_to_end(key)
        return found

    def _record(self, domain: _Domain, key: str, value: str | None) -> None:
        """Note a change. Its number is in the same commit, so a later read can tell if it is in."""
        self._changes += 1
        domain.changes.pop(key, None)
        domain.changes[key] = self._changes, value
        if len(domain.changes) > _MAX_CHANGES:
            del domain.changes[next(iter(domain.changes))]
        self._domains[domain.key] = domain  # it may have been evicted while a request held it
        self._domains.move_to_end(domain.key)
        self._save(f"cookies:{domain.key}", key, value)
        self._save(_WRITERS, self._id, str(self._changes))


class Cookies:
    __slots__ = ("_domains", "_host", "_owner", "_save")

    def __init__(
        self,
        host: str,
        owner: str,
        domains: dict[str, _Domain],
        save: Callable[[_Domain, str, str | None], None],
    ) -> None:
        self._host, self._owner, self._domains, self._save = host, owner, domains, save

    def header(self, url: str, defaults: dict[str, str], own: dict[str, str], now: float) -> str:
        """The Cookie header: what is held, over the `defaults` and under the request's `own`."""
        held = [domain for domain in self._domains.values() if self._owner in domain.owners]
        if not (held or defaults or own):
            return ""
        sent, path, secure = [], _path(url), url.startswith("https:")
        for domain in held:
            for key, cookie in domain.owners[self._owner].items():
                if cookie.applies_to(self._host, path, secure, now):
                    domain.used_at[key] = now
                    sent.append(cookie)
        sent.sort(key=lambda cookie: -len(cookie.path))
        pairs = [(cookie.name, cookie.value) for cookie in sent]
        names = {name for name, _ in pairs}
        pairs += [pair for pair in defaults.items() if pair[0] not in names]
        pairs = [pair for pair in pairs if pair[0] not in own] + list(own.items())
        return "; ".join(f"{name}={value}" if name else value for name, value in pairs)

    def all(self, now: float) -> list[Cookie]:
        owners = (domain.owners.get(self._owner, {}) for domain in self._domains.values())
        return [cookie for held in owners for cookie in held.values() if not cookie.expired(now)]

    def take(self, headers: Iterable[str], url: str, now: float, date: str | None = None) -> None:
        """Keep the cookies of an answer's Set-Cookie headers. `date` is its Date header."""
        is_trusted = is_trustworthy(url, self._host)
        for header in headers:
            cookie = parse_set_cookie(header, self._host, _path(url), now, date)
            if cookie and (is_trusted or not (cookie.secure or self._hides_secure(cookie, now))):
                self.put(cookie, now)

    def put(self, cookie: Cookie, now: float) -> None:
        if (domain := self._domains.get(cookie.domain)) is None:
            return
        held = domain.owners.setdefault(self._owner, {})
        key = host_key = _encode([self._owner, cookie.path, cookie.name])
        if (stored := held.get(host_key)) and not stored.host_only:  # as job formats 1 and 2 had it
            self._remove(domain, host_key)
            self.put(stored, now)
        if not cookie.host_only:
            key = _encode([self._owner, cookie.path, cookie.name, "domain"])
        if cookie.expired(now):
            self._remove(domain, key)
            return
        domain.used_at[key] = now
        if held.get(key) != cookie:
            held[key] = cookie
            self._save(domain, key, _encode(cookie))
            if len(held) > _MAX_COOKIES:
                self._evict(domain, now)

    def move_to(self, other: Cookies) -> None:
        for cookie in self.all(0):
            other.put(cookie, 0)
        self.clear()

    def clear(self) -> None:
        for domain in self._domains.values():
            for key in list(domain.owners.get(self._owner, ())):
                self._remove(domain, key)
            domain.owners.pop(self._owner, None)

    def _hides_secure(self, cookie: Cookie, now: float) -> bool:
        return any(
            one.applies_to(one.domain, cookie.path, True, now)
            for domain in self._domains.values()
            for one in domain.owners.get(self._owner, {}).values()
            if one.secure and one.name == cookie.name
        )

    def _evict(self, domain: _Domain, now: float) -> None:
        held = domain.owners[self._owner]

        def worth(key: str) -> tuple[bool, bool, float, bool]:
            # Cookies that were sent together tie, and of those a login is likely to be HttpOnly.
            one = held[key]
            return not one.expired(now), one.secure, domain.used_at.get(key, 0), one.http_only

        self._remove(domain, min(held, key=worth))

    def _remove(self, domain: _Domain, key: str) -> None:
        domain.used_at.pop(key, None)
        if domain.owners[self._owner].pop(key, None):
            self._save(domain, key, None)


def owner_name(identity: str, session: str | None) -> str:
    return f"{identity} {session}" if session else identity


def _encode(value: Cookie | list[str]) -> str:
    try:
        return encode(value)
    except UnicodeEncodeError:  # bytes that are not UTF-8, which only `json` writes as escapes
        return json.dumps(value, default=msgspec.structs.asdict)


@lru_cache(maxsize=4096)
def _cookie_domains(host: str) -> list[str]:
    names = urls.with_parents(host)
    return names[:-1] or names


def _path(url: str) -> str:
    return "/" + url.split("/", 3)[3].partition("?")[0].partition("#")[0]
