"""URLs as browsers read them (WHATWG), and the key that tells duplicates apart."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import quote

import can_ada

MAX_LENGTH = 32_768

Strip = Callable[[str], str]  # gives a URL without its `ignore_params`

_SCHEMES = ("http://", "https://")
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
# Such a link means the same on every page of a folder, in any encoding.
_HAS_PATH = re.compile(r"(https?://[!-~]|[\w./])[!-9;-~]{0,300}", re.ASCII).fullmatch
_ROOTED = ("/", *_SCHEMES)  # and then on every page of its site
_IS_FILE_NAME = re.compile(r"\w[\w.-]{0,300}", re.ASCII).fullmatch  # which needs no parser
_SHORT = 300
_REMEMBERED_LINKS = 2048
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_ROUTE = re.compile(r"#[/!][^#]*")  # a second # names a place within the route's page
_HOME_ROUTES = ("#/", "#!", "#!/")


def parse(url: str) -> can_ada.URL | None:
    """The parsed form of an absolute http or https URL, or None."""
    try:
        parsed = can_ada.parse(url)
    except (ValueError, TypeError):
        return None
    return parsed if parsed.protocol in ("http:", "https:") and len(url) <= MAX_LENGTH else None


def clean(url: str) -> str | None:
    """An absolute URL as it is sent, or None if it cannot be fetched."""
    parsed = parse(url)
    return parsed.href.partition("#")[0] if parsed else None


def clean_with_route(url: str) -> str | None:
    """`clean`, but with its `route`."""
    cleaned = clean(url)
    return cleaned + route(url) if cleaned and "#" in url else cleaned


def route(link: str) -> str:
    """A fragment that names a page of an application, as `#/faq` and `#!faq` do, or else ""."""
    fragment = link.partition("#")[2]
    parsed = parse(f"http://host/#{fragment}") if fragment.startswith(("/", "!")) else None
    found = _ROUTE.match(parsed.hash) if parsed else None
    return found[0] if found and found[0] not in _HOME_ROUTES else ""


def resolve(base: can_ada.URL, href: str, encoding: str = "utf-8") -> str | None:
    """Where a link leads, without its fragment, or None if that cannot be fetched."""
    if not href.isascii() and not encoding.startswith("utf"):
        href = _encode_query(href, encoding)
    try:
        url = (base + href).href
    except (ValueError, TypeError):
        return None
    if "#" in url:
        url = url.partition("#")[0]
    return url if url.startswith(_SCHEMES) and len(url) <= MAX_LENGTH else None


def join(base: can_ada.URL, href: str, encoding: str) -> str:
    """`resolve` with the fragment kept. A link that cannot be resolved comes back as it is."""
    _, mark, fragment = href.partition("#")
    url = resolve(base, href, encoding)
    return url + mark + fragment if url else href


def resolve_all(base: can_ada.URL, hrefs: Iterable[str | None], encoding: str) -> list[str | None]:
    """`resolve` for a page's links. The pages of one site share most of theirs."""
    folder = base.href.partition("#")[0].partition("?")[0].rpartition("/")[0] + "/"
    if not folder.startswith(_SCHEMES):
        return [None if href is None else resolve(base, href, encoding) for href in hrefs]
    of_site, of_folder = _links_from(folder[: folder.find("/", 8)]), _links_from(folder)

    def learn(href: str | None) -> str | None:
        if href is None:
            return None
        if _IS_FILE_NAME(href) and len(folder) < _SHORT:
            url: str | None = folder + href
        elif not ((url := resolve(base, href, encoding)) and _HAS_PATH(href)):
            return url
        known = of_site if href.startswith(_ROOTED) else of_folder
        if len(known) < _REMEMBERED_LINKS and url and len(url) < _SHORT:
            known[href] = url
        return url

    return [of_folder.get(href) or of_site.get(href) or learn(href) for href in hrefs]


@lru_cache(maxsize=32)
def _links_from(place: str) -> dict[str | None, str]:
    return {}


def _encode_query(href: str, encoding: str) -> str:
    """Browsers send a link's path in UTF-8, but its query in the page's own encoding."""

    def escape(run: re.Match[str]) -> str:
        return quote(run[0], safe="", encoding=encoding, errors="xmlcharrefreplace")

    path, mark, query = href.partition("?")
    return path + mark + _NON_ASCII.sub(escape, query)


def locate(url: str) -> tuple[str, str]:
    """The origin and the host name of a clean URL."""
    scheme, _, authority, _ = url.split("/", 3)
    return _origin_and_host(scheme, authority)


@lru_cache(maxsize=1024)
def _origin_and_host(scheme: str, authority: str) -> tuple[str, str]:
    address = authority.rpartition("@")[2]
    host = address if address[-1] == "]" else address.rsplit(":", 1)[0]
    return f"{scheme}//{address}", host.rstrip(".")


def host_name(text: str) -> str:
    """A host name that a person typed, spelled as `locate` gives it."""
    parsed = parse(f"http://{text.strip().lstrip('.')}/")
    if not parsed or re.search(r"[/*@?#]|:\d*$", text.strip()):
        raise ValueError(
            f'"{text}" is not a host name; write it as shop.example, with no scheme, port, '
            "path or wildcard (subdomains are included)"
        )
    return parsed.hostname.rstrip(".")


def is_address(host: str) -> bool:
    return host.startswith("[") or host.rpartition(".")[2].isdigit()


def with_parents(host: str) -> list[str]:
    """A host and the domains above it, longest first."""
    if is_address(host):
        return [host]
    labels = host.split(".")
    return [".".join(labels[first:]) for first in range(len(labels))]


def duplicate_key(url: str) -> str:
    """One spelling for the URLs that differ only in escapes or in the order of parameters."""
    if "%" in url:
        url = _ESCAPE.sub(_plain_escape, url)
    if "#" in url:
        return "#".join(map(duplicate_key, url.split("#")))
    if "?" in url:
        url, _, query = url.partition("?")
        # By name alone: the order of one name's values can carry meaning.
        pairs = sorted(filter(None, query.split("&")), key=lambda pair: pair.partition("=")[0])
        if pairs:
            url = f"{url}?{'&'.join(pairs)}"
    return url


def _plain_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if character in _UNRESERVED else escape[0].upper()
