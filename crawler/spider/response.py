"""What a callback is given."""

from __future__ import annotations

import contextlib
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import can_ada
from multidict import CIMultiDict, CIMultiDictProxy
from selectolax.lexbor import LexborNode

from crawler.model import urls
from crawler.model.errors import TooLarge
from crawler.model.lazy import lazy
from crawler.model.masking import mask_text
from crawler.spider import charset
from crawler.spider.content_type import HTML_TYPES as HTML_TYPES
from crawler.spider.content_type import content_type, sniffed_type
from crawler.spider.content_type import media_type as media_type
from crawler.spider.links import Links, Target
from crawler.spider.request import Callback, DeadLink, Form, Request
from crawler.spider.selector import scan_css, scan_xpath
from crawler.spider.selector.fragment import STARTS_AS_FRAGMENT, parse_fragment
from crawler.spider.selector.lexbor import attribute_values, outward_hrefs, parse_html
from crawler.spider.selector.selection import (
    Document,
    Found,
    Selector,
    SelectorList,
    of_texts,
    search_by_css,
)

_SCRIPT_WRAPPING = re.compile(r"\A[\s/*]*<!(--|\[CDATA\[)[\s*/]*|(//|/\*)? ?(-->|\]\]>)[\s*/]*\Z")

Link = str | Selector | None


