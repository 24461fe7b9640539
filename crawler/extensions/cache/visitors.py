"""Who a request is to the site. A stored answer is only for the visitor that it was made for."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from crawler.config.settings import Settings
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.credentials import has_password_input, may_be_login_link, mentions_password
from crawler.model.masking import is_secret, mask_text
from crawler.model.spec import SAFE_METHODS
from crawler.model.task import INLINE, PAGE, Task
from crawler.scheduler.outcomes import REDIRECTS

Pair = tuple[str, str]  # a cookie's name and value
Marks = frozenset[str]  # digests of credentials

# Any other header may be a credential. Where one of these changes the answer, Vary says so.
_PLAIN_HEADER = re.compile(
    r"accept(-encoding)?|user-agent|referer|origin|cookie|cache-control|pragma|(if|sec)-.*"
    r"|idempotency-key|(x-)?(request|correlation)-id|trace(parent|state)|.*[cx]srf.*",
    re.IGNORECASE,
)
# Tokens against forgery, and the counters that analytics scripts keep.
_PLAIN_COOKIE = re.compile(
    r"[cx]srf|antiforgery|requestverification|^(_ga|_gid|_gcl_|__utm|_fbp|_pk_|_hj|_uet)",
    re.IGNORECASE,
)
_SHORTEST_TOKEN = 12


class Visitor(Struct, frozen=True):
    """The credentials that a request is sent with, beyond those in its spec and in the config."""

    cookies: dict[Pair, Marks]  # each that is sent, and the credentials that it stands for
    secrets: Marks  # the secret headers that are sent
    id: str  # empty if it has none
    told_by: list[str]  # the credentials' names, for a person

    def of_name(self, name: str) -> dict[Pair, Marks]:
        return {cookie: marks for cookie, marks in self.cookies.items() if cookie[0] == name}


def mark(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def sent_cookies(headers: Mapping[str, str]) -> list[Pair]:
    return [cookie_pair(text) for text in headers.get("Cookie", "").split(";") if text.strip()]


def cookie_pair(text: str) -> Pair:
    """Of one cookie in a Cookie header, or of a Set-Cookie header."""
    name, equals, value = text.partition(";")[0].partition("=")
    return (name.strip(), value.strip()) if equals else ("", name.strip())


def itself(cookie: Pair) -> Marks:
    """What a cookie stands for, unless the site has handed it out in passing."""
    return Marks() if _PLAIN_COOKIE.search(cookie[0]) else Marks([mark(*cookie)])


def may_name_a_session(cookie: Pair) -> bool:
    return bool(itself(cookie)) and (is_secret(cookie[0]) or len(cookie[1]) >= _SHORTEST_TOKEN)


def identify(
    task: Task,
    settings: Settings,
    outgoing: Outgoing,
    headers: Mapping[str, str],
    cookies: dict[Pair, Marks],
) -> Visitor:
    """`headers` are all that the request is sent with."""
    domain = settings.domain_of(urls.locate(task.url)[1])
    limits, route = settings.limits(domain), settings.route(domain)
    stated = _lower(
        [
            *limits.headers.items(),
            *(task.spec.sent("headers") or {}).items(),
            *(pair for proxy in route.proxies for pair in proxy.headers),
            ("Authorization", outgoing.login or ""),
        ]
    )
    sent = {pair for pair in _lower(headers.items()) if not _PLAIN_HEADER.fullmatch(pair[0])}
    secrets = Marks(mark("header", *pair) for pair in sent if is_secret(pair[0]))
    # A browser adds many headers of its own.
    added = sorted(pair for pair in sent - stated if is_secret(pair[0]) or not task.role.is_raw)
    given = (*limits.cookies.items(), *(task.spec.sent("cookies") or {}).items())
    covered = secrets.union(*map(itself, given))
    marks = Marks().union(*cookies.values()) - covered
    told_by = [f"the header {name}" for name, _ in added]
    told_by += sorted({f"the cookie {name}" for (name, _), its in cookies.items() if its & marks})
    if (outgoing.url, outgoing.body) != (task.url, task.body):
        told_by.append("what on_request puts in the URL or the body")
    parts = added, sorted(marks), outgoing.url, outgoing.body.hex()
    return Visitor(cookies, secrets, mark(*parts) if told_by else "", told_by)


def cookies_set(
    task: Task, visitor: Visitor, answer: RawResponse
) -> Iterator[tuple[str, Pair, Marks]]:
    """Each Set-Cookie header, its cookie, and the credentials that this stands for from now on.

    A cookie that a page sets in passing is no new credential. But it may take the place of one, so
    it stands for those that it renews, and for the secret headers that earned it.
    """
    for header in answer.headers.getall("Set-Cookie", ()):
        cookie = cookie_pair(header)
        if cookie in visitor.cookies:
            yield header, cookie, visitor.cookies[cookie]
        elif not itself(cookie) or _was_asked_for(task, answer, cookie):
            yield header, cookie, itself(cookie)
        else:
            renewed = visitor.of_name(cookie[0]).values()
            yield header, cookie, visitor.secrets.union(*renewed, *_ended(visitor, answer))


def may_log_in(task: Task) -> bool:
    """Whether a request may change who the site takes its cookies for, with no new cookie."""
    if task.method in SAFE_METHODS:
        return False
    # A rendered page also posts its queries and its analytics.
    may_only_read = task.spec.idempotent or task.role.is_raw
    return not may_only_read or mentions_password(task.body)


def _was_asked_for(task: Task, answer: RawResponse, cookie: Pair) -> bool:
    """Whether the request is a login, or chooses something such as a currency."""
    if task.role not in (PAGE, INLINE) and not task.role.is_raw:
        return task.role.for_spider  # robots.txt and probes ask for nothing
    if task.method not in ("GET", "HEAD") or mask_text(task.url) != task.url:
        return True
    path = task.url.split("/", 3)[3]
    if may_be_login_link(path):
        return not has_password_input(answer.body)
    is_switch = answer.status in REDIRECTS and not may_name_a_session(cookie)
    return is_switch or (bool(cookie[1]) and cookie[1] in re.split(r"[/?&=]", path))


def _ended(visitor: Visitor, answer: RawResponse) -> Iterator[Marks]:
    """What the cookies stood for that an answer empties, as when it trades one for a session."""
    for name, value in map(cookie_pair, answer.headers.getall("Set-Cookie", ())):
        if value in ("", '""', "deleted"):
            yield from visitor.of_name(name).values()


def _lower(headers: Iterable[Pair]) -> set[Pair]:
    return {(name.lower(), value) for name, value in headers}
