"""Tells a page that its scripts have yet to fill from one that arrived whole."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.model.errors import TooLarge
from crawler.model.spec import READ_SITEMAP
from crawler.model.stored_request import StoredRequest
from crawler.spider.large_pages import is_large_page
from crawler.spider.response import HTML_TYPES, Response
from crawler.spider.selector.lexbor import parse_html
from crawler.spider.selector.visible import visible_text

_FIRST_BYTES = 64 * 2**10  # most large pages show their content within these
_MAX_TEXT = 200  # characters of its own that a shell may have beside its application
_MAX_BANNER = 1000  # characters; an element with more is content, whatever it is called
_MAX_NODES = 2000  # that a shell may have outside its menus
_MAX_WRAPPERS = 5  # each is measured whole, so nested ones must not go on for ever

_NOT_CONTENT = frozenset(
    """aside button dialog footer header nav noscript script select style svg template
    title""".split()  # noqa: SIM905
)
_EMBEDDED = frozenset({"audio", "embed", "iframe", "img", "object", "textarea", "video"})
_BESIDE_A_LIST = frozenset({"h1", "h2", "h3", "input"})  # its title, and its search box
_DECORATION = re.compile(r"(?<![a-z])(logo|brand|load|preload|spin|splash|progress|throb)", re.I)
# Places that stay empty on a finished page.
_OVERLAY = re.compile(
    r"(?<![a-z])(modal|portal|overlay|popup|popover|tooltip|toast|snackbar|notif|alert|flash|chat"
    r"|fb-|ads?(?![a-z]))",
    re.IGNORECASE,
)
# A server that streams its page sends the slow parts last, and a script moves them into place.
# These are the marks of React and Solid. Astro's parts are fetched by their scripts.
_STREAMED = re.compile(
    rb'<(?:template id="(?:[\w-]*B:[0-9a-f]+"|pl-)|!--\[if astro\]>server-island)'
)
_BANNER = re.compile(
    r"cookie|consent|gdpr|dialog|(?<![a-z])(banner|footer|header|menu|nav|navbar|navigation|skip"
    r"|loader|loading|preloader|skeleton|spinner|splash)(?![a-z])",
    re.IGNORECASE,
)
_PLEA = re.compile(
    r"^\W*(loading|please wait)\b|\b(enable|requires?|needs?|without|turn on) javascript", re.I
)
_ANALYTICS = re.compile(
    r"analytics|gtag|googletagmanager|datalayer|fbq\(|_paq|matomo|plausible|hotjar|beacon", re.I
)
_SCRIPT_TYPE = re.compile(r"|module|.*(java|ecma)script.*|text/babel", re.IGNORECASE)
# Where frameworks mount an application.
_MOUNTS = (
    "#root, #app, #__next, #__nuxt, #___gatsby, #svelte, [id$=-root], [id$=-app], [ng-app], "
    "[ng-view], [ui-view], [data-reactroot], app-root, body > div[style*=contents]"
)
_CONTAINERS = "main, :is(div, section, ul, ol, table, tbody)[id]"


def can_be_rendered(request: StoredRequest, response: Response) -> bool:
    is_page = response._media_type in HTML_TYPES and not 300 <= response.status < 400
    return is_page and bool(response.body) and request.spec.callback != READ_SITEMAP


def is_empty_shell(response: Response) -> bool:
    """Whether it is an HTML page that has scripts and next to no content, or is streamed."""
    if response._media_type not in HTML_TYPES or is_large_page(response.body, response.headers):
        return False
    if _STREAMED.search(response.body):
        return True
    try:
        return _lacks_content(response)
    except TooLarge:
        return False  # the spider may not need its tree


def _lacks_content(response: Response) -> bool:
    is_large = len(response.body) > _FIRST_BYTES
    if is_large and _content(_body(parse_html(response.body[:_FIRST_BYTES]))) is None:
        return False
    page = response._html
    body = _body(page)
    content = _content(body)
    if content is None or not any(map(_may_fill_the_page, page.css("script"))):
        return False
    # One picture is what many applications show until they have started.
    if not content or _has_empty(body, _MOUNTS, but_for=["img"]):
        return True
    # Any page can have an empty element, so it counts only where there is a heading at most.
    return _BESIDE_A_LIST.issuperset(content) and _has_empty(body, _CONTAINERS)


def _body(page: LexborNode) -> LexborNode:
    return page.parser.body or page


def _may_fill_the_page(script: LexborNode) -> bool:
    if not _SCRIPT_TYPE.fullmatch((script.attrs.get("type") or "").strip()):
        return False
    code = script.attrs.get("src") or script.text().strip()
    # An application's own bundle may well mention analytics, but it is no short snippet.
    return bool(code) and (len(code) > 2000 or not _ANALYTICS.search(code))


def _has_empty(body: LexborNode, css: str, but_for: Sequence[str] = ()) -> bool:
    return any(
        not (_is_named_as_banner(place) or _OVERLAY.search(place.attrs.get("id") or ""))
        and _content(place) in ([], but_for)
        for place in body.css(css)[:20]
        if "hidden" not in place.attrs
    )


def _content(root: LexborNode) -> list[str] | None:
    """The tag of each piece of an element's own content, or None if that is more than a little."""
    tags, length = [], 0
    for count, node in enumerate(_own_nodes(root)):
        if (node.tag in _EMBEDDED and not _is_decoration(node)) or _is_field(node):
            tags.append(node.tag or "")
        elif node.is_text_node and (text := (node.text_content or "").strip()):
            if len(text) <= _MAX_TEXT and _PLEA.search(text):
                continue
            tags.append((node.parent or root).tag or "")
            length += len(text)
        if length > _MAX_TEXT or count > _MAX_NODES:
            return None
    return tags


def _own_nodes(root: LexborNode) -> Iterator[LexborNode]:
    """What is shown inside an element, without menus, banners and the like."""
    pending, wrappers = [root.iter(include_text=True)], 0
    while pending:
        node = next(pending[-1], None)
        if node is None:
            pending.pop()
        elif node.is_text_node:
            yield node
        elif node.is_element_node and node.tag not in _NOT_CONTENT and "hidden" not in node.attrs:
            if wrappers < _MAX_WRAPPERS and _is_named_as_banner(node):
                if _is_small(node):
                    continue
                wrappers += 1  # of the whole page, with a class such as `has-menu`
            yield node
            pending.append(node.iter(include_text=True))


def _is_named_as_banner(element: LexborNode) -> bool:
    names = " ".join(element.attrs.get(name) or "" for name in ("id", "class", "role"))
    return bool(_BANNER.search(names))


def _is_decoration(node: LexborNode) -> bool:
    names = (node.attrs.get(name) or "" for name in ("id", "class", "alt", "src"))
    return node.tag == "img" and any(_DECORATION.search(name[:200]) for name in names)


def _is_field(node: LexborNode) -> bool:
    return node.tag == "input" and node.attrs.get("type") != "hidden"


def _is_small(element: LexborNode) -> bool:
    return (
        next(islice(element.traverse(), _MAX_NODES, None), None) is None
        and element.css_first("main, article") is None
        and len(visible_text(element)) <= _MAX_BANNER
    )