class Response:
    """An answer, after any redirects.

    In XML, namespaces are dropped and entities are never expanded.

    Attributes:
        url: The final URL.
        status: The answer's status.
        headers: Its headers, whose names match in any letter case.
        body: Its bytes, decompressed.
        request: The request as it was yielded.
        history: The URLs that redirected to it, first to last.
        depth: The number of links between a start request and this page.
        path: Where a `Download` was saved.
        screenshot: A PNG, if `Render` asked for one.
    """

    _task: Any = None  # the request, with all that happened to it
    _private = False  # it came from a private address
    _route_of: Callable[[str, str], str] | None = None  # a link's route, by its URL and its href
    _max_body = 0  # of its domain, if it is large; the limits on parsing grow with that
    _refusal: str | None = None  # why it cannot be parsed, so that this is found out only once
    _converted: Any = None  # to Markdown, or the error that says why it cannot be
    _css_scan: scan_css.CssScan | None = None
    _xpath_scan: scan_xpath.XPathScan | None = None
    screenshot: bytes | None = None  # a PNG, if `Render` asked for one

    def __init__(
        self,
        url: str,
        *,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        request: Request | None = None,
        history: Iterable[str] = (),
        depth: int = 0,
        path: Path | None = None,
    ) -> None:
        self.url = url
        self.status = status
        self.headers: CIMultiDictProxy[str] = (
            headers
            if isinstance(headers, CIMultiDictProxy)
            else CIMultiDictProxy(CIMultiDict(headers or {}))
        )
        self.body = body
        self.request = request or Request(url)
        self.history = list(history)  # the URLs that redirected, first to last
        self.depth = depth
        self.path = path  # where a Download was saved

    @classmethod
    def from_html(
        cls,
        html: str | bytes,
        url: str = "https://example.com/",
        *,
        status: int = 200,
        meta: Mapping[str, Any] | None = None,
    ) -> Response:
        """A response with no network behind it, for testing a callback."""
        request = Request(url, meta=meta)
        kind = "text/html; charset=utf-8" if isinstance(html, str) else "text/html"
        body = html.encode() if isinstance(html, str) else html
        headers = {"Content-Type": kind}
        return cls(request.url, status=status, headers=headers, body=body, request=request)

    @lazy
    def calls(self) -> list[Response]:
        """The answer to each XHR and fetch of a rendered page."""
        return []

    @property
    def meta(self) -> dict[str, Any]:
        """The request's `meta`."""
        return self.request.meta

    @property
    def cb_kwargs(self) -> dict[str, Any]:
        """The request's `cb_kwargs`."""
        return self.request.cb_kwargs

    @property
    def text(self) -> str:
        """The body, decoded as a browser would."""
        return self._text

    @property
    def encoding(self) -> str:
        """The encoding of `text`."""
        return self._encoding

    def json(self) -> Any:
        """The body, parsed as JSON."""
        # A <meta> inside one of its strings must not set the encoding of JSON.
        if not content_type(self.headers)[1]:
            with contextlib.suppress(UnicodeDecodeError):
                return json.loads(self.body)
        return json.loads(self.text)

    def css(self, query: str) -> SelectorList:
        """What a CSS query picks. It may use `::text`, `::attr(name)` and `:contains()`."""
        if scan_css.can_scan(query) and (values := self._scanned_by_css(query)) is not None:
            return of_texts(values)
        return search_by_css(self._selector, query)

    def xpath(self, query: str, **variables: Any) -> SelectorList:
        """What an XPath 1.0 expression picks. `variables` are its `$names`."""
        if (values := self._scanned_by_xpath(query)) is not None:
            return of_texts(values)
        return self._xpath_selector.xpath(query, **variables)

    def visible_text(self) -> str:
        """The words that a reader sees, without scripts and styles."""
        return self._selector.visible_text()

    def markdown(self, *, main: bool = True) -> str:
        """The page's own content as Markdown; with `main=False`, menus and footers too.

        A document is converted whole, or else raises a `ValueError` that says why.
        """
        from crawler.spider.markdown.answers import answer_markdown

        return answer_markdown(self, main=main)

    def json_ld(self) -> list[dict[str, Any]]:
        """The page's JSON-LD objects, with lists and `@graph` flattened. Bad blocks are left."""
        found: list[Any] = []
        for script in self.css('script[type^="application/ld+json" i]::text').getall():
            with contextlib.suppress(ValueError, RecursionError):
                for block in _listed(json.loads(_SCRIPT_WRAPPING.sub("", script), strict=False)):
                    found += _listed(block.get("@graph", block)) if isinstance(block, dict) else []
        return [entry for entry in found if isinstance(entry, dict)]

    def urljoin(self, href: str) -> str:
        """A link as an absolute URL. One that cannot be resolved comes back as it is."""
        return urls.join(self._base, href, self._encoding)

    def follow(self, url: Link, callback: Callback | None = None, **options: Any) -> Request:
        """A request for a link: a relative URL, or a selection of an `<a>` or an attribute."""
        if isinstance(url, SelectorList):
            raise TypeError("follow() takes one link; use follow_all() for a selection of many")
        return next(self._follow([_href(url)], callback, options))

    def follow_all(
        self,
        urls: Iterable[Link] | None = None,
        callback: Callback | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        **options: Any,
    ) -> Iterator[Request]:
        """Requests for many links, given as for `follow` or picked by `css` or `xpath`.

        A callback can loop over them, or yield them all at once.
        """
        if (urls is None) + (css is None) + (xpath is None) != 2 or isinstance(urls, str):
            raise ValueError("give follow_all() one of: a list of links, css= or xpath=")
        hrefs: Iterable[str | None]
        if css is not None:
            if not options and (targets := self._other_pages(css)) is not None:
                return self._follow(targets, callback, options)
            hrefs = self._hrefs(css, with_repeats=bool(options.get("dont_filter")))
        else:
            hrefs = map(_href, self.xpath(xpath) if xpath is not None else urls or ())
        if not options.get("dont_filter") and (self._route_of or options.get("render")):
            hrefs = dict.fromkeys(map(_with_route_only, hrefs))
        elif not options.get("dont_filter"):
            # Most of a page's links are repeats, and resolving one costs more than dropping it.
            hrefs = {href and href.partition("#")[0]: None for href in hrefs}
        return self._follow(list(hrefs), callback, options)

    def form(
        self,
        values: Form = (),
        *,
        css: str | None = None,
        click: str | bool = True,
        **options: Any,
    ) -> Request:
        """A request that submits a form, with its hidden fields and `values` on top.

        Without `css` the form is the one that has most of the fields in `values`. `click` names
        the button to press: the first by default, and none if False.
        """
        from crawler.spider import forms

        target, fields = forms.fill(self.text, self.url, css, values, click)
        target["method"] = options.get("method") or target["method"]
        url = self.urljoin(target["action"]).partition("#")[0] if target["action"] else self.url
        arguments = forms.submission(url, target, fields, self._encoding)
        headers = arguments["headers"] | dict(options.pop("headers", {}))
        if self.request.session:
            arguments["session"] = self.request.session
        return Request(**arguments | options | {"headers": headers})

    def __repr__(self) -> str:
        return f"<{self.status} {mask_text(self.url)}>"

    def _other_pages(self, css: str) -> Collection[str] | None:
        """The distinct hrefs without fragments, if links within the page can be left out."""
        # Such a link is a duplicate of the page, if the page was itself a plain request.
        if self.request.method != "GET" or self._is_xml or self._route_of or "::" in css:
            return None
        query = scan_css.links_query(css)
        if query and (hrefs := self._scanned_by_css(query)) is not None:
            hrefs = [href for href in hrefs if not href or href[0] != "#"]
        else:
            hrefs = outward_hrefs(self._html, css)
        if hrefs is None or self._base.href != self.url:
            return None
        return {href.partition("#")[0] if "#" in href else href: None for href in hrefs}

    def _hrefs(self, css: str, with_repeats: bool) -> Iterable[str | None]:
        query = None if with_repeats else scan_css.links_query(css)
        if query and (hrefs := self._scanned_by_css(query)) is not None:
            return hrefs
        page = self._selector
        found = page._document.select(page._node, css)
        if found and isinstance(found[0], LexborNode):
            return attribute_values(found, "href")
        if all(isinstance(node, str) for node in found):
            return found
        return [_href(Found(node, page._document)) for node in found]

    def _follow(
        self, hrefs: Collection[str | None], callback: Callback | None, options: dict[str, Any]
    ) -> Links:
        found = urls.resolve_all(self._base, hrefs, self._encoding)
        if self._route_of or options.get("render"):
            route = self._route_of or (lambda _, href: urls.route(href))
            found = [to and to + route(to, by or "") for by, to in zip(hrefs, found, strict=True)]
        if all(found):
            return Links.to(cast(list[Target], found), callback, options)
        pairs = zip(hrefs, found, strict=True)
        targets = [url or DeadLink(href or "", callback, **options) for href, url in pairs]
        return Links.to(targets, callback, options)

    def _scanned_by_css(self, query: str) -> list[str] | None:
        if not self._css_scan:
            if "_html" in self.__dict__ or self._is_xml or self._is_fragment:
                return None
            self._css_scan = scan_css.CssScan(self._markup, self._callback_name)
        return self._css_scan.values(query)

    def _scanned_by_xpath(self, path: str) -> list[str] | None:
        if not scan_xpath.can_scan(path):
            return None
        if not self._xpath_scan:
            if "_xpath_selector" in self.__dict__ or self._is_xml:
                return None
            self._xpath_scan = scan_xpath.XPathScan(self._trimmed_markup, self._callback_name)
        return self._xpath_scan.values(path)

    @property
    def _callback_name(self) -> str:
        return getattr(self.request.callback, "__name__", "")

    @lazy
    def _encoding(self) -> str:
        return charset.page_encoding(content_type(self.headers)[1], self.body)

    @lazy
    def _text(self) -> str:
        return charset.decode(self.body, self._encoding)

    @lazy
    def _media_type(self) -> str:
        return content_type(self.headers)[0] or sniffed_type(self.body)

    @lazy
    def _is_xml(self) -> bool:
        kind = self._media_type
        if kind in HTML_TYPES:
            return False
        return kind.endswith(("/xml", "+xml")) or self.body[:64].lstrip().startswith(b"<?xml")

    @lazy
    def _html(self) -> LexborNode:
        if self._refusal:
            raise TooLarge(self._refusal)
        if self._css_scan:
            self._css_scan.give_way()
        try:
            if self._is_fragment:
                return parse_fragment(self.text)
            return parse_html(self._markup, self._max_body)
        except TooLarge as error:
            self._refusal = str(error)
            raise

    @property
    def _is_fragment(self) -> bool:
        """Such as more rows for a table."""
        return bool(STARTS_AS_FRAGMENT.match(self.body, 0, 1024))

    @property
    def _markup(self) -> bytes:
        """Lexbor reads UTF-8, so a body that is just that is not encoded again."""
        is_plain = self._encoding == "utf-8" and not self.body.startswith(BOM_UTF8)
        return self.body if is_plain else self.text.encode(errors="ignore")

    @property
    def _trimmed_markup(self) -> bytes:
        """What Scrapy gives to lxml."""
        return self.text.strip().encode()

    @lazy
    def _selector(self) -> Selector:
        if self._is_xml:
            return self._xpath_selector
        return Found(self._html, Document(self._html, False, self.url, self._encoding))

    @lazy
    def _xpath_selector(self) -> Selector:
        from crawler.spider.selector import xpath

        if self._xpath_scan:
            self._xpath_scan.give_way()
        # lxml's own parse, so that paths written for Scrapy meet the tree that they expect.
        if self._is_xml:
            root = xpath.parse_xml(self.text)
        else:
            root = xpath.parse_html(self._trimmed_markup, self._max_body)
        return Found(root, Document(None, self._is_xml, self.url, self._encoding))

    @lazy
    def _base(self) -> can_ada.URL:
        page = can_ada.parse(self.url)
        if href := self._base_href():
            return can_ada.parse(urls.resolve(page, href, self._encoding) or self.url)
        return page

    def _base_href(self) -> str | None:
        if "_html" not in self.__dict__:
            if self._css_scan and (hrefs := self._css_scan.values(scan_css.BASE)) is not None:
                return hrefs[0] if hrefs else None
            if media_type(self.headers) not in ("", *HTML_TYPES) or self._is_xml:
                return None
            is_ascii = not self._encoding.startswith(("utf-16", "iso2022"))
            if is_ascii and not scan_css.BASE_TAG.search(self.body):
                return None  # which saves building the tree
        if not self._html.parser.tags("base"):  # which is quicker to see
            return None
        return next(iter(attribute_values(self._html.css("base:not(svg *)"), "href")), None)


def _href(link: Link) -> str | None:
    if isinstance(link, Selector):
        return link._node if isinstance(link._node, str) else link.attrib.get("href")
    return link


def _with_route_only(href: str | None) -> str | None:
    return href and href.partition("#")[0] + urls.route(href)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
