"""Finds the links of a page that do something, such as logging out or restoring a revision."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from crawler.config.parameters import SESSIONS_AND_TRACKERS, IgnoredParameters
from crawler.extensions.site.logins import login_of
from crawler.extensions.site.shapes import place_of, split_query
from crawler.model import urls
from crawler.model.lazy import lazy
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
# Libraries for tooltips have attributes of their own, and move `title` there in a rendered page.
_TOOLTIP = re.compile(
    r"title|aria-label|alt|data-(?:(?:bs-)?(?:original-)?title|(?:tooltip|tippy)(?:-content)?)"
)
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
_FILTER = re.compile(r"status|state|type|kind|tab|show|filter|label|level|sort.*|order.?by|dir|q")
_IN_NAMESPACE = re.compile(r"[^\W\d][\w -]*(?::[^\W\d][\w -]*)+")
_FILLS_CART = re.compile(r"[?&=]add.?to.?(cart|basket|bag|wishlist)", re.I)  # needs no login
_NO_TOKENS = IgnoredParameters(SESSIONS_AND_TRACKERS)

_LEAVE = (
    r"(?:log|sign) ?(?:me )?(?:out|off)|abmelden|ausloggen|(?:se )?d[ée]connecter|d[ée]connexion"
    r"|cerrar sesi[óo]n|uitloggen|wyloguj|выйти|выход|ログアウト|退出登录|注销"
)
_CHANGE = (
    r"delete|del|remove|destroy|erase|purge|trash|revert|restore|roll ?back|undo|undelete|reset"
    r"|(?:un)?(?:subscribe|publish|approve|follow|watch|block|lock|ban|protect)|reject|revoke"
    r"|cancel|mark ?(?:as )?(?:read|unread|spam|patrolled)|add to (?:cart|basket|bag|wish ?list)"
    r"|(?:de)?activate|disable|enable|uninstall|(?:up|down)?vote|löschen|supprimer|eliminar|удалить"
)
# Elsewhere these are ordinary words, so they count only beside the id of a record.
_ALTER = (
    r"add|move(?: (?:to|up|down))?|toggle(?: \w+)?|(?:un)?(?:like|star|pin|hide|mute|flag|assign)"
    r"|accept|decline|join|leave|close|reopen|resolve|complete|confirm|clear|duplicate|clone"
    r"|(?:re)?send|reorder|renew|retry|restart|promote|suspend|mark(?: as)? \w+"
    r"|(?:set|make)(?: as)? (?:default|primary|active)|default(?: for)? (?:shipping|billing)"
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
    r"|mark (?:all )?(?:as )?(?:read|unread|spam)|mark as \w+|move (?:up|down)"
    r"|(?:empty|clear) (?:my |the )?(?:cart|basket|bag)"
    r"|(?:set as|use as|make(?: this)?) (?:my |the )?(?:default|primary)"
    r"(?: for \w+|(?: \w+)? address)?)"
)
_AFTER_ID, _BEFORE_ID = re.compile(_ALTER), re.compile(r"add|toggle(?: \w+)?|move (?:to|up|down)")
_DOES = re.compile(r"do|op|cmd|task|.*action", re.I)
_QUESTION = re.compile(r"(?:how|why|what|when)\b")
_LIBRARY = re.compile(
    r"/(?:wiki|docs?|documentation|manual|guides?|help|reference|tags?|category|blog)/|\.html?$",
    re.I,
)
_RECORD = re.compile(r"/\d+/[^/]+/?$|/\d+/?$")
_NUMBERED = re.compile(r"([^?]*)/(\d+)/?")
_BEFORE_TITLE = re.compile(r"/(?:19|20)\d\d/\d\d?/|/(?:docs|manual|reference)/\d+/")  # and no id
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
    """The URLs that act when fetched, and those that are left alone only where this page has them.

    A script sends another method, so "Delete" may have the URL of "Show". And "Cancel" most often
    leads back to a page.
    """
    acting, sent, cancels = set[str](), set[str](), set[str]()
    records = Records(response)
    for anchor in response.css(_ANCHORS if is_logged_in else _MARKED):
        marks = anchor.attrib
        route = urls.route(marks["href"]) if response._route_of else ""
        if not (href := marks["href"].partition("#")[0].strip() + route):
            continue
        relations = marks.get("rel", "").lower().split()
        is_paging = "next" in relations or "prev" in relations
        is_sent = _is_sent(marks)
        is_unwanted = "?" in href and "nofollow" in relations and not is_paging
        if is_unwanted and (_has_token(href) or _FILLS_CART.search(href)):
            acting.add(href)
        elif is_sent:
            sent.add(href)
        elif any(name in marks for name in _CONFIRMS):
            acting.add(href)
        elif (
            is_logged_in
            and says_action(url := response.urljoin(href), labels := _labels(anchor))
            and not (_is_filter(url, response) or url in records)
        ):
            may_lead_back = set(labels) == {"cancel"} and not says_action(url)
            (cancels if may_lead_back else acting).add(href)
    scripted = _resolved(response, sent)
    if scripted:
        plain = (one.attrib for one in response.css(_ANCHORS))
        scripted -= _resolved(response, (one["href"] for one in plain if not _is_sent(one)))
    return _resolved(response, acting), scripted | _resolved(response, cancels)


@lru_cache(maxsize=4096)  # menus repeat on every page
def says_action(url: str, labels: tuple[str, ...] = ()) -> bool:
    """Whether a link is a command, and no mere mention of one, by its URL or by what it shows."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if route := urls.route(url):
        as_path = f"{parts.path}/{route.lstrip('#!/')}"
        return says_action(as_path, labels) or says_action(url.partition("#")[0])
    pairs = [(name, _words(value)) for name, value in _pairs(parts.query)]
    for name, value in pairs:
        if _IN_URL.fullmatch(_words(name)):
            return True
        if _IN_URL.fullmatch(value) and not _SUBJECT.fullmatch(name):
            return True
    if _names_article(url, labels):
        return False
    path = unquote(parts.path)
    if _changes_record(path, pairs):
        return True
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


