"""A form may give its password any name, such as `p`, which elsewhere is a page's number."""

from __future__ import annotations

import html
import re

import can_ada

from crawler.engine.extension import Services
from crawler.extensions.archive import secrets
from crawler.model import urls

_NAMESPACE = "archive:passwords"  # the names of such fields, by where their forms are sent
_REMEMBERED = 1024
_TAG = re.compile(rb"<(form|input)\b[^<>]{0,2000}>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s(type|name|action)\s*=\s*("[^"]*"|'[^']*'|[^\s>]*)""", re.IGNORECASE)


class PasswordFields:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._recent: dict[str, str] = {}  # the job may not have these yet

    def learn(self, url: str, page: bytes) -> None:
        if b"password" not in page:
            return
        action = ""
        for tag in _TAG.finditer(page):
            is_form = tag[1].lower() == b"form"
            if not (is_form or b"password" in tag[0]):
                continue
            pairs = _ATTRIBUTE.findall(tag[0].decode(errors="replace"))
            given = {name.lower(): html.unescape(value.strip("\"'")) for name, value in pairs}
            if is_form:
                action = given.get("action", "")
            elif given.get("type") == "password" and (name := given.get("name")):
                target = urls.resolve(can_ada.parse(url), action)
                if target and not secrets.is_password(name):
                    self._add(_place(target), name)

    async def sent_to(self, url: str) -> list[str]:
        place = _place(url)  # its form may have come to another process
        stored = await self._services.store.look_up(_NAMESPACE, [place])
        return [*stored.get(place, "").splitlines(), *self._recent.get(place, "").splitlines()]

    def _add(self, place: str, name: str) -> None:
        if name not in (names := self._recent.get(place, "")).splitlines():
            if len(self._recent) >= _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            self._recent[place] = f"{names}{name}\n"
            self._services.save(_NAMESPACE, place, self._recent[place])


def _place(url: str) -> str:
    return secrets.mask_url(url, secrets.may_be_secret).partition("?")[0]
