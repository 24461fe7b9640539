"""Weighs the signs that a URL is a view of a page. No single one of them is believed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from crawler.extensions.site.content import NOT_CONTENT, is_sentence
from crawler.extensions.site.patterns import Gift
from crawler.extensions.site.shapes import Place, Shape
from crawler.spider.response import Response

_META = "_site"
_OWN_TEXT = 150  # characters in new sentences, with which a page is more than a view
_FORM_TEXT = 600  # likewise, with those that help to fill a form. Some sites put all in one form
_FACTS = 20  # characters of any kind beside a form, with which a page may be more than that


class Trail(Struct, omit_defaults=True):
    """What was known of a link where it was found. It is in its request's `meta`."""

    pattern: str | None = None
    namespace: str | None = None  # counted as a pattern too
    signs: int = 0
    is_derived: bool = False
    says_view: bool = False
    may_name_page: bool = False
    extends_path: bool = False  # of the page that has the link
    title: int = 0  # of the page that has the link
    offered: list[str] = []  # the parameters of that page's other links to itself
    empty: int = 0  # pages in a row before it

    @staticmethod
    def of(meta: Mapping[str, Any] | None) -> Trail:
        return msgspec.convert(meta[_META], Trail) if meta and _META in meta else Trail()

    @property
    def meta(self) -> dict[str, Any]:
        return {_META: msgspec.to_builtins(self)}


def is_view_unseen(shape: Shape, link: Place, is_nofollow: bool, is_logged_in: bool) -> bool:
    """Whether a link is too plainly a view to be tried. Opening an editor can lock a page."""
    if shape.says_edit and (is_nofollow or is_logged_in or link.extras or link.subject):
        return True
    return shape.says_view and shape.is_derived and is_nofollow and not link.paging


def robots_marks(response: Response) -> set[str]:
    marks = response.css("meta[name=robots i]::attr(content)").getall()
    marks += [mark for mark in response.headers.getall("X-Robots-Tag", ()) if ":" not in mark]
    return set(
        " ".join(marks).lower().replace("none", "noindex nofollow").replace(",", " ").split()
    )


def has_own_text(new: list[str]) -> bool:
    return sum(map(len, filter(is_sentence, new))) >= _OWN_TEXT


def is_only_form(response: Response, is_commanded: bool) -> bool:
    """Whether all that a page offers is to write a text. A page with a comment box has more."""
    if not response.css("form[method=post i] textarea") or response.css("article"):
        return False
    is_filled = any(map(str.strip, response.css("form[method=post i] textarea::text").getall()))
    tree, lengths = response._html.parser.clone(), []
    for tags in [*NOT_CONTENT, "dialog", "label", "select"], ["form"]:
        tree.strip_tags(tags)
        texts = (" ".join(one.split()) for one in tree.text(separator="\0").split("\0"))
        lengths.append(sum(map(len, filter(is_sentence, texts))))
    if lengths[0] >= _FORM_TEXT or lengths[1] >= _OWN_TEXT:
        return False
    # A product's page may have no sentence, but only a few facts and a box for questions.
    tree.strip_tags(["head", "header", "h1", "h2", "a", "button"])
    return is_commanded or is_filled or len("".join(tree.text().split())) < _FACTS


def weigh(trail: Trail, page_signs: int, title: int, new: list[str], is_like_source: bool) -> Gift:
    """What a page is whose link may be a view's. `new` are its texts that no other page has."""
    signs, has_text = trail.signs + page_signs, has_own_text(new)
    if trail.may_name_page and (title != trail.title or has_text or not is_like_source):
        return "page"
    if page_signs and signs >= 3 + has_text:
        return "view"
    if new or not (trail.is_derived or trail.says_view):
        return "page"
    return "view" if signs >= 2 else "repeat"


def narrows(link: Place, page: Place) -> set[str]:
    """The parameters that a link adds to those of its page, if it changes nothing else."""
    is_narrower = link[:3] == page[:3] and page.extras and link.extras > page.extras
    return {name for name, _ in link.extras - page.extras} if is_narrower else set()