def _changes_record(path: str, pairs: list[tuple[str, str]]) -> bool:
    """As /lists/7/move-up, /lists/mine/add/7 and ?action=close&id=7 do."""
    steps = [_words(step) for step in path.split("/") if step]
    has_id = any(map(str.isdigit, [*steps, *(value for _, value in pairs)]))
    if has_id and any(_DOES.fullmatch(name) and _AFTER_ID.fullmatch(what) for name, what in pairs):
        return True
    return not _BEFORE_TITLE.search(path) and any(
        (one.isdigit() and _AFTER_ID.fullmatch(other))
        or (other.isdigit() and _BEFORE_ID.fullmatch(one))
        for one, other in pairwise(steps[-3:])
    )


class Records:
    """The URLs of a page's links that are plainly those of records, whatever their titles say."""

    def __init__(self, response: Response) -> None:
        self._response = response

    def __contains__(self, url: str) -> bool:
        return bool(_NUMBERED.fullmatch(url)) and not says_action(url) and url in self._urls

    @lazy
    def _urls(self) -> set[str]:
        """Those that are linked by their number, and those in a list of titles."""
        found, lists = set(), defaultdict[str, dict[str, str]](dict)
        for anchor in self._response.css("a[href]"):
            link = _NUMBERED.fullmatch(self._response.urljoin(anchor.attrib["href"]))
            if link and (labels := _labels(anchor)):
                (url, folder, number), words = link.group(0, 1, 2), labels[0].split()
                if number in words[:2] and not _IN_URL.match(labels[0]):
                    found.add(url)
                is_title = words and not any(map(_COMMAND.fullmatch, labels))
                lists[folder].setdefault(url, words[0] if is_title else "")
        for openings in lists.values():
            # The switches of a list, such as "Hide Tea" beside "Publish", begin alike.
            if len(set(filter(str.isalpha, openings.values()))) > 2:
                found.update(openings)
        return found


def _names_article(url: str, labels: tuple[str, ...]) -> bool:
    """Whether it leads to a wiki's page such as `guide:restore`, and shows only that name."""
    address, query = split_query(url)
    pairs = _pairs(query) or [("id", unquote(address.rpartition("/")[2]))]
    if len(pairs) > 1 or not _SUBJECT.fullmatch(pairs[0][0]):
        return False
    if not _IN_NAMESPACE.fullmatch(name := pairs[0][1]) or (query and says_action(address)):
        return False
    whole, last = _words(name), _words(name.rpartition(":")[2])
    if _LEAVES.search(last) and not (whole in labels and last in labels):
        return False  # wikis keep their own way out in a namespace too
    others = set(labels) - {whole, last}
    return others != set(labels) and not any(map(_COMMAND.fullmatch, others))


def _is_filter(url: str, response: Response) -> bool:
    """Whether it chooses what a list shows, as `?status=cancel` does beside `?status=open`."""
    if not urls.parse(url) or any(map(str.isdigit, "".join((link := place_of(url)).steps))):
        return False  # a record's own status may be set that way
    names = {name for name, _ in link.extras | link.subject}
    if not all(map(_FILTER.fullmatch, names)) or says_action(split_query(url)[0]):
        return False
    said = {name for name, value in link.extras | link.subject if _IN_URL.fullmatch(_words(value))}
    others = (place_of(one.url) for one in response.follow_all(css=_ANCHORS) if urls.parse(one.url))
    return any(
        name in said and not _IN_URL.fullmatch(_words(value))
        for other in others
        if other[:2] == link[:2]
        for name, value in other.extras | other.subject
    )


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
    shown = [text, *(value for name, value in marks.items() if _TOOLTIP.fullmatch(name))]
    if not text.strip():
        shown += anchor.css("img::attr(alt), img::attr(title)").getall()
    return tuple(_words(label[:200]) for label in map(str.strip, shown) if label)


def _words(text: str) -> str:
    return " ".join(_WORD.findall(_HUMP.sub(" ", text))).lower()


def _resolved(response: Response, hrefs: Iterable[str]) -> set[str]:
    return {request.url for request in response.follow_all(list(hrefs))}
