"""The spider behind `crawl run URL`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from crawler import urls
from crawler.config.parameters import SESSIONS_AND_TRACKERS
from crawler.response import HTML_TYPES, Response, media_type
from crawler.spider import Spider

_RELATIONS = ("next", "prev", "up", "index", "search", "help", "author", "copyright", "license")
_LINKS = ", ".join(["a[href]", "area[href]", *(f"link[rel={name}]" for name in _RELATIONS)])


class SiteSpider(Spider):
    settings: Mapping[str, Any] = {"defaults": {"ignore_params": SESSIONS_AND_TRACKERS}}

    def __init__(self, url: str) -> None:
        super().__init__()
        self._site = url
        self.start_urls = [url]
        self.name = urls.locate(url)[1]

    def parse(self, response: Response) -> Iterator[Any]:
        if not _is_html(response.headers):
            return
        title = response.css("title::text").get()
        yield {
            "url": response.url,
            "status": response.status,
            "title": title and " ".join(title.split()),
            "text": response.visible_text(),
        }
        yield from response.follow_all(css=_LINKS)
        yield from response.follow_all(css="frame::attr(src), iframe::attr(src)")

    def _wants_body(self, headers: Mapping[str, str]) -> bool:
        return _is_html(headers)


def _is_html(headers: Mapping[str, str]) -> bool:
    kind = media_type(headers)
    return not kind or kind in HTML_TYPES
