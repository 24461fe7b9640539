"""Reads a browser's cookies.txt, or Playwright's storage state. No message quotes a value."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from crawler.fetch.cookies.rfc6265 import Cookie
from crawler.model import urls
from crawler.model.charsets import read_bom
from crawler.model.errors import UsageError

_MAX_SIZE = 32 * 2**20
_HTTP_ONLY = "#HttpOnly_"
_SEPARATOR = re.compile(r"[\x00-\x08\x0a-\x1f\x7f;]")
_FLAGS = {"true": True, "false": False}


class _Item(msgspec.Struct):
    name: str
    value: str


class _Origin(msgspec.Struct, rename="camel"):
    origin: str
    local_storage: list[_Item] = []


class Export(NamedTuple):
    cookies: list[Cookie]
    local_storage: dict[str, dict[str, str]]  # by origin


def read_export(path: Path) -> Export:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the cookies file {path}: {error.strerror}") from None
    if len(data) > _MAX_SIZE:
        raise UsageError(f"{path} is larger than 32 MB, which no cookies file is")
    if data.startswith(b"SQLite format"):
        raise UsageError(f"{path} is a browser's own database; export its cookies as cookies.txt")
    encoding, bom = read_bom(data)
    errors = "surrogateescape" if encoding in (None, "utf-8") else "replace"
    text = data[len(bom) :].decode(encoding or "utf-8", errors)
    is_json = text.lstrip()[:1] in ("{", "[")
    export = _from_json(text, path) if is_json else Export(_from_lines(text, path), {})
    if not any(export):
        raise UsageError(f"{path} holds no cookies")
    return export


def _from_lines(text: str, path: Path) -> list[Cookie]:
    cookies = []
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        plain = line.lstrip(" ").removeprefix(_HTTP_ONLY)
        if plain.strip() and not plain.startswith("#"):
            try:
                cookies.append(_from_fields(plain.split("\t"), line.lstrip(" ") != plain))
            except ValueError as error:
                raise UsageError(f"{path}:{number}: {error}") from None
    return cookies


def _from_fields(fields: list[str], http_only: bool) -> Cookie:
    if len(fields) not in (6, 7):  # editors trim the tab before an empty value
        raise ValueError(
            "a line of cookies.txt has 7 fields between tabs: domain, subdomains, path, secure, "
            f"expiry, name and value. This one has {len(fields)}"
        )
    domain, subdomains, path, secure, expiry, name, value = (*fields, "")[:7]
    if not {subdomains.lower(), secure.lower()} <= _FLAGS.keys():
        raise ValueError("the second and the fourth field must be TRUE or FALSE")
    if not re.fullmatch(r"(-?[0-9]{1,20}(\.[0-9]*)?)?", expiry):
        raise ValueError("the fifth field must be the expiry, in seconds since 1970, or 0")
    cookie = Cookie(name, value, domain, path, not _FLAGS[subdomains.lower()])
    cookie.secure, cookie.http_only = _FLAGS[secure.lower()], http_only
    return _checked(cookie, float(expiry or 0))


def _from_json(text: str, path: Path) -> Export:
    try:
        state = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path}:1: not valid JSON: a value cannot be read") from None
    entries = state.get("cookies") if isinstance(state, dict) else state
    if not isinstance(entries, list):
        raise UsageError(f'{path}:1: a storage state has a list under "cookies"')
    cookies = []
    for number, entry in enumerate(entries):
        try:
            cookies.append(_from_entry(entry))
        except ValueError as error:
            where = f"{path}:{_line_of_entry(text, number)}"
            raise UsageError(f"{where}: cookie {number + 1}: {error}") from None
    origins = state.get("origins", []) if isinstance(state, dict) else []
    return Export(cookies, _local_storage(origins, path))


def _local_storage(origins: Any, path: Path) -> dict[str, dict[str, str]]:
    try:
        found = msgspec.convert(origins, list[_Origin])
    except msgspec.ValidationError as error:
        raise UsageError(f'{path}: "origins" is not as Playwright writes it: {error}') from None
    return {
        one.origin: {item.name: item.value for item in one.local_storage}
        for one in found
        if one.local_storage
    }


def _from_entry(entry: Any) -> Cookie:
    fields = {"path": "/"} | entry if isinstance(entry, dict) else {}
    for key in "name", "value", "domain", "path":
        if not isinstance(fields.get(key), str):
            raise ValueError(f'it needs a "{key}" that is text')
    expires = fields.get("expires", fields.get("expirationDate")) or 0
    if not (isinstance(expires, int | float) and abs(expires) < 1e20 and math.isfinite(expires)):
        raise ValueError('"expires" must be seconds since 1970, or -1')
    cookie = Cookie(fields["name"], fields["value"], fields["domain"], fields["path"])
    cookie.host_only = bool(fields.get("hostOnly", not cookie.domain.startswith(".")))
    cookie.secure, cookie.http_only = bool(fields.get("secure")), bool(fields.get("httpOnly"))
    return _checked(cookie, expires)


def _line_of_entry(text: str, number: int) -> int:
    opening = re.match(r"\s*\[", text) or re.search(r'"cookies"\s*:\s*\[', text)
    place, between = opening.end() if opening else 0, re.compile(r"[\s,]*")
    for count in range(number + 1):
        place += len(between.match(text, place)[0])  # type: ignore[index]
        if count < number and opening:
            place = json.JSONDecoder().raw_decode(text, place)[1]
    return text.count("\n", 0, place) + 1


def _checked(cookie: Cookie, expires: float) -> Cookie:
    if _SEPARATOR.search(cookie.name + cookie.value) or "=" in cookie.name:
        raise ValueError("its name or value holds a line break or another separator")
    host = re.sub(r"(?<=[^:]):\d+$", "", cookie.domain)  # wget adds the port
    try:
        cookie.domain = urls.host_name(f"[{host}]" if ":" in host and "[" not in host else host)
    except ValueError:
        raise ValueError("its domain is not a host name") from None
    cookie.path = cookie.path if cookie.path.startswith("/") else "/"
    cookie.expires = float(expires) if expires > 0 else None
    return cookie
