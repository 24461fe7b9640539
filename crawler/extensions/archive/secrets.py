"""Takes the secrets out of an exchange, and leaves every other byte as it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from urllib.parse import quote, unquote, unquote_plus

from crawler.model.credentials import is_password
from crawler.model.masking import MASK, is_secret

Fields = Callable[[str, str], bool]  # says of a field's name and value whether to mask it

_CREDENTIAL = re.compile(
    r"pass(word|wd|wort|phrase|code)|pwd|secret(?![a-z])|authorization|credential|signature"
    r"|(api|access|private|secret|subscription).?key|(api|access|auth|refresh|(?<![a-z])id).?token"
    r"|[cx]srf|authenticity|verificationtoken|jwt|phpsessid|jsessionid|card.?n(o|um)"
    r"|(?<![a-z])(otp|cvv|cvc)(?![a-z])",
    re.IGNORECASE,
)
# With a short value these are no credentials, and choose the page, as in `card_no=25`.
_AMBIGUOUS = re.compile(r"authorization|credential|signature|card.?n|access.?key", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 12
# These only look like secrets.
_HARMLESS = re.compile(
    r"(page|paging|pagination|next|continuation|cursor).?token|passage|compass|secretar|authorit"
    r"|^access-control-|-authenticate$",
    re.IGNORECASE,
)
_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
_PAIR = re.compile(r"((?:^|(?<=[?&;#]))([^?&;#=\s]{1,200})=)([^&\s]+)")
_IN_URL = re.compile(r"((?<=[?&;#])([^?&;#=\s]{1,200})=)([^&#?\s>]+)")
_PART = re.compile(
    r'(; name="([^"\r\n]{1,200})"[^\r\n]{0,999}\r\n(?:[^\r\n]{1,999}\r\n){0,9}\r\n)'
    r"(.*?)(?=\r\n--|\Z)",
    re.DOTALL,
)
_JSON = re.compile(r'("([^"\\]{1,200})"\s{0,99}:\s{0,99})("(?:[^"\\]|\\.)++"|-?\d[\d.]*)')
_GRAPHQL = re.compile(r'(\b(\w{1,200}): ?\\")((?:[^"\\]|\\[^"])++)')
_XML = re.compile(r"(<(?:\w{1,50}:)?([\w.-]{1,200})(?: [^<>]{0,999})?>)([^<\s][^<]*+)(?=</)")
_NESTED = re.compile(r"^(\{|%[57]B)|%3F", re.IGNORECASE)  # JSON or a URL, as a value
_TOO_DEEP = "%" + "25" * 8  # escaped so often that it can only be a trap
_COOKIE = re.compile(r"(^|;\s*)([^=;]*=)?([^;]*)")
_NO_VALUE = ("", '""', "deleted")


def is_credential(name: str, value: str) -> bool:
    """Its value says who asks, and never what for. So a replay may have another."""
    if not _names_credential(name):
        return False
    is_short = len(value) < _SHORTEST_CREDENTIAL and MASK not in value
    return not (is_short and _AMBIGUOUS.search(name) and not is_password(name))


def may_be_secret(name: str, value: str = "") -> bool:
    """Also `key` or `session`, whose value may just as well choose the page."""
    return _names_secret(name)


@lru_cache(maxsize=1024)
def _names_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) and not _HARMLESS.search(name)


@lru_cache(maxsize=1024)
def _names_secret(name: str) -> bool:
    return _names_credential(name) or (is_secret(name) and not _HARMLESS.search(name))


def mask_url(url: str, hides: Fields) -> str:
    """Also for a text that holds URLs."""
    if "@" in url:
        url = _USERINFO.sub("", url)
    return _mask(_IN_URL, url, hides) if "=" in url else url


def mask_body(body: bytes, hides: Fields) -> bytes:
    """Of a form, JSON, XML or multipart."""
    return _mask_text(body.decode(errors="surrogateescape"), hides).encode(errors="surrogateescape")


def field_names(body: bytes) -> set[str]:
    found: set[str] = set()

    def note(name: str, value: str) -> bool:
        found.add(name)
        return False

    mask_body(body, note)
    return found


def mask_header(name: str, value: str, asked: Collection[str]) -> str:
    """`asked` are the secret parameters of the request, which a redirect may repeat."""
    if "=" not in value and "@" not in value and not may_be_secret(name):
        return value
    if (name := name.lower()) == "cookie":
        return _COOKIE.sub(_mask_cookie, value)
    if name == "set-cookie":
        return _COOKIE.sub(_mask_cookie, value, count=1)
    if may_be_secret(name):
        return MASK
    if name == "referer":
        return mask_url(value, may_be_secret)
    if asked:
        value = _IN_URL.sub(lambda pair: pair[1] + MASK if pair[0] in asked else pair[0], value)
    return mask_url(value, is_credential)


def secret_parameters(url: str, passwords: Collection[str] = ()) -> dict[str, str]:
    """Each as it is in the URL, and as it is once masked."""
    if "=" not in url:
        return {}
    return {
        key + value: key + MASK
        for key, name, value in _IN_URL.findall(url)
        if may_be_secret(unquote(name)) or unquote_plus(name) in passwords
    }


def _mask_cookie(cookie: re.Match[str]) -> str:
    return cookie[0] if cookie[3].strip() in _NO_VALUE else f"{cookie[1]}{cookie[2] or ''}{MASK}"


def _mask_text(text: str, hides: Fields) -> str:
    opening = text.lstrip()[:2]
    if opening == "--":
        return _mask(_PART, text, hides)
    if opening.startswith(("{", "[")):
        return _mask(_GRAPHQL, _mask(_JSON, text, hides, f'"{MASK}"'), hides)
    return _mask(_XML if opening.startswith("<") else _PAIR, text, hides)


def _mask(fields: re.Pattern[str], text: str, hides: Fields, mask: str = MASK) -> str:
    def replace(field: re.Match[str]) -> str:
        before, name, value = field.groups()
        if hides(unquote_plus(name), value):
            return f"{before}{mask}"
        if fields in (_PAIR, _IN_URL) and _NESTED.search(value) and _TOO_DEEP not in value:
            inner = unquote_plus(value)
            if inner.startswith(("{", "[")):
                masked = _mask_text(inner, hides)
            else:
                masked = mask_url(inner, hides)
            if masked != inner:
                return f"{before}{quote(masked, errors='replace')}"
        return field[0]

    return fields.sub(replace, text)
