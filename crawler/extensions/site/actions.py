"""Finds the links of a page that do something, such as logging out or restoring a revision."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit

from crawler.config.parameters import SESSIONS_AND_TRACKERS, IgnoredParameters
from crawler.extensions.site.logins import login_of
from crawler.model import urls
from crawler.model.masking import is_secret
from crawler.spider.base import Spider
from crawler.spider.response import Response
from crawler.spider.selector.selection import Selector

_METHODS = ("data-method", "data-turbo-method", "data-ajax-method")
_SENDERS = tuple(
    f"{prefix}hx-{method}"
    for prefix in ("", "data-")
    for method in ("post", "put", "patch", "delete")
)
_CONFIRMS = ("data-confirm", "data-turbo-confirm", "hx-confirm")
_ANCHORS = "a[href], area[href]"
_MARKED = ", ".join(
    f"{tag}[href]:is([rel~=nofollow i], [{'], ['.join(_METHODS + _SENDERS + _CONFIRMS)}])"
    for tag in ("a", "area")
)

_TOKEN_NAME = re.compile(r"token|tok$|nonce|[cx]srf|(sess|form|post|sec).?key|^sig(nature)?$", re.I)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{16,}|(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[^\W_]{20,}")
_PAGING = re.compile(
    r"page|cursor|continu|next|prev|^(pg|offset|start|from|skip|after|before|since|until)", re.I
)
# The value of such a parameter says what to show, whatever it looks like.
_SUBJECT = re.compile(
    r"[hpqs]|id|.*[_-]id|[gu]uid|title|name|slug|page|path|file|doc|article|topic|tags?"
    r"|cat(egory)?|query|search|term|keywords?|commit|sha|rev(ision)?|v(ersion)?|filter|sort|ns",
    re.I,
)
_FILLS_CART = re.compile(r"[?&=]add.?to.?(cart|basket|bag|wishlist)", re.I)  # needs no login
_NO_TOKENS = IgnoredParameters(SESSIONS_AND_TRACKERS)

_LEAVE = (
    r"(?:log|sign) ?(?:me )?(?:out|off)|abmelden|ausloggen|(?:se )?d[ée]connecter|d[ée]connexion"
    r"|cerrar sesi[óo]n|uitloggen|wyloguj|выйти|выход|ログアウト|退出登录|注销"
)
_CHANGE = (
    r"delete|del|remove|destroy|erase|purge|trash|revert|restore|roll ?back|undo|undelete|reset"
    r"|(?:un)?(?:subscribe|publish|approve|follow|watch|block|lock|ban|protect)|reject|revoke"
    r"|cancel|mark ?(?:as )?(?:read|unread|spam|patrolled)|add to (?:cart|basket|bag|wishlist)"
    r"|(?:de)?activate|disable|enable|uninstall|(?:up|down)?vote|löschen|supprimer|eliminar|удалить"
)
_VERB = f"(?:{_LEAVE}|{_CHANGE})"
_THING = (
    r"(?:account|page|post|comment|item|entry|message|file|user|revision|version|changes?|edits?"
    r"|order|subscription|thread|topic|record|session|cart|all|now|permanently|\d+)"
)
_IN_URL = re.compile(rf"(?:(?:do|confirm|{_THING}) ?)?{_VERB}(?: ?{_THING})?")
_LEAVES = re.compile(_LEAVE)
_COMMAND = re.compile(
    rf"(?:(?:click here to|yes|permanently) )?(?:{_VERB}(?: {_THING}| (?:to )?(?:this|my|selected)"
    rf"(?: \w+){{0,2}})?|(?:{_LEAVE})(?: \w+)?|(?:move to|empty) (?:the )?(?:trash|bin)"
    r"|mark (?:all )?(?:as )?(?:read|unread|spam))"
)
_QUESTION = re.compile(r"(?:how|why|what|when)\b")
_LIBRARY = re.compile(
    r"/(?:wiki|docs?|documentation|manual|guides?|help|reference|tags?|category|blog)/|\.html?$",
    re.I,
)
_RECORD = re.compile(r"/\d+/[^/]+/?$|/\d+/?$")
_ENDING = re.compile(r"\.\w{2,5}$")
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def action_links(spider: Spider, response: Response) -> set[str]:
    """The URLs of a page's links that do something, which a crawl should leave alone."""
    acting, sent = find_actions(response, has_login(spider, response))
    return acting | sent


