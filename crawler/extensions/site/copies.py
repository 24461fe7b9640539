"""Finds the pages that the job has already, under another URL."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable

import can_ada
import msgspec
from selectolax.lexbor import LexborHTMLParser

from crawler.extensions.site.content import Summary
from crawler.extensions.site.shapes import place_of
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.model.keys import digest
from crawler.spider.response import Response
from crawler.store.protocol import Store

_KEPT = "site:pages"  # a namespace: by address, the page there, or one that names it as canonical
_REMEMBERED = 2000  # far more than can be on their way into the job
_LINK = re.compile(rb"<link\s[^<>]{0,2000}canonical[^<>]{0,2000}>", re.IGNORECASE)
_HEAD_END = re.compile(rb"</head|<body", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"(?:paged?|pg|page.?n\w*)=[01]|(?:offset|start|skip)=0|[^=]*=", re.I)

_decode = msgspec.json.Decoder(Summary).decode


class Copies:
    def __init__(self) -> None:
        self.save: Callable[[str, str, str], None] = lambda *_: None
        self.strip: urls.Strip = str
        self._kept: OrderedDict[str, Summary] = OrderedDict()

    async def read(self, store: Store, addresses: Iterable[str | None]) -> None:
        """Fetch from the job what is about to be asked of these URLs."""
        keys = {self.address(url) for url in addresses if url}
        for key in keys & self._kept.keys():
            self._kept.move_to_end(key)
        for key, text in (await store.look_up(_KEPT, [*keys - self._kept.keys()])).items():
            self._remember(key, self._kept.get(key) or _decode(text))

    def at(self, url: str | None) -> Summary | None:
        return self._kept.get(self.address(url)) if url else None

    def original(self, page: Summary, canonical: str | None, is_trusted: bool) -> str | None:
        """The URL of the page that this one is a copy of.

        Unless the canonical URL `is_trusted`, the two must be equal in every word.
        """
        for kept in self.at(page.url), self.at(canonical):
            if kept and kept.asked != page.asked:
                is_here = self.address(kept.url) == self.address(page.url)
                may_differ = is_here or (is_trusted and _same_subject(kept.url, page.url))
                if page.equals(kept) or (may_differ and page.resembles(kept)):
                    return kept.url
        return None

    def endless_from(self, page: Summary, referer: str | None, links: Iterable[str]) -> str | None:
        """The page above, if this one repeats it and would lead on to a deeper copy again."""
        steps = place_of(page.url).steps
        if not steps or not any(_repeats(steps, url) for url in links if steps[-1] in url):
            return None
        for kept in self.at(referer), self._kept.get(page.whole):
            if kept and len(place_of(kept.url).steps) < len(steps) and page.resembles(kept):
                return kept.url
        self._remember(page.whole, page)
        return None

    def keep(self, page: Summary, canonical: str | None) -> None:
        claimed = [canonical] if canonical and not self.at(canonical) else []
        for key in {self.address(url) for url in (page.url, page.asked, *claimed)}:
            self._remember(key, page)
            self.save(_KEPT, key, encode(page))

    def address(self, url: str) -> str:
        """Equal for the URLs of one place on a site, whatever their scheme and their `www.`."""
        _, _, host, rest = urls.duplicate_key(self.strip(url)).split("/", 3)
        address = f"{host.rpartition('@')[2].removeprefix('www.')}/{rest}"
        return address if len(address) < 500 else digest(address.encode())

    def _remember(self, key: str, page: Summary) -> None:
        self._kept[key] = page
        if len(self._kept) > _REMEMBERED:
            self._kept.popitem(last=False)


def canonical_of(response: Response) -> str | None:
    """Found without a tree, because it is needed before the page may be parsed."""
    end = _HEAD_END.search(response.body, 0, 2**18)
    for tag in _LINK.findall(response.body, 0, end.start() if end else 2**18)[:3]:
        link = LexborHTMLParser(tag).css_first("link[rel~=canonical i][href]")
        if link and (href := link.attrs["href"]):
            url, route = urls.resolve(can_ada.parse(response.url), href.strip()), urls.route(href)
            if "#" not in response.url:
                return url
            # All routes share one document, whose link says nothing about any of them.
            return url + route if url and route else None
    return None


def preferred_url(url: str, canonical: str | None) -> str | None:
    """Where else the page may be: at its canonical URL, and without `page=1` or empty values."""
    address, _, query = (canonical or url).partition("?")
    if not query or "#" in query:
        return canonical
    rest = "&".join(pair for pair in query.split("&") if not _SAYS_NOTHING.fullmatch(pair))
    return canonical if rest == query else f"{address}?{rest}".removesuffix("?")


def _same_subject(one: str, other: str) -> bool:
    first, second = place_of(one), place_of(other)
    is_home = not (first.steps or first.subject) or not (second.steps or second.subject)
    return first.paging == second.paging and (
        (first.steps[-1:], first.subject) == (second.steps[-1:], second.subject)
        or (is_home and bool(first.subject or second.subject))
    )


def _repeats(steps: tuple[str, ...], url: str) -> bool:
    deeper = place_of(url).steps
    return len(deeper) > len(steps) and deeper[-1] == steps[-1] and deeper[0] == steps[0]
