"""A page's item, with the content that `--select` and `--drop` name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from crawler.model.errors import UsageError
from crawler.spider.response import Response


def title_of(response: Response) -> str | None:
    title = response.css("title::text").get()
    return title and " ".join(title.split())


class Items:
    def __init__(self, select: Sequence[str], drop: Sequence[str], markdown: bool) -> None:
        self._select, self._drop = _checked("--select", select), _checked("--drop", drop)
        self._adds_markdown = markdown
        self.on_no_match: Callable[[], None] = lambda: None
        if markdown:
            from crawler.spider.markdown import require

            require()

    def of(self, response: Response) -> dict[str, Any]:
        item = {"url": response.url, "status": response.status, "title": title_of(response)}
        page = _without(response, self._drop) if self._drop else response
        chosen = _outermost(page, self._select) if self._select else None
        if self._select and not chosen:
            self.on_no_match()  # and it keeps its usual content, rather than none
        item["text"] = " ".join(filter(None, (one.visible_text() for one in chosen or [page])))
        if self._adds_markdown:
            from crawler.spider.markdown.metadata import page_metadata

            item |= {**page_metadata(response), "markdown": (chosen or page).markdown()}
        return item


def _without(response: Response, css: str) -> Response:
    tree = response._html.parser.clone()
    # The innermost first, because a node is freed with the one that holds it.
    for node in reversed({node.mem_id: node for node in tree.css(css)}.values()):
        if node.tag != "html":
            node.decompose()
    return Response.from_html(tree.html or "", response.url)


def _outermost(page: Response, css: str) -> Any:
    found = page.css(css)
    ids = {one._node.mem_id for one in found}
    return type(found)(one for one in found if not _is_inside(one._node, ids))


def _is_inside(node: LexborNode, ids: set[int]) -> bool:
    above = node.parent
    while above is not None and above.mem_id not in ids:
        above = above.parent
    return above is not None


def _checked(flag: str, selectors: Sequence[str]) -> str:
    for css in selectors:
        try:
            LexborHTMLParser("").css(css)
        except SelectolaxError:
            raise UsageError(
                f"{flag} {css!r} is not a CSS selector of elements, such as '#content' or '.edit'"
            ) from None
    return ", ".join(selectors)
