"""A form may give its password any name, such as `p`, which elsewhere is a page's number."""

from __future__ import annotations

import html
import re
from collections import defaultdict

import can_ada

from crawler.engine.extension import Services
from crawler.extensions.archive import secrets
from crawler.model import urls
from crawler.model.credentials import has_password_input, is_password

_NAMESPACE = "archive:passwords"  # the names of such fields, by where their forms are sent
_REMEMBERED = 1024
_MOST = 16  # passwords, and places to send them, in one form
_TAG = re.compile(
    rb"""<(form|input|button|base)\b(?:[^<>"']|"[^"]{0,999}"|'[^']{0,999}'){0,2000}+>""",
    re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"""\s([^\s=>]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]*)""")


class PasswordFields:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._recent: dict[str, str] = {}  # the job may not have these yet

    def learn(self, url: str, page: bytes) -> None:
        if not has_password_input(page):
            return
        base = url
        actions, names = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        form = ""  # its id, or else its place
        for tag in _TAG.finditer(page):
            pairs = _ATTRIBUTE.findall(tag[0].decode(errors="replace"))
            given = {name.lower(): html.unescape(value.strip("\"'")) for name, value in pairs}
            if (kind := tag[1].lower()) == b"base":
                base = urls.resolve(can_ada.parse(url), given.get("href", "")) or url
            elif kind == b"form":
                actions[form := given.get("id") or str(tag.start())].append(given.get("action", ""))
            elif "formaction" in given:
                actions[given.get("form", form)].append(given["formaction"])
            elif given.get("type", "").lower() == "password":
                names[given.get("form", form)].append(given.get("name", ""))
        for form, fields in names.items():
            for action in list(dict.fromkeys(actions[form]))[:_MOST] or [""]:
                target = urls.resolve(can_ada.parse(base), action) if action.strip() else url
                for name in fields[:_MOST]:
                    if target and name and not is_password(name):
                        self._add(_place(target), name)

    async def sent_to(self, *addresses: str) -> list[str]:
        places = list({_place(url) for url in addresses})
        stored = await self._services.store.look_up(_NAMESPACE, places)  # by another process
        found = (source.get(place, "") for source in (stored, self._recent) for place in places)
        return "".join(found).splitlines()

    def _add(self, place: str, name: str) -> None:
        if name not in (names := self._recent.get(place, "")).splitlines():
            if len(self._recent) >= _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            self._recent[place] = f"{names}{name}\n"
            self._services.save(_NAMESPACE, place, self._recent[place])


def _place(url: str) -> str:
    return secrets.mask_url(url, secrets.may_be_secret).partition("?")[0].partition("#")[0]
