"""What `css()` and `xpath()` give."""

from __future__ import annotations

import re as regex
from collections import UserList
from collections.abc import Callable, Iterator
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar, overload

import can_ada
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from crawler.model import urls
from crawler.model.lazy import lazy
from crawler.spider.selector import lexbor
from crawler.spider.selector.fragment import parse_fragment
from crawler.spider.selector.query import parse_query
from crawler.spider.selector.visible import visible_text

Default = TypeVar("Default")
Pattern = str | regex.Pattern[str]


class Document:
    """What the selections of one page share."""

    __slots__ = ("_twins", "encoding", "root", "url", "xml")

    def __init__(
        self, root: LexborNode | None, xml: bool = False, url: str = "", encoding: str = "utf-8"
    ) -> None:
        self.root = root
        self.xml = xml
        self.url = url
        self.encoding = encoding
        self._twins: dict[int, Any] = {}

    def select(self, node: Any, css: str) -> list[Any]:
        """The elements or strings under `node` that a CSS query picks."""
        query, whole_page = parse_query(css), node is self.root
        if isinstance(node, LexborNode) and query.simple and (whole_page or not query.sideways):
            try:
                return lexbor.select(node, query.simple, whole_page)
            except SelectolaxError:
                pass  # cssselect knows a few more spellings, and words its errors better
        from crawler.spider.selector import xpath

        try:
            return xpath.evaluate(self._in_lxml(node), xpath.translate(query, self.xml), {})
        except xpath.QUERY_ERRORS as error:
            raise ValueError(f"bad CSS selector {css!r}: {error}") from None

    def evaluate(self, node: Any, path: str, variables: dict[str, Any]) -> list[Any]:
        from crawler.spider.selector import xpath

        try:
            return xpath.evaluate(self._in_lxml(node), path, variables)
        except xpath.QUERY_ERRORS as error:
            raise ValueError(f"bad XPath {path!r}: {error}") from None

    def link_resolver(self, node: Any) -> Callable[[str], str]:
        """What makes links absolute in the page that has `node`."""
        if not self.url or isinstance(node, str):
            return str
        if self.root is not None:
            stated = self.select(self.root, "base::attr(href)")
        else:
            stated = self.evaluate(node, "//base/@href", {})
        base = can_ada.parse(self.url)
        if stated:
            base = can_ada.parse(urls.resolve(base, stated[0], self.encoding) or self.url)
        return lambda href: urls.join(base, href, self.encoding)

    def _in_lxml(self, node: Any) -> Any:
        from crawler.spider.selector import xpath

        if isinstance(node, str):
            return xpath.parse_html(node)
        if not isinstance(node, LexborNode):
            return node
        if not self._twins and self.root:
            self._twins = xpath.mirror(self.root)
        return self._twins[node.mem_id]


class Selector:
    """One element, text or attribute value. `Selector(text)` parses a piece of HTML."""

    __slots__ = ("_document", "_node")

    def __init__(self, text: str) -> None:
        self._node: Any = parse_fragment(text)
        self._document = Document(self._node)

    def css(self, query: str) -> SelectorList:
        """What a CSS query picks inside it."""
        document = self._document
        return SelectorList([Found(n, document) for n in document.select(self._node, query)])

    def xpath(self, query: str, **variables: Any) -> SelectorList:
        """What an XPath expression picks from here."""
        found = self._document.evaluate(self._node, query, variables)
        return SelectorList([Found(node, self._document) for node in found])

    def get(self) -> str:
        """The text or value; for an element, its markup."""
        node = self._node
        if isinstance(node, str):
            return node
        if isinstance(node, LexborNode):
            return node.html or ""
        from crawler.spider.selector import xpath

        return xpath.serialize(node, self._document.xml)

    extract = get

    def getall(self) -> list[str]:
        """A list with the one value of `get()`."""
        return [self.get()]

    def re(self, pattern: Pattern) -> list[str]:
        """Every match's groups, or the whole match if the pattern has none."""
        from w3lib.html import replace_entities

        compiled, text = regex.compile(pattern), self.get()
        if "extract" in compiled.groupindex:
            match = compiled.search(text)
            found = [match["extract"]] if match and match["extract"] is not None else []
        else:
            found = [part for m in compiled.finditer(text) for part in m.groups("") or [m[0]]]
        return [replace_entities(part, keep=["lt", "amp"]) for part in found]

    def re_first(self, pattern: Pattern, default: Any = None) -> Any:
        """The first result of `re()`, or `default`."""
        return next(iter(self.re(pattern)), default)

    @property
    def attrib(self) -> dict[str, str]:
        """The element's attributes."""
        node = self._node
        if isinstance(node, LexborNode):
            return {name: value or "" for name, value in node.attributes.items()}
        return {} if isinstance(node, str) else dict(node.attrib)

    def visible_text(self) -> str:
        """The words that a reader sees, without scripts and styles."""
        node = self._node
        if isinstance(node, LexborNode):
            return visible_text(node)
        if isinstance(node, str):
            return " ".join(node.split())
        if self._document.xml:
            return " ".join(" ".join(node.itertext()).split())
        root = LexborHTMLParser(self.get(), is_fragment=True, fragment_tag="template").root
        return visible_text(root) if root else ""

    def markdown(self) -> str:
        """All of it as Markdown."""
        return SelectorList([self]).markdown()

    def __str__(self) -> str:
        return self.get()

    def __repr__(self) -> str:
        return f"<Selector {self.get()[:60]!r}>"


