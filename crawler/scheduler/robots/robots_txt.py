"""Reads a robots.txt as RFC 9309 says, and tells which URLs it allows."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

ROBOTS_MAX_SIZE = 512 * 1024  # RFC 9309 asks that at least 500 KiB be read

# With the misspellings of real files, some of which also leave out the colon.
_RECORD = re.compile(
    r"(?:(?P<agent>user[-_ ]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?ow|diasllow|disallaw)"
    r"|(?P<sitemap>site-?maps?)|(?P<delay>crawl[-_ ]?delay)"
    r"|(?P<pace>request[- ]rate|visit[- ]time))(?:\s*:|\s|$)",
    re.IGNORECASE,
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_AGENT_END = re.compile(r"[\s/(;,]")
_SPELLED_TWO_WAYS = re.compile(r"%[0-9a-fA-F]{2}|[^!-~]|[*$]")
_STAYS_ESCAPED = b"%/?*$"  # unescaped, each of these means something else

_FEW_RULES = 64  # trying this many is quicker than a search of the index
_KEY_LENGTH = 6


def decode(body: bytes) -> str:
    """The text that a job keeps. A byte that is not UTF-8 becomes its escape, as in a URL."""
    text = body.lstrip(b"\xef\xbb\xbf").decode(errors="surrogateescape")
    return _NOT_UTF8.sub(lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", text)


def whole_lines(body: bytes) -> bytes:
    """As much as is read of a file. Half a rule could allow more than the whole one."""
    if len(body) < ROBOTS_MAX_SIZE:
        return body
    return body[: max(body.rfind(end, 0, ROBOTS_MAX_SIZE) for end in b"\r\n") + 1]


def sitemaps(text: str) -> list[str]:
    return [value for field, value in _records(text) if field == "sitemap" and value]


class _Rule(NamedTuple):
    """Rules sort by precedence: the longer one wins, and then Allow."""

    length: int
    allows: bool
    start: str
    rest: tuple[str, ...]  # what follows each `*`
    is_anchored: bool

    def matches(self, path: str) -> bool:
        if not path.startswith(self.start):
            return False
        # The first place where a piece fits leaves most room for the rest, so nothing backtracks.
        at = len(self.start)
        for piece in self.rest:
            if (at := path.find(piece, at)) < 0:
                return False
            at += len(piece)
        if not self.is_anchored:
            return True
        return path.endswith(self.rest[-1]) if self.rest else at == len(path)


class RobotsTxt:
    """What a file says to the crawler whose product token is `agent`."""

    def __init__(self, text: str, agent: str) -> None:
        self.agent = agent
        self.crawl_delay = 0.0
        rules = set()
        for field, value in _group(text, _product(agent)):
            if field == "delay":
                self.crawl_delay = _seconds(value, self.crawl_delay)
            elif value and field in ("allow", "disallow"):
                rules.add(_rule(value, field == "allow"))
        ranked = sorted(rules, reverse=True)
        self._rules = ranked if len(ranked) <= _FEW_RULES else _Index(ranked)

    def allows(self, url: str) -> bool:
        """`url` is a clean, absolute URL."""
        path = _normal(url[url.find("/", 8) :].partition("#")[0])
        if path == "/robots.txt":
            return True
        rule = self._winner(path)
        if (plain := _with_plain_query(path)) != path and (other := self._winner(plain)):
            rule = max(rule or other, other)
        return rule is None or rule.allows

    def _winner(self, path: str) -> _Rule | None:
        rules = self._rules
        for rule in rules.candidates(path) if isinstance(rules, _Index) else rules:
            if path.startswith(rule.start) and rule.matches(path):
                return rule
        return None


class _Index:
    """Files each rule under its rarest few characters, which a path must hold to match it."""

    def __init__(self, ranked: list[_Rule]) -> None:
        self._ranked = ranked
        keys = [_keys(rule) for rule in ranked]
        uses = Counter(key for some in keys for key in some)
        self._filed: dict[str, list[tuple[int, int]]] = {}
        for rank, some in enumerate(keys):
            entry = rank, _characters("".join(some))
            self._filed.setdefault(min(some, key=uses.__getitem__), []).append(entry)
        self._lengths = {len(key) for key in self._filed}

    def candidates(self, path: str) -> Iterator[_Rule]:
        """The rules that may match, strongest first."""
        held = {path[at : at + length] for length in self._lengths for at in range(len(path))}
        absent = ~_characters(path)
        ranks = [
            rank
            for key in held & self._filed.keys()
            for rank, characters in self._filed[key]
            if not characters & absent
        ]
        return map(self._ranked.__getitem__, sorted(ranks))


def _keys(rule: _Rule) -> list[str]:
    pieces = (rule.start, *rule.rest)
    keys = [p[at : at + _KEY_LENGTH] for p in pieces for at in range(0, len(p), _KEY_LENGTH)]
    return keys or ["/"]


def _characters(text: str) -> int:
    """The set of a text's characters, as bits."""
    return sum(1 << byte for byte in set(text.encode()))


def _records(text: str) -> Iterator[tuple[str, str]]:
    # Not splitlines(), which also ends a line at characters that a comment or a path may hold.
    for line in text.replace("\r", "\n").split("\n"):
        line = line.partition("#")[0].strip()
        if record := _RECORD.match(line):
            yield record.lastgroup or "", line[record.end() :].strip()


def _group(text: str, product: str) -> list[tuple[str, str]]:
    """The records of all groups that name the product, or else of all groups for `*`."""
    groups: dict[str, list[tuple[str, str]]] = {}
    agents: set[str] = set()
    has_records = False
    for field, value in _records(text):
        if field == "agent":
            if has_records:
                agents, has_records = set(), False
            if (name := _product(value)) in (product, "*"):
                agents.add(name)
                groups.setdefault(name, [])
        elif field != "sitemap":
            # Sites write groups with nothing but a Crawl-delay, and mean them to stand alone.
            has_records = True
            for name in agents:
                groups[name].append((field, value))
    return groups.get(product, groups.get("*", []))


def _product(agent: str) -> str:
    """`crawler` for `Crawler/2.0` or `crawler*`."""
    name = _AGENT_END.split(agent, maxsplit=1)[0].lower()
    return name.strip("*") or name[:1]


def _seconds(value: str, otherwise: float) -> float:
    try:
        seconds = float(value)
    except ValueError:
        return otherwise
    return seconds if 0 <= seconds < math.inf else otherwise


def _rule(pattern: str, allows: bool) -> _Rule:
    is_anchored = pattern.endswith("$")
    normal = _with_plain_query("*".join(map(_normal, pattern.removesuffix("$").split("*"))))
    start, *rest = normal.split("*")
    pieces = (*filter(None, rest[:-1]), *rest[-1:])
    return _Rule(len(normal) + is_anchored, allows, start, pieces, is_anchored)


def _normal(text: str) -> str:
    """One spelling for each byte, whether it was written as an escape or not."""
    return _SPELLED_TWO_WAYS.sub(_spell, text)


def _spell(found: re.Match[str]) -> str:
    text = found[0]
    data = bytes.fromhex(text[1:]) if text[0] == "%" else text.encode()
    return "".join(
        chr(b) if 32 < b < 127 and b not in _STAYS_ESCAPED else f"%{b:02X}" for b in data
    )


def _with_plain_query(text: str) -> str:
    """Within a query, `/` and `?` separate nothing, and so equal their escapes."""
    if "%" not in text:
        return text
    path, mark, query = text.partition("?")
    return path + mark + query.replace("%2F", "/").replace("%3F", "?")
