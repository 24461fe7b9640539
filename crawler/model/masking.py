"""Makes text fit to show: without secrets, and without effect on a terminal."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import unquote_plus

MASK = "***"

_SECRET_NAME = re.compile(
    r"pass(?!enger|port)|pwd|secret|token|auth(?!ors?(?![a-z]))|cookie|credential|signature|csrf"
    r"|xsrf|jwt|session.?id|sessid|(api|access|private|subscription).?key|card.?n"
    r"|(?<![a-z])(pw|sig|otp|pin|cvv|cvc|sid|session)(?![a-z])|^(x-)?key$",
    re.IGNORECASE,
)
_MAY_HOLD_SECRETS = re.compile(r"proxies(\.urls)?$|headers|cookies", re.IGNORECASE)
_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_PAIR = re.compile(r"(?:^|(?<=[?&;]))([^?&;=\s]{1,200})=([^&\s]*)")
_MASKED_IN_QUOTES = re.compile(r"\*\*\*(#.*)?'")  # the end of a word of a command that we show
_PART = re.compile(r'(; name="([^"\r\n]*)"[^\r\n]*\r\n(?:[^\r\n]+\r\n)*\r\n)(.*?)(?=\r\n--)', re.S)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def mask_text(text: str) -> str:
    """Hide the credentials and secret parameters of a form, or of any URL in the text."""
    return _PAIR.sub(_masked_pair, _USERINFO.sub(f"{MASK}@", text))


def _masked_pair(pair: re.Match[str]) -> str:
    is_shown = not is_secret(unquote_plus(pair[1])) or _MASKED_IN_QUOTES.fullmatch(pair[2])
    return pair[0] if is_shown else f"{pair[1]}={MASK}"


def mask_value(name: str, value: str) -> str:
    """Hide the secrets in the value of a setting, or of a spider's argument."""
    if name in ("changes.key", "cookies_file"):  # they name an item's fields, and a file
        return value
    is_nested = value.lstrip().startswith("{")
    hidden = is_secret(name.rpartition(".")[2]) or _MAY_HOLD_SECRETS.search(name) or is_nested
    return MASK if hidden else mask_text(value)


def mask_data(value: Any) -> Any:
    """Hide the secrets in headers, or in any JSON value."""
    if isinstance(value, dict):
        return {
            name: MASK if inner and is_secret(name) else mask_data(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [mask_data(inner) for inner in value]
    return mask_text(value) if isinstance(value, str) else value


def mask_body(body: bytes) -> str:
    """A JSON, form or multipart body as text, with its secrets hidden."""
    text = body.decode(errors="replace")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return mask_text(
            _PART.sub(lambda part: part[1] + MASK if is_secret(part[2]) else part[0], text)
        )
    masked = mask_data(data)
    return text if masked == data else json.dumps(masked, ensure_ascii=False)


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").expandtabs(4).split("\n")))
