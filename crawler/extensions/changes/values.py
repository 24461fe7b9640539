"""Which item is which, and which of its values count as changed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import msgspec

from crawler.config.settings import Settings

Item = dict[str, Any]

_URL = re.compile(r"""https?://[^\s/?#@]+/[^\s#<>()"]*""")
# Cloudflare gives an address a new key in each answer. WordPress escapes its letters at random.
_SCRAMBLED = re.compile(r"(?<=/cdn-cgi/l/email-protection#)((?:[0-9a-f]{2})+)|mailto:[^\s<>()\"]+")
_AGE = re.compile(
    r"\b(?:(?:(?:about |over |almost |less than )?(?:\d{1,3}|an?|a few|one) "
    r"(?:second|minute|hour|day|week|month|year)s?,? ){1,2}ago"
    r"|just now|yesterday|last (?:week|month|year))\b",
    re.IGNORECASE,
)
_RENDER_TIME = re.compile(
    r"\b(?:(?:generated|rendered|served|executed) in|(?:page|template|(?:render|generation) time):)"
    r" [\d.,]{1,12} ?(?:[mµ]s|s|secs?|(?:milli)?seconds)\b",
    re.IGNORECASE,
)

_canonical = msgspec.json.Encoder(order="sorted").encode


class Values:
    def __init__(self, settings: Settings, is_site: bool) -> None:
        """`is_site` says that the items are the site spider's."""
        self._settings, self._changes, self.is_site = settings, settings.config.changes, is_site

    def key_fields(self, item: Item) -> Item:
        return {name: self._without_ignored(item.get(name)) for name in self._changes.key}

    def key(self, item: Item) -> bytes | None:
        values = [self._without_ignored(item.get(name)) for name in self._changes.key]
        return None if None in values else _canonical(values)

    def differences(self, old_text: str, new_text: str) -> Item:
        """The earlier values of the fields that differ. An absent field is None."""
        if old_text == new_text:
            return {}
        old, new = self.counted(old_text), self.counted(new_text)
        before = {
            name: old.get(name)
            for name in old | new
            if not _same(old.get(name), new.get(name))
            and not _same(self._stable(old.get(name)), self._stable(new.get(name)))
        }
        # `markdown` is the page's own content, while `text` has its menus too.
        if self.is_site and new.get("markdown") and before.keys() == {"text"}:
            return {}
        return before

    def rank(self, text: str) -> bytes:
        """An order of items that is the same in every run."""
        return _canonical(self.counted(text))

    def counted(self, text: str) -> Item:
        item: Item = msgspec.json.decode(text)
        return {name: value for name, value in item.items() if name not in self._changes.ignore}

    def content(self, text: str) -> Item:
        """What an item says, beside which one it is."""
        names = ("url", *self._changes.key)
        return {name: value for name, value in self.counted(text).items() if name not in names}

    def _stable(self, value: Any) -> Any:
        if self.is_site:  # "3 hours ago" and "rendered in 8 ms" read otherwise each night
            value = _replaced(_replaced(value, _AGE, lambda _: "ago"), _RENDER_TIME, lambda _: "")
        return _replaced(self._without_ignored(value), _SCRAMBLED, _unscrambled)

    def _without_ignored(self, value: Any) -> Any:
        """A new session id in a URL is no change."""
        if not self._settings.ignores_params:
            return value
        return _replaced(value, _URL, lambda url: self._settings.without_ignored(url[0]))


def _replaced(value: Any, pattern: re.Pattern[str], new: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(inner, pattern, new) for name, inner in value.items()}
    if isinstance(value, list):
        return [_replaced(inner, pattern, new) for inner in value]
    return pattern.sub(new, value) if isinstance(value, str) else value


def _unscrambled(address: re.Match[str]) -> str:
    if not address[1]:
        return unquote(address[0])
    key, *rest = bytes.fromhex(address[1])
    return bytes(byte ^ key for byte in rest).hex()


def _same(one: Any, other: Any) -> bool:
    """Equal as JSON, in which 1 is not true at any depth."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(_same(inner, other[name]) for name, inner in one.items())
    if isinstance(one, list):
        return all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)
