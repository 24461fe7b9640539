"""A form may give its password any name, such as `p`, which elsewhere is a page's number."""

from __future__ import annotations

import html
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlsplit

import can_ada

from crawler.engine.extension import Services
from crawler.extensions.archive import secrets
from crawler.fetch.transport.protocol import RawRequest
from crawler.model import urls
from crawler.model.credentials import has_password_input, is_login, is_password
from crawler.model.task import Task

_NAMESPACE = "archive:passwords"  # such fields, by where their forms are sent
_ANY = "any"  # its key that says that it has others
_REMEMBERED = 1024
_MOST = 16  # passwords, and places to send them, in one form
_TAG = re.compile(
    rb"""<(form|input|button|base)\b(?:[^<>"']|"[^"]{0,999}"|'[^']{0,999}'){0,2000}+>""",
    re.IGNORECASE,
)
_DISABLED = re.compile(rb"\sdisabled[\s=/>]", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s([^\s=>]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]*)""")


class Passwords(NamedTuple):
    """Those of one exchange."""

    in_body: Collection[str] = ()  # names
    in_urls: Collection[tuple[str, str]] = ()  # names and values

    def hide(self, text: str) -> str:
        """Of a URL, or of a header that may hold one."""
        if not self.in_urls:
            return text
        return secrets.mask_url(
            text, lambda name, value: (name, unquote_plus(value)) in self.in_urls
        )

    @property
    def names(self) -> str:
        """As a record has them, for `read_names`."""
        in_urls = (f"?{quote(name)}" for name, _ in self.in_urls)
        return " ".join(sorted({*map(quote, self.in_body), *in_urls}))


def read_names(names: str) -> tuple[set[str], set[str]]:
    """Those in a body, and those in a URL."""
    words = names.split()
    return (
        {unquote(word) for word in words if word[0] != "?"},
        {unquote(word[1:]) for word in words if word[0] == "?"},
    )


class _Field(NamedTuple):
    name: str
    users: list[str]  # the names of its form's text fields
    by_get: bool

    def is_in(self, query: Collection[str]) -> bool:
        """`?p=2` with no user's name is a page's number, even where a login is sent."""
        is_form = any(user in query for user in self.users) if self.users else self.by_get
        return is_form and self.name in query


_NONE = Passwords()


class PasswordFields:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._recent: dict[str, str] = {}  # the job may not have these yet
        self._has_any = True if services.store.shared else None  # None until the job is asked

    def learn(self, url: str, page: bytes) -> None:
        if has_password_input(page):
            for target, field in _fields_in(url, page):
                self._add(target, field)

    async def of(self, task: Task, request: RawRequest) -> Passwords:
        spec, in_body, in_urls = task.spec, [], set[tuple[str, str]]()
        referer = request.headers.get("Referer") or task.referer or ""
        addresses = request.url, spec.url, referer, task.caller.spec.url if task.caller else ""
        posts = request.body or spec.body
        if not (posts or "?" in "".join(addresses)):
            return _NONE
        known = await self._sent_to(addresses)
        if posts:  # a redirect may take a form's body along, to a place that no form names
            in_body = [field.name for url in addresses[:2] for field in known.get(url, ())]
            if is_login(spec):
                in_body.append("p")  # the one usual name that does not say what it holds
        for url, fields in known.items():
            query = dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))
            for field in fields:
                if field.is_in(query) and (password := query[field.name]):
                    in_urls.add((field.name, password))
                    if task.hops and Passwords((), in_urls).hide(request.url) != request.url:
                        self._add(request.url, field)  # for when this URL is a referer
        return Passwords(in_body, in_urls)

    async def _sent_to(self, addresses: Iterable[str]) -> dict[str, list[_Field]]:
        store = self._services.store
        if self._has_any is None:
            self._has_any = bool(await store.look_up(_NAMESPACE, [_ANY]) or self._recent)
        if not self._has_any:
            return {}
        places = {url: _place(url) for url in addresses if url}
        stored = await store.look_up(_NAMESPACE, list(set(places.values())))
        return {
            url: [_Field(*json.loads(line)) for line in lines.splitlines()]
            for url, place in places.items()
            if (lines := stored.get(place, "") + self._recent.get(place, ""))
        }

    def _add(self, url: str, field: _Field) -> None:
        place, line = _place(url), f"{json.dumps(field)}\n"
        if line not in (lines := self._recent.get(place, "")):
            if len(self._recent) >= _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            # Some forms name their fields anew each time.
            self._recent[place] = "".join([*lines.splitlines(True)[-_REMEMBERED:], line])
            self._has_any = True
            self._services.save(_NAMESPACE, place, self._recent[place])
            self._services.save(_NAMESPACE, _ANY, "yes")


def _fields_in(url: str, page: bytes) -> Iterator[tuple[str, _Field]]:
    """The password fields whose names may not give them away, and where each is sent."""
    base, form, by_get = url, "", set[str]()  # a form is known by its id, or else its place
    actions, names, users = (defaultdict[str, list[str]](list) for _ in range(3))
    for tag in _TAG.finditer(page):
        pairs = _ATTRIBUTE.findall(tag[0].decode(errors="replace"))
        given = {name.lower(): html.unescape(value.strip("\"'")) for name, value in pairs}
        kind, owner = given.get("type", "text").lower(), given.get("form", form)
        if (element := tag[1].lower()) == b"base":
            base = urls.resolve(can_ada.parse(url), given.get("href", "")) or url
        elif element == b"form":
            actions[form := given.get("id") or str(tag.start())].append(given.get("action", ""))
            if given.get("method", "").lower() != "post":
                by_get.add(form)
        elif "formaction" in given or "formmethod" in given:
            actions[owner] += [given["formaction"]] if "formaction" in given else []
            if given.get("formmethod", "").lower() == "get":
                by_get.add(owner)
        elif element == b"input" and (name := given.get("name")):
            if kind == "password":
                names[owner].append(name)
            elif kind in ("text", "email") and not _DISABLED.search(tag[0]):
                users[owner].append(name)
    for form, fields in names.items():
        for action in list(dict.fromkeys(actions[form]))[:_MOST] or [""]:
            if target := urls.resolve(can_ada.parse(base), action) if action.strip() else url:
                for name in fields[:_MOST]:
                    if not (is_password(name) and secrets.is_credential(name, "")):
                        yield target, _Field(name, users[form][:_MOST], form in by_get)


def _place(url: str) -> str:
    return secrets.mask_url(url, secrets.may_be_secret).partition("?")[0].partition("#")[0]
