"""Decides whether a page is a real one, a view or a copy, and which of its links to follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crawler.extensions.site.content import Content, Novelty, Sentences, is_sentence
from crawler.extensions.site.copies import Copies, canonical_of, preferred_url
from crawler.extensions.site.logins import with_login
from crawler.extensions.site.patterns import Gift, Patterns
from crawler.extensions.site.series import Series, is_variant
from crawler.extensions.site.shapes import (
    Links,
    Shape,
    commands_form,
    may_say_form,
    namespace_of,
    place_of,
    repeats_parameter,
    says_form,
    series_of,
)
from crawler.extensions.site.views import (
    Trail,
    has_own_text,
    is_only_form,
    is_view_unseen,
    narrows,
    robots_marks,
    weigh,
)
from crawler.model import urls
from crawler.model.lazy import lazy
from crawler.spider.request import Request, SkippedLink, link
from crawler.spider.response import Response

_AFTER_PAGES = -1  # a priority. A view is known by what the real pages have shown before it
_NOFOLLOW = "a[href][rel~=nofollow i], area[href][rel~=nofollow i]"
_EDITOR, _ANY_FORM = "textarea, input[type=password i]", "textarea, form[method=post i] input"
_MOST_OFFERED = 40


class Judge:
    """All that is known of the site. The extension ties it to the job."""

    def __init__(self) -> None:
        self.copies, self.patterns = Copies(), Patterns()
        self.texts, self.sentences, self.series = Novelty(), Sentences(), Series()
        self.is_known: Callable[[str], bool] = lambda _: False  # the job has this URL

    def drops(self, trail: Trail) -> str | None:
        """Why a link or a queued request is no longer wanted."""
        for pattern in filter(self.patterns.is_dropped, (trail.pattern, trail.namespace)):
            return f"URLs like {pattern} kept giving nothing new; --every-link follows them"
        return None

    def note_no_page(self, meta: Mapping[str, Any] | None, url: str) -> None:
        """A request has ended in a file, a refusal or a redirect to a known page."""
        trail = Trail.of(meta)
        if trail.pattern and trail.is_derived and not trail.may_name_page:
            self.patterns.note(trail.pattern, "view" if trail.signs > 1 else "repeat", url)


class Verdict:
    """On one page, whose `links` are those within the site."""

    def __init__(
        self, judge: Judge, response: Response, title: str, links: list[str], is_logged_in: bool
    ) -> None:
        self._judge, self._response, self._is_logged_in = judge, response, is_logged_in
        self._url, self._canonical = response.url, canonical_of(response)
        self._trail, self._content = Trail.of(response.meta), Content(response, title)
        self._marks, self._links = robots_marks(response), links
        self._new = judge.texts.new_among(self._content.blocks, self._url)
        shapes = Links(filter(None, (self._url, self._canonical)), links, judge.is_known)
        self._shapes = {url: shapes.shape(url) for url in links if not judge.is_known(url)}
        if any(_extends_path(url, shape) for url, shape in self._shapes.items()):
            judge.sentences.note(self._content)
        self._original: str | None = None
        self._is_endless = False
        self.left_out = self._decide()
        is_empty = judge.series.is_empty(self._url, self._content, self._shapes)
        self._empty = self._trail.empty + 1 if is_empty else 0

    def follow(self, request: Request) -> Request:
        """A link of the page as it is to be queued, or else skipped."""
        url, judge = request.url, self._judge
        if url not in self._shapes:
            return request
        if self._is_endless and len(place_of(url).steps) > len(place_of(self._url).steps):
            return SkippedLink(url, "copy", f"It continues the endless path of {self._url}")
        if repeats_parameter(url, self._url):
            return SkippedLink(url, "copy", f"It only repeats a parameter of {self._url}")
        if self._original and (home := self._home_of(url)):
            return link(home, None)
        if self._empty and judge.series.ends_at(url, self._url, self._empty):
            judge.patterns.name(f"{series_of(url)} past its last page", url)
            return SkippedLink(url, "view", f"{self._empty} pages in a row before it were empty")
        if self._is_variant and is_variant(url, self._url):
            return SkippedLink(url, "view", "It is a further view of a calendar that the job has")
        shape = self._shapes[url]
        if not (shape or self._empty or self._is_tool):
            return request
        trail = self._trail_of(url, shape)
        why = self._why_not(url, shape) if shape else None
        if (why := judge.drops(trail) if why is None else why) is not None:
            return SkippedLink(url, "view", why)
        return request if trail == Trail() else Request(url, meta=trail.meta, priority=_AFTER_PAGES)

    @lazy
    def _nofollow(self) -> set[str]:
        marked = {one.url for one in self._response.follow_all(css=_NOFOLLOW)}
        return set() if marked.issuperset(self._links) else marked  # then it tells nothing

    @lazy
    def _leads_on(self) -> bool:
        """Whether it has a new link that is plainly a page's."""
        is_suspect = self._judge.patterns.is_suspect
        return any(not (one or is_suspect(namespace_of(url))) for url, one in self._shapes.items())

    @lazy
    def _is_variant(self) -> bool:
        return self._judge.series.has_plainly(self._url) and not has_own_text(self._new)

    @lazy
    def _is_tool(self) -> bool:
        """Whether it is closed to robots, unlike the site, and nothing says that it was written."""
        if not ({"noindex", "nofollow"} <= self._marks and self._judge.patterns.is_site_indexed):
            return False
        shapes = filter(None, self._shapes.values())
        is_single = len(place_of(self._url).subject) < 2  # else it may be a tool for another page
        can_be_edited = any(one.says_edit and one.is_own and is_single for one in shapes)
        return bool(self._trail.pattern) or not (can_be_edited or self._canonical == self._url)

    @lazy
    def _offered(self) -> list[str]:
        here = place_of(self._url)[:3]
        own = (place for place in map(place_of, self._links) if place[:3] == here)
        return sorted({name for one in own for name, _ in one.extras})[:_MOST_OFFERED]

    def _trail_of(self, url: str, shape: Shape | None) -> Trail:
        trail = Trail(empty=self._empty)
        if shape or self._is_tool:
            trail.namespace = namespace_of(url)
        if shape:
            trail.pattern, trail.title = shape.pattern, self._content.summary.title
            trail.is_derived, trail.says_view = shape.is_derived, shape.says_view
            trail.signs = shape.signs + (url in self._nofollow)
            # The next page of a view is no more a page than the view is.
            is_same_view = self.left_out and place_of(url).extras == place_of(self._url).extras
            trail.may_name_page = shape.may_name_page and not is_same_view
            trail.extends_path = _extends_path(url, shape)
            trail.offered = self._offered if shape.is_own else []
        return trail

    def _decide(self) -> SkippedLink | None:
        judge, trail, page, url = self._judge, self._trail, self._content.summary, self._url
        task, is_hidden = self._response._task, "noindex" in self._marks
        referer = task and task.referer
        is_trusted = not trail.may_name_page or trail.signs > 1 or not self._new
        named = preferred_url(url, self._canonical)
        self._original = judge.copies.original(page, named, is_trusted and bool(self._canonical))
        if not self._original:
            self._original = judge.copies.endless_from(page, referer, self._links)
            self._is_endless = bool(self._original)
        gift = self._weigh(is_hidden, referer) if trail.pattern else "page"
        if referer and self._is_editor():
            gift = "view"
        if self._original and gift == "page":
            gift = "view" if trail.signs > 1 else "repeat"
        if namespace := namespace_of(url):
            gift = self._note_namespace(namespace, gift)
        if trail.pattern:
            judge.patterns.note(trail.pattern, "page" if self._leads_on else gift, url)
        if self._original:
            is_own = self._original != page.asked
            return SkippedLink(url, "copy", f"It is a copy of {self._original}", is_own)
        if gift != "page":
            why = "It shows nothing that other pages have not" if gift == "repeat" else ""
            return SkippedLink(url, "view", why, is_own=True)
        judge.copies.keep(page, named)
        if not is_hidden:
            judge.patterns.note_indexed()
        return None

    def _is_editor(self) -> bool:
        """Known by the page alone, so whatever led to it and whatever came before it."""
        place = place_of(self._url)
        is_named = may_say_form(place) and self._canonical != self._url
        return is_named and is_only_form(self._response, commands_form(place))

    def _note_namespace(self, namespace: str, gift: Gift) -> Gift:
        patterns = self._judge.patterns
        if not self._is_tool:
            if gift == "page":
                patterns.note(namespace, "article", self._url)
        elif not (self._trail.pattern and self._canonical):  # that is a view, and not a tool
            is_view = gift != "page" or not has_own_text(self._new)
            patterns.note(namespace, "view" if is_view else "text", self._url)
            if is_view and self._trail.namespace and patterns.is_suspect(namespace):
                return "view"
        return gift

    def _weigh(self, is_hidden: bool, referer: str | None) -> Gift:
        copies, page, trail = self._judge.copies, self._content.summary, self._trail
        # On a site that is all `noindex`, that says less.
        signs = is_hidden * (1 + self._judge.patterns.is_site_indexed)
        if self._canonical and copies.address(self._canonical) != copies.address(self._url):
            here, named = place_of(self._url), place_of(self._canonical)
            if here.paging == named.paging:
                signs += 1 + (is_hidden and bool(here.subject and here.names & named.names))
        form = _ANY_FORM if says_form(place_of(self._url)) else _EDITOR
        if trail.says_view and self._response.css(form):
            signs += 1
        new = self._new
        if trail.extends_path and trail.pattern and referer and not signs:
            # A listing may have been first to show the text of a page such as /about/history.
            new = new or self._judge.sentences.apart_from(referer, trail.pattern, self._content)
        bare = copies.at(self._url.partition("?")[0]) if trail.may_name_page else None
        if bare and bare.asked != page.asked:
            if not new and page.equals(bare):
                return "repeat"
            # Such as an old revision, which a list of changes may be the first to link.
            is_alike = page.title == bare.title and page.resembles(bare)
            if signs > 1 and is_hidden and is_alike and not has_own_text(new):
                return "view"
        source = copies.at(referer)
        return weigh(trail, signs, page.title, new, bool(source and page.resembles(source)))

    def _why_not(self, url: str, shape: Shape) -> str | None:
        place, is_nofollow = place_of(url), url in self._nofollow
        if is_view_unseen(shape, place, is_nofollow, self._is_logged_in):
            return ""
        if self._leads_on or not self._trail.pattern or place.paging or shape.may_name_page:
            return None
        here = place_of(self._url)
        added, is_marked = narrows(place, here), is_nofollow and shape.is_derived
        is_alike = place.operations & here.operations or len(place.steps) > 2
        is_further = added or (is_alike and shape.is_derived)
        if self.left_out and (is_further or shape.says_view or is_marked):
            return "It is a further view of a view that led to nothing new"
        if added and added <= {*self._trail.offered} and not any(map(is_sentence, self._new)):
            return "It adds a filter to one that led to nothing new"
        return None

    def _home_of(self, url: str) -> str | None:
        """On a copy under the site's other name, a link's URL under the name of the original."""
        assert self._original
        here, home = urls.locate(self._url)[0], urls.locate(self._original)[0]
        is_twin = here != home and place_of(self._url).host == place_of(self._original).host
        plain = with_login(url, "")
        if is_twin and plain.startswith(f"{here}/") and not self._shapes[url]:
            return home + plain.removeprefix(here)
        return None


def _extends_path(url: str, shape: Shape | None) -> bool:
    return bool(shape and shape.is_own) and "?" not in url