def has_login(spider: Spider, response: Response) -> bool:
    """Whether the page was asked for with credentials, from the request or from the config."""
    request, names = response.request, list(response.request.headers)
    if request.cookies or login_of(response.url) or login_of(request.url):
        return True
    if spider._run_settings:
        settings = spider._run_settings()
        limits = settings.limits(settings.domain_of(urls.locate(response.url)[1]))
        if limits.cookies or limits.tls.client_cert or settings.config.cookies_file:
            return True
        names += limits.headers
    return any(map(is_secret, names))


def find_actions(response: Response, is_logged_in: bool) -> tuple[set[str], set[str]]:
    """The URLs that act when fetched, and those that the page links only for a script to send.

    They differ because a script sends another method: "Delete" may have the URL of "Show".
    """
    acting, sent = set(), set()
    for anchor in response.css(_ANCHORS if is_logged_in else _MARKED):
        marks = anchor.attrib
        if not (href := marks["href"].partition("#")[0].strip()):
            continue
        relations = marks.get("rel", "").lower().split()
        is_paging = "next" in relations or "prev" in relations
        is_sent = _is_sent(marks)
        is_unwanted = "?" in href and "nofollow" in relations and not is_paging
        if is_unwanted and (_has_token(href) or _FILLS_CART.search(href)):
            acting.add(href)
        elif is_sent:
            sent.add(href)
        elif any(name in marks for name in _CONFIRMS) or (
            is_logged_in and says_action(response.urljoin(href), _labels(anchor))
        ):
            acting.add(href)
    scripted = _resolved(response, sent)
    if scripted:
        plain = (one.attrib for one in response.css(_ANCHORS))
        scripted -= _resolved(response, (one["href"] for one in plain if not _is_sent(one)))
    return _resolved(response, acting), scripted


@lru_cache(maxsize=4096)  # menus repeat on every page
def says_action(url: str, labels: tuple[str, ...] = ()) -> bool:
    """Whether a link is a command, and no mere mention of one, by its URL or by what it shows."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    pairs = [(name, _words(value)) for name, value in _pairs(parts.query)]
    for name, value in pairs:
        if _IN_URL.fullmatch(_words(name)):
            return True
        if _IN_URL.fullmatch(value) and not _SUBJECT.fullmatch(name):
            return True
    path = unquote(parts.path)
    steps = [_words(_ENDING.sub("", step)) for step in re.split("[/:;]", path) if step]
    verbs = [step for step in steps[-2:] if _IN_URL.fullmatch(step)]
    commands = [label for label in labels if _COMMAND.fullmatch(label)]
    if any(map(_LEAVES.search, verbs + commands)):
        return bool(commands) or not any(map(_QUESTION.match, labels))
    if verbs and (pairs or _RECORD.search(path)):
        return True
    if not pairs and _LIBRARY.search(path):
        commands = [label for label in commands if label not in steps[-1]]
        verbs = []
    if len(pairs) == 1:  # such as ?title=Delete
        commands = [label for label in commands if label != pairs[0][1]]
    is_titled = any(label.count(" ") > 1 and not _IN_URL.match(label) for label in labels)
    return bool(commands or (verbs and not is_titled))


def _is_sent(marks: dict[str, str]) -> bool:
    return any(name in marks for name in _SENDERS) or any(
        marks.get(name, "").lower() in ("post", "put", "patch", "delete") for name in _METHODS
    )


def _has_token(href: str) -> bool:
    pairs = _pairs(_NO_TOKENS.strip(href).partition("?")[2])
    others = [(name, value) for name, value in pairs if not _PAGING.search(name)]
    if any(len(value) >= 6 and _TOKEN_NAME.search(name) for name, value in others):
        return True
    # Beside a page's number, a random value is a search's or a session's.
    return len(others) == len(pairs) and any(
        _RANDOM.fullmatch(value) and not _SUBJECT.fullmatch(name) for name, value in pairs
    )


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query.replace(";", "&"), keep_blank_values=True)


def _labels(anchor: Selector) -> tuple[str, ...]:
    marks = anchor.attrib
    text = " ".join(anchor.css("::text").getall())
    shown = [text, *(marks.get(name, "") for name in ("title", "aria-label", "alt"))]
    if not text.strip():
        shown += anchor.css("img::attr(alt), img::attr(title)").getall()
    return tuple(_words(label[:200]) for label in map(str.strip, shown) if label)


def _words(text: str) -> str:
    return " ".join(_WORD.findall(_HUMP.sub(" ", text))).lower()


def _resolved(response: Response, hrefs: Iterable[str]) -> set[str]:
    return {request.url for request in response.follow_all(list(hrefs))}
