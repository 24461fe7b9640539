"""What a page states about itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

_DESCRIPTIONS = ("description", "og:description", "twitter:description", "dc.description")
_LANGUAGES = ("content-language", "dc.language", "og:locale")
_DATES = (
    "article:published_time",
    "datepublished",
    "date",
    "dc.date",
    "dc.date.issued",
    "dcterms.date",
    "dcterms.issued",
    "citation_publication_date",
)


class Page(Protocol):
    """The part of a `Response` that is read here."""

    @property
    def headers(self) -> Mapping[str, str]: ...
    def css(self, query: str) -> Any: ...
    def json_ld(self) -> list[dict[str, Any]]: ...
    def urljoin(self, href: str) -> str: ...


def page_metadata(page: Page) -> dict[str, str]:
    """Those of `description`, `language`, `canonical` and `date` that the page states."""
    meta = _meta_tags(page)
    languages = [
        page.css("html::attr(lang)").get(),
        *(meta.get(name, "").replace("_", "-") for name in _LANGUAGES),
        page.headers.get("Content-Language"),
    ]
    found = {
        "description": _first(map(meta.get, _DESCRIPTIONS)),
        "language": _first(languages),
        "canonical": _canonical(page),
        "date": _first(_dates(page, meta)),
    }
    return {name: value for name, value in found.items() if value}


def _meta_tags(page: Page) -> dict[str, str]:
    meta: dict[str, str] = {}
    for tag in page.css("meta[content]"):
        attributes = tag.attrib
        for key in ("name", "property", "itemprop", "http-equiv"):
            if key in attributes and attributes["content"].strip():
                meta.setdefault(attributes[key].strip().lower(), attributes["content"])
    return meta


def _canonical(page: Page) -> str:
    href = page.css('link[rel~="canonical" i]::attr(href)').get("").strip()
    url = page.urljoin(href) if href else ""
    return url if url.startswith(("http://", "https://")) else ""


def _dates(page: Page, meta: dict[str, str]) -> Iterator[object]:
    yield from map(meta.get, _DATES)
    yield from (entry.get("datePublished") for entry in page.json_ld())
    yield page.css('[itemprop~="datePublished"]::attr(datetime)').get()
    # Several articles are a listing, and the date of one is not the page's.
    if len(page.css("article")) == 1:
        yield page.css("article time::attr(datetime)").get()


def _first(values: Iterable[object]) -> str:
    texts = (" ".join(value.split()) for value in values if isinstance(value, str))
    return next(filter(None, texts), "")
