"""Start URLs from a file."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crawler.model.errors import Failure, UsageError
from crawler.spider.base import Spider
from crawler.spider.mixins import refuse_hidden_mixins
from crawler.spider.request import GuessedHttps, Request
from crawler.spider.response import HTML_TYPES, Response, media_type
from crawler.spider.url_file import BARE_HOST, read_rows


@dataclass(frozen=True)
class _UrlFile:
    path: Path
    column: str | None

    def __iter__(self) -> Iterator[str]:
        return (_with_scheme(row.url) for row in read_rows(self.path, self.column) if row.url)


def read_urls(path: str | Path, column: str | None = None) -> Iterable[str]:
    """The URLs of a text or CSV file, read as they are needed. Fit for `start_urls`.

    It has one URL a line, or is separated by commas, semicolons or tabs, in UTF-8 or as Excel saves
    it. `#` begins a comment. A URL with no scheme is fetched by https, or else by http.
    """
    return _UrlFile(Path(path).expanduser(), column)


class UrlListSpider(Spider):
    """Fetches each row of `file`, and gives each an item, whatever became of it.

    The item has `line`, `url`, `outcome`, `status`, `final_url`, `redirects`, `title` and `error`,
    and the row's other columns under `input`.
    """

    file: str | Path | None = None
    """A file with one URL a line, or a table."""
    column: str | None = None
    """The column of URLs. By default it is `url` or `link`, or the only one that holds URLs."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        refuse_hidden_mixins(cls, UrlListSpider, "parse", "failed")

    async def start(self) -> AsyncIterator[Any]:
        if not self.file:
            raise UsageError("this spider needs a list of URLs: -a file=urls.txt")
        for row in read_rows(Path(self.file).expanduser(), self.column):
            meta = {"line": row.line, "url": row.url, "input": row.fields}
            # Like any text that is no URL, this is never sent, and reaches `failed`.
            url = _with_scheme(row.url) or f"(no URL in line {row.line})"
            yield Request(url, errback=self.failed, meta=meta, dont_filter=True)

    def parse(self, response: Response) -> Any:
        is_html = response._media_type in HTML_TYPES
        title = response.css("title::text").get() if is_html else None
        return _outcome(response.meta, "ok", response) | {"title": title and title.strip()}

    def failed(self, failure: Failure) -> Any:
        """The errback, which gives the item of a row that failed."""
        outcome = _outcome(failure.request.meta, failure.reason, failure.response)
        error = failure.explanation if outcome["url"] else "This row has no URL."
        return outcome | {"status": failure.status, "error": error}

    def _wants_body(self, headers: Mapping[str, str]) -> bool:
        may_be_page = media_type(headers) in ("", *HTML_TYPES)
        return may_be_page or type(self).parse is not UrlListSpider.parse


def _with_scheme(text: str) -> str:
    if not (host := BARE_HOST.fullmatch(text)):
        return text
    if (port := host["port"]) in (":80", ":443"):
        return f"{'http' if port == ':80' else 'https'}://{text}"
    return GuessedHttps(f"https://{text}")


def _outcome(meta: dict[str, Any], outcome: str, response: Response | None) -> dict[str, Any]:
    return {
        "line": meta["line"],
        "url": meta["url"] or None,
        "outcome": outcome,
        "status": response and response.status,
        "final_url": response and response.url,
        "redirects": len(response.history) if response else 0,
        "title": None,
        "error": None,
    } | ({"input": meta["input"]} if meta["input"] else {})
