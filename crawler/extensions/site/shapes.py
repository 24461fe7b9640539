"""What a link's URL says of it: whether it may be a view of a page, and which pattern it has."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from crawler.model.lazy import lazy

Pair = tuple[str, str]

# The value of such a parameter says what to show, whatever it looks like.
_SUBJECT = re.compile(
    r"[pqs]|id|.*[_-]id|[gu]uid|title|name|slug|page|path|file|doc|article|topic|tags?"
    r"|cat(egory)?|query|search|term|keywords?"
)
_PAGING = re.compile(
    r"(?!per).{0,12}(?<!per.)(paged?|from|offset|cursor|start|continue)|page.?(n.*|token|index)"
    r"|pg|skip|after|before|since|until|ofs|year|month|day|date"
)
_OPERATION = re.compile(r"a|do|act(ion)?|op|cmd|func|task|mode|view|format|output|.*action")
_EDIT = re.compile(r"edit(.?(page|post|source|form|section))?")
_EDITS_PART = re.compile(r"(do|.*action|op|cmd)=edit[_-]", re.IGNORECASE)
_VIEW = re.compile(
    rf"{_EDIT.pattern}|history|rev(isions?)?|diff|blame|annotate|backlinks?|raw|export.*|preview"
    r"|print(able|.?view)?|reply.*|share|log.?in|sign.?(in|up)|register|sort.*|order.?by"
)
_FORM = re.compile(r"add|new|create|copy|report")
_WRITE = re.compile(rf"{_EDIT.pattern}|add|new|create|upload")
_WORD = re.compile(r"[a-z_-]{1,24}", re.IGNORECASE)
_SCRIPT = re.compile(r"\.(php\d?|aspx?|jsp|cgi|pl|py|cfm|do)$")
_NAMESPACE = re.compile(r"[^\W\d][\w ]{1,40}:(?=\w)")
_NUMBER = re.compile(r"\d+")
_NUMBERED_STEP = re.compile(r"[^/]*\d[^/]*")


class Place(NamedTuple):
    """A URL, taken apart."""

    host: str
    steps: tuple[str, ...]
    subject: frozenset[Pair]
    paging: frozenset[Pair]
    extras: frozenset[Pair]  # all other parameters

    @property
    def operations(self) -> frozenset[Pair]:
        """The parameters that say what to do, such as action=history."""
        return frozenset(one for one in self.extras if one[1] and _OPERATION.fullmatch(one[0]))

    @property
    def names(self) -> set[str]:
        """The ways in which another URL may refer to this one."""
        names = {value for _, value in self.subject}
        if self.steps and not names:
            names = {"/".join(self.steps), self.steps[-1]}
        return {name.replace(" ", "_") for name in names}


class Shape(NamedTuple):
    """Of a link that may be a view."""

    pattern: str
    signs: int  # of being a view
    is_derived: bool  # it is the URL of a page, and something more
    is_own: bool  # that page is the one that has the link
    says_view: bool
    says_edit: bool
    may_name_page: bool  # by its one parameter, such as ?recipe=7


def split_query(url: str) -> tuple[str, str]:
    """A URL's address and its query. A route, such as `#/faq?a=1`, continues both."""
    page, mark, route = url.partition("#")
    address, _, query = page.partition("?")
    if not mark:
        return address, query
    path, _, more = route.partition("?")
    return f"{address.removesuffix('/')}/#/{path.lstrip('!/')}", "&".join(
        filter(None, (query, more))
    )


def repeats_parameter(link: str, page: str) -> bool:
    """Whether a link only gives one of its page's parameters once more, as it may for ever."""
    return link.count("=") > page.count("=") and place_of(link) == place_of(page)


@lru_cache(maxsize=4096)
def place_of(url: str) -> Place:
    address, query = split_query(url)
    _, _, host, *steps = address.split("/")
    groups: tuple[set[Pair], ...] = set(), set(), set()
    for name, value in parse_qsl(query.replace(";", "&"), keep_blank_values=True):
        name = name.lower()[:60]
        is_paging = (
            _PAGING.fullmatch(name) and "/" not in value and (name != "page" or value.isdigit())
        )
        groups[1 if is_paging else 0 if _SUBJECT.fullmatch(name) else 2].add((name, value))
    subject, paging, extras = map(frozenset, groups)
    host = host.rpartition("@")[2].removeprefix("www.")
    return Place(host, tuple(map(unquote, filter(None, steps))), subject, paging, extras)