class Found(Selector):
    """A part of a document that is parsed already."""

    __slots__ = ()

    def __init__(self, node: Any, document: Document) -> None:
        self._node = node
        self._document = document


class SelectorList(UserList[Selector]):
    """Selections in document order."""

    def __iter__(self) -> Iterator[Selector]:
        return iter(self.data)

    def css(self, query: str) -> SelectorList:
        """What a CSS query picks inside each."""
        return SelectorList([found for selector in self for found in selector.css(query)])

    def xpath(self, query: str, **variables: Any) -> SelectorList:
        """What an XPath expression picks from each."""
        return SelectorList([found for one in self for found in one.xpath(query, **variables)])

    @overload
    def get(self) -> str | None: ...
    @overload
    def get(self, default: Default) -> str | Default: ...
    def get(self, default: Any = None) -> Any:
        """The first selection's value, or `default`."""
        for selector in self:
            return selector.get()
        return default

    def getall(self) -> list[str]:
        """The value of each selection."""
        return [selector.get() for selector in self]

    extract_first = get
    extract = getall

    def re(self, pattern: Pattern) -> list[str]:
        """The matches in all of them."""
        return [found for selector in self for found in selector.re(pattern)]

    def re_first(self, pattern: Pattern, default: Any = None) -> Any:
        """The first match, or `default`."""
        return next((found for selector in self for found in selector.re(pattern)), default)

    @property
    def attrib(self) -> dict[str, str]:
        """The first element's attributes."""
        return self[0].attrib if self else {}

    def visible_text(self) -> str:
        """The words that a reader sees in all of them."""
        return " ".join(filter(None, (selector.visible_text() for selector in self)))

    def markdown(self) -> str:
        """All of each selection as Markdown, one after another."""
        # Selections of one page are converted together, so that rows make one table.
        pages = [list(group) for _, group in groupby(self, lambda one: one._document)]
        return "\n\n".join(filter(None, map(_markdown, pages)))


def _markdown(selections: list[Selector]) -> str:
    from crawler.spider.markdown.page import fragment_markdown

    document, node = selections[0]._document, selections[0]._node
    markup = [
        f"<p>{escape(one._node)}</p>" if isinstance(one._node, str) else one.get()
        for one in selections
    ]
    return fragment_markdown(markup, document.link_resolver(node))


class _FirstKnown(SelectorList):
    """Most selections are only asked to `get()`, so the rest of the page is searched on demand."""

    _first: str | None = None
    _find_all: Callable[[str], SelectorList]
    _query: str

    if not TYPE_CHECKING:

        @lazy
        def data(self):
            return self._find_all(self._query).data

    def get(self, default: Any = None) -> Any:
        return super().get(default) if "data" in self.__dict__ else self._first

    def __copy__(self) -> SelectorList:  # type: ignore[override]
        return SelectorList(self.data)


def _first_known(first: str, find_all: Callable[[str], SelectorList], query: str) -> SelectorList:
    found = _FirstKnown.__new__(_FirstKnown)
    found._first, found._find_all, found._query = first, find_all, query
    return found


def search_by_css(page: Selector, css: str) -> SelectorList:
    query, root = parse_query(css), page._node
    first = lexbor.first_value(root, query.simple) if isinstance(root, LexborNode) else None
    return page.css(css) if first is None else _first_known(first, page.css, css)
