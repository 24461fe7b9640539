"""Knows a login form that a temporary redirect has put in the place of a page."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from msgspec import Struct
from selectolax.lexbor import LexborNode

from crawler.model.credentials import field_names, has_password_input, sends_password
from crawler.model.spec import Spec
from crawler.model.stored_request import StoredRequest
from crawler.scheduler.outcomes import TEMPORARY_REDIRECTS, Dead
from crawler.spider.request import Request
from crawler.spider.response import HTML_TYPES, Response, media_type

_LOGIN_PATH = re.compile(r"/(wp-)?(log|sign)[-_]?(in|on|out|off|up)(\.\w+)?/?$|/register/?$", re.I)
_SAYS_LOGIN = re.compile(
    r"\b(log|sign) ?-?(in|on)\b|authentica|password|anmeld|einloggen|connexion|inloggen"
    r"|se connecter|iniciar sesi|acce(sso|di)\b|entrar\b|zaloguj|logga in"
    r"|вход|войти|ログイン|登录|登入|로그인|(access|permission) denied",
    re.IGNORECASE,
)
_FRAME_TAGS = frozenset({"aside", "dialog", "footer", "header", "nav"})
_FRAME_NAMES = re.compile(
    r"(?<![a-z])(modal|dropdown|popup|sidebar|widget|header|navbar|menu|footer)(?![a-z])", re.I
)
_NOT_PROSE = frozenset({"button", "head", "label", "noscript", "script", "select", "style", "svg"})

# Characters that a page may have besides its form and its frame, and still be only a login.
_BESIDE_A_TITLED_LOGIN = 1500
_BESIDE_ANY_LOGIN = 250
_BESIDE_A_LOGIN_BOX = 0


class LoginWall(Struct):
    fields: frozenset[str]  # the names of its passwords

    def is_submitted_by(self, request: Request | Spec) -> bool:
        return sends_password(request) or not self.fields.isdisjoint(field_names(request))


class Diverted(Exception):
    """A request has met a login, and its callback has not logged in."""


def diverted(request: StoredRequest) -> Dead:
    login = request.url.partition("?")[0]
    return Dead("diverted", f"It was redirected to the login form at {login}")


def may_be_login(request: StoredRequest, response: Response) -> bool:
    """The quick part: a temporary redirect has led away, to a page that asks for a password."""
    hops = request.hops
    first = next((n for n, hop in enumerate(hops) if hop.status in TEMPORARY_REDIRECTS), None)
    if first is None or media_type(response.headers) not in (*HTML_TYPES, ""):
        return False
    # A page that has moved for good is still the request's own.
    own, final = hops[first - 1].url if first else request.spec.url, request.url
    if (own == final and request.method == request.spec.method) or _LOGIN_PATH.search(
        urlsplit(own).path
    ):
        return False
    return has_password_input(response.body)


def login_wall(request: StoredRequest, response: Response) -> LoginWall | None:
    """None if the page has content of its own beside the form, or if the request was a login."""
    root = response._html.parser
    if not (inputs := root.css("input[type=password i]")) or not root.body:
        return None
    wall = LoginWall(frozenset(filter(None, (one.attributes.get("name") for one in inputs))))
    if request.spec.method != "GET" and wall.is_submitted_by(request.spec):
        return None
    is_box = all(any(map(_is_frame, _ancestors(one))) for one in inputs)
    if main := root.css_first("main, article, [role=main]"):
        is_box = is_box or (
            not main.css_first("input[type=password i]") and any(_texts(main, True))
        )
    headings = [] if is_box else root.css("h1")
    # The first heading may be the site's name.
    own = next((one for one in headings if not any(map(_is_frame, _ancestors(one)))), None)
    titles = root.css_first("title"), *headings[:1], own
    is_titled = any(title and _SAYS_LOGIN.search(title.text()) for title in titles)
    if is_titled or (not is_box and _LOGIN_PATH.search(urlsplit(request.url).path)):
        most, counts_links = _BESIDE_A_TITLED_LOGIN, False
    else:
        most, counts_links = _BESIDE_A_LOGIN_BOX if is_box else _BESIDE_ANY_LOGIN, True
    return wall if sum(map(len, _texts(root.body, counts_links))) <= most else None


def _ancestors(node: LexborNode | None) -> Iterator[LexborNode]:
    while node and (node := node.parent) and node.tag != "body":
        yield node


def _is_frame(node: LexborNode) -> bool:
    """Whether it is one of the parts that every page of a site has."""
    marks = node.attributes
    if node.tag in _FRAME_TAGS or "hidden" in marks:
        return True
    is_named = _FRAME_NAMES.search(f"{marks.get('id')} {marks.get('class')} {marks.get('role')}")
    return bool(is_named) and not node.css_first("h1, main")  # as a wrapper `with-sidebar` has


def _texts(root: LexborNode, with_links: bool) -> Iterator[str]:
    pending = [root]
    while pending:
        for node in pending.pop().iter(include_text=True):
            if node.tag == "-text":
                yield " ".join((node.text_content or "").split())
            elif (
                node.is_element_node
                and node.tag not in _NOT_PROSE
                and not _is_frame(node)
                and (with_links or node.tag != "a")
            ):
                pending.append(node)