class Links:
    """Gives the shapes of one page's links. A page's canonical URL is one of its `own`."""

    def __init__(
        self, own: Iterable[str], links: Iterable[str], is_known: Callable[[str], bool]
    ) -> None:
        self._links, self._is_known = links, is_known
        self._own = [place_of(url) for url in own]
        self._names = {name for place in self._own for name in place.names}

    @lazy
    def _pages(self) -> set[tuple[object, ...]]:
        """Those of which a link may be a view: this one, and any that it has a plain link to."""
        plain = (place for place in map(place_of, self._links) if not place.extras)
        return {place[:3] for place in (*self._own, *plain)}

    def shape(self, url: str) -> Shape | None:
        """None for a link that is plainly a page's."""
        link = place_of(url)
        if not (link.extras or link.subject):
            return self._in_path(link) or self._after_record(link, url)
        named = link.subject | link.paging | (link.operations or link.extras)
        pairs = [self._general(pair, link) for pair in named]
        last = _SCRIPT.sub("", link.steps[-1].lower()) if link.steps else ""
        is_here = link[:3] in self._pages and bool(link.extras)
        is_own = any(link[:3] == own[:3] for own in self._own) or any(
            self._refers(value) for _, value in link.subject | link.extras
        )
        refers = is_here or is_own
        is_prefixed = any(value.endswith("/*") for _, value in pairs)
        # A long path that is a page by itself has named its subject, whatever the query holds.
        is_deep = len(link.steps) > 2 and not _SCRIPT.search(link.steps[-1])
        is_deep = is_deep and (
            self._is_known(url.partition("?")[0]) or _is_other_tab(link, self._own[0])
        )
        is_named = refers and not is_here and _VIEW.fullmatch(last)
        if not (link.extras or is_prefixed or is_named or is_deep):
            return None
        words = {name for name, _ in link.extras}
        words |= {value.lower().strip("_") for _, value in link.operations}
        words |= {"edit" for pair in link.operations if _EDITS_PART.match("=".join(pair))}
        words |= set() if is_here else {last}
        says_view = any(map(_VIEW.fullmatch, words))
        is_plain = not (says_view or link.operations)
        path = _NUMBERED_STEP.sub("*", "/" + "/".join(link.steps))
        if is_here and link.steps and not _SCRIPT.search(path) and not is_plain:
            path = "/*"
        elif is_deep:
            path = "/".join([*path.split("/")[:3], "*"])
        query = "&".join(sorted({f"{name}={value}" for name, value in pairs}))
        return Shape(
            f"{link.host}{path}?{query}"[:300],
            refers + says_view,
            refers or is_deep,
            is_own,
            says_view,
            any(map(_EDIT.fullmatch, words)),
            is_plain and len(link.extras) == 1 and not link.subject and (is_here or not refers),
        )

    def _in_path(self, link: Place) -> Shape | None:
        """A view such as /7/edit, /tea/reviews/add or /history/Tea adds to its page's path."""
        steps = link.steps
        for own in self._own:
            size = len(own.steps)
            if not size or not 0 < len(steps) - size <= 2:
                continue
            place = next((n for n, step in enumerate(own.steps) if step != steps[n]), None)
            word = steps[-1 if place is None else place].lower()
            says_view = bool(_VIEW.fullmatch(word) or (place is None and _FORM.fullmatch(word)))
            if place is None and says_view:
                path = _NUMBERED_STEP.sub("*", "/".join(["/*", *steps[size:]]))
            elif place is not None and steps[place + 1 :] == own.steps[place:]:
                path = f"{'/*' * bool(place)}/{steps[place]}/*"
            else:
                continue
            pattern, says_edit = (link.host + path)[:300], bool(_EDIT.fullmatch(word))
            return Shape(pattern, 1 + says_view, True, True, says_view, says_edit, False)
        return None

    def _after_record(self, link: Place, url: str) -> Shape | None:
        """Such as /posts/7/edit, on a list of posts."""
        word = link.steps[-1].lower() if len(link.steps) > 2 else ""
        if not (_VIEW.fullmatch(word) or _FORM.fullmatch(word)):
            return None
        record = url.partition("?")[0].rstrip("/").rpartition("/")[0]
        if not (link.steps[-2].isdigit() or self._is_known(record) or self._is_known(f"{record}/")):
            return None
        return Shape(
            f"{link.host}/*/{word}", 2, True, False, True, bool(_EDIT.fullmatch(word)), False
        )

    def _refers(self, value: str) -> bool:
        value = value.partition("?")[0].strip("/").replace(" ", "_")
        return value in self._names or value.rpartition("/")[2] in self._names

    def _general(self, pair: Pair, link: Place) -> Pair:
        """A parameter keeps its value if that is a word, and so likely says what to do."""
        name, value = pair
        if pair in link.subject:
            prefix, _, last = value.rpartition("/")
            is_prefixed = prefix and last in self._names and value not in self._names
            return name, f"{prefix}/*" if is_prefixed else "*"
        is_word = pair in link.extras and _WORD.fullmatch(value) and not self._refers(value)
        return name, value if is_word else "*"


def says_form(place: Place) -> bool:
    return any(_FORM.fullmatch(step) or _EDIT.fullmatch(step) for step in place.steps[-1:])


def may_say_form(place: Place) -> bool:
    """Anywhere in it. A site that lets users name things marks its own words with `_`."""
    words = (*place.steps, *(value for _, value in place.operations))
    return any(one.startswith("_") or _WRITE.fullmatch(one.lower()) for one in words)


def commands_form(place: Place) -> bool:
    """As /_new and ?action=new do, whereas /cars/new may only be about what is new."""
    marked = (step for step in place.steps if step.startswith("_"))
    words = (*marked, *(value for _, value in place.operations))
    return any(_WRITE.fullmatch(one.lower().strip("_")) for one in words)


def _is_other_tab(link: Place, page: Place) -> bool:
    """As /notes/log/a.txt is of /notes/tree/a.txt."""
    one, other = link.steps, page.steps
    return one[:1] == other[:1] and one[1:2] != other[1:2] and one[2:] == other[2:]


def namespace_of(url: str) -> str | None:
    """A wiki keeps its tools apart from its articles by a prefix, as in /wiki/Tools:Statistics."""
    if ":" not in (rest := url.split("/", 3)[3]) and "%3A" not in rest:
        return None
    place = place_of(url)
    names = (*place.steps, *(value for _, value in sorted(place.subject, reverse=True)))
    found = next(filter(None, map(_NAMESPACE.match, names)), None)
    return found and f"{place.host}/…{found[0].replace(' ', '_')}*"


def series_of(url: str) -> str:
    """Equal for URLs that differ only in their numbers."""
    _, _, host, rest = url.split("/", 3)
    return f"{host.rpartition('@')[2]}/{_NUMBER.sub('*', rest)}"[:300]
