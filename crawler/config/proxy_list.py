"""Proxies, as vendors write them. No message here repeats a line, which may hold a password."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.model.text_files import open_text

SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")

_HOST = r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]+)"
_ADDRESS = rf"{_HOST}:(?P<port>[0-9]{{1,5}})"
_AT_FORM = re.compile(rf"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?{_ADDRESS}/?")
_COLON_FORM = re.compile(rf"{_ADDRESS}:(?P<user>[^:]+):(?P<password>.*)")
_FORMS = "scheme://user:password@host:port, host:port, host:port:user:password or the like"


@dataclass(frozen=True, slots=True)
class Proxy:
    scheme: str
    host: str
    port: int
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    name: str = field(default="", compare=False)  # what logs and jobs call it
    for_http: Proxy | None = None  # takes its place for http URLs, as HTTP_PROXY can

    @property
    def socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def address(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"

    def serving(self, url: str) -> Proxy:
        return self.for_http if self.for_http and url.startswith("http:") else self

    def secret_url(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return f"{self.scheme}://{login if self.user else ''}{self.host}:{self.port}"


def parse_proxy(line: str) -> Proxy:
    text = line.strip()
    scheme, is_url = "http", False
    if found := re.match(r"([A-Za-z0-9]+)://", text):
        scheme, text, is_url = found[1].lower(), text[found.end() :], True
        if scheme not in SCHEMES:
            raise ValueError(f"the proxy's scheme must be one of {', '.join(SCHEMES)}")
        if re.fullmatch(rf"(.*@)?{_HOST}/?", text) and not _COLON_FORM.fullmatch(text):
            text = f"{text.rstrip('/')}:{ {'http': 80, 'https': 443}.get(scheme, 1080) }"
    at_form, colon_form = _AT_FORM.fullmatch(text), _COLON_FORM.fullmatch(text)
    if at_form and colon_form and not is_url:
        raise ValueError("the proxy can be read in two ways; write http://user:password@host:port")
    parts = at_form or colon_form
    parsed = parts and urls.parse(f"http://{parts['host']}/")
    if not parts or not parsed or not 0 < int(parts["port"]) < 65536:
        raise ValueError(f"this is not a proxy; write {_FORMS}")
    user, password = parts["user"] or "", parts["password"] or ""
    if is_url and at_form:
        user, password = unquote(user), unquote(password)
    return Proxy(scheme, parsed.hostname, int(parts["port"]), user, password)


def read_proxies(path: Path) -> list[Proxy]:
    with open_text(path, "the proxy list") as file:
        lines = file.read().splitlines()
    proxies = []
    for number, line in enumerate(lines, 1):
        # A spreadsheet quotes cells, and pads rows with separators.
        text = re.split(r"(?:^|\s)#", line)[0].strip()
        if quoted := re.fullmatch(r'"(.*)"[,;\s]*', text):
            text = quoted[1]
        if not text.strip(",; \t"):
            continue
        try:
            if text.endswith((",", ";")) and _COLON_FORM.fullmatch(text.rpartition("://")[2]):
                raise ValueError(
                    "the last character may be a separator or part of the password; remove it, "
                    "or write http://user:password@host:port"
                )
            proxies.append(parse_proxy(text.rstrip(",; \t")))
        except ValueError as error:
            raise UsageError(f"{path}:{number}: {error} (a comment starts with #)") from None
    if not proxies:
        raise UsageError(f"{path} lists no proxy; to crawl directly, remove `proxies.file`")
    return proxies


def named(proxies: Iterable[Proxy]) -> dict[Proxy, Proxy]:
    """Each distinct proxy with a name of its own that gives no credential away."""
    distinct = list(dict.fromkeys(proxies))
    sharing = Counter(proxy.address for proxy in distinct)
    taken: Counter[str] = Counter()
    result = {}
    for proxy in distinct:
        name = proxy.address
        if sharing[name] > 1:
            name += "#" + hashlib.sha256(proxy.user.encode()).hexdigest()[:6]
        taken[name] += 1
        result[proxy] = replace(proxy, name=name if taken[name] == 1 else f"{name}-{taken[name]}")
    return result
