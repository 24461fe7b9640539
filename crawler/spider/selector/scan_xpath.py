"""Answers XPath by frostwork, where that gives the answer of lxml's tree, whose nesting it follows.

frostwork must know the paths beforehand, so each callback's are remembered from its earlier pages.
"""

from __future__ import annotations

import re
from functools import lru_cache

from frostwork._frostwork import audit_schema

from crawler.spider.selector import scan
from crawler.spider.selector.tags import ATTRIBUTES

_SAME_RULES = 2, 14  # other versions of libxml2 nest some elements differently

_NAME = "[a-z][a-z0-9_-]{0,63}"
_ELEMENT = rf"(?:{_NAME}|\*)"
_TEXT = """(?:"[^"]+"|'[^']+')"""  # to a scan, nothing contains the empty text
_TEST = rf"(?:@{_NAME}(?: ?= ?{_TEXT})?|(?:contains|starts-with)\(@{_NAME}, ?{_TEXT}\))"
_SIBLING = "/following-sibling::"
_STEP = rf"{_ELEMENT}(?:\[(?:[1-9][0-9]*|{_TEST}(?: (?:and|or) {_TEST})*)\])*"
# These are decided at an element's end. What lies deeper in it would be read again, out of context.
_LATE_STEP = rf"{_ELEMENT}\[(?:last\(\)|text\(\) ?= ?{_TEXT}|contains\(text\(\), ?{_TEXT}\))\]"
_END = rf"(?:{_STEP}//?|{_LATE_STEP}(?:{_SIBLING}{_STEP})?/)(?:@{_NAME}|text\(\))"
_PATH = rf"//?(?:{_STEP}(?://?|{_SIBLING}))*{_END}"

# A scan ends these at once, as browsers do, and lxml only if they say so.
_VOID = rf"(?i:source|track|wbr|embed|keygen|bgsound)(?=[\s/>])(?!{ATTRIBUTES}/>)"
# Most tags fail at their first two letters, which is quick. The others are read from their start.
_LEFT_OPEN = rf"<[bekstwBEKSTW][begmorBEGMOR](?<=(?={_VOID})..)".encode()


class XPathScan(scan.Scan):
    def __init__(self, markup: bytes, callback: str) -> None:
        super().__init__(markup, callback)
        self._is_open = self._is_open and scan.has_few_tags(markup)
        self._markup = markup
        self._answers: dict[str, list[str]] = {}

    def values(self, path: str) -> list[str] | None:
        """What a path picks, or None if only the tree can tell."""
        if self._is_open and path not in self._answers:
            paths = self._habit.queries  # read once, because callbacks may select in threads
            paths = paths if path in paths else (*paths, path)
            plan, self._has_run = scan.plan_for(paths), True
            self._habit.queries = paths if plan else ()
            self._is_open = bool(self._answers) or _agrees(self._markup)
            if plan and self._is_open:
                self._answers = dict(zip(paths, plan.extract(self._markup, "utf-8"), strict=True))
        return self._answers.get(path)


def _agrees(markup: bytes) -> bool:
    is_cut_in_a_tag = b"<" in markup[markup.rfind(b">") + 1 :]
    if is_cut_in_a_tag or re.search(_LEFT_OPEN, markup):
        return False
    return scan.has_plain_entities(markup)


@lru_cache(maxsize=1024)
def can_scan(path: str) -> bool:
    from lxml.etree import LIBXML_VERSION

    if LIBXML_VERSION[:2] != _SAME_RULES or not re.fullmatch(_PATH, path):
        return False
    [(is_supported, _)], *_ = audit_schema([path], [])  # or a scan would just find nothing
    return is_supported
