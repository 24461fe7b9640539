"""Where a scan gives the same answer as lexbor's tree.

A scan nests elements as lxml does, and lexbor as browsers do. So it is asked only about elements
that no parser drops, and only by their own attributes. It remains to be sure that both find the
same tags, in the same order.
"""

from __future__ import annotations

import re
from functools import lru_cache

from crawler.spider.selector.scan import Answers, Dialect

BASE = "base::attr(href)"

_LINKS_IN_TABLES = "table a::attr(href)"

# No class or id, which a page in quirks mode matches in any case, as every page does `rel`.
_VALUE = r"""(?:"[\w./:?=&%-]+"|'[\w./:?=&%-]+'|[a-z][\w-]*)"""
_FIELD = rf"(?a)title::text|meta\[(?:name|property|itemprop)={_VALUE}\]::attr\(content\)"
_LINKS = rf"(?a)(a(?:\[href(?:[*^$]?={_VALUE})?\])*)(?:::attr\(href\))?"

_BLANK = r" \t\n\f\r"
_END_OF_NAME = rf"(?=[{_BLANK}/>])"
# They are read by HTML's rules. Their number is limited, so that a search takes linear time.
ATTRIBUTES = (
    rf"(?:[{_BLANK}]++[^{_BLANK}/>=]++"
    rf"""(?:="[^"]*+"|='[^']*+'|=[^{_BLANK}>"'][^{_BLANK}>]*+)?+){{0,32}}+[{_BLANK}]*+"""
)
# In an <svg> a browser reads tags even inside of <style>, so it may hold only shapes and words.
_SHAPE = (
    "(?:path|g|use|circle|rect|line|polygon|polyline|ellipse|defs|symbol|stop|text|tspan"
    "|lineargradient|radialgradient|clippath|mask|filter|fe[a-z]++)"
)
_WORDS = "|".join(rf"{name}{ATTRIBUTES}>[^<]*+</{name}>" for name in ("title", "desc", "style"))
_IN_SVG = rf"/?{_SHAPE}{ATTRIBUTES}/?>|{_WORDS}"
_TABLE_PART = "(?:t(?:[dhr]|body|head|foot|able)|col|colgroup|caption)"

# A browser reads other tags here than a scan does.
_OTHER_TAGS = re.compile(
    rf"""(?x) < (?:s[ctv]|t[aei]|fr|if|ma|no|pl|xm)  # most tags fail here, which is quick
    (?<= (?=  # back to the start of the name
        (?:template|frameset|math) {_END_OF_NAME}
        | (?:script|style|textarea|iframe|xmp|noembed|noframes|plaintext|table) {_END_OF_NAME}
          (?! {ATTRIBUTES} > )  # only a scan lets these close themselves
        | title {_END_OF_NAME} (?! {ATTRIBUTES} > [^<]*+ </title> )
        | svg {_END_OF_NAME} (?! {ATTRIBUTES} > (?: [^<]*+ < (?:{_IN_SVG}) )*+ [^<]*+ </svg> )
    ) .. )""".encode()
)
# A browser moves whatever stands between the cells of a table to before the table.
_BETWEEN_CELLS = re.compile(
    rf"""(?x)
    < (?: /t(?:[dhr]|body|head|foot) | t(?:r|able|body|head|foot) | /?col(?:group)? | /caption )
    {_END_OF_NAME} (?! {ATTRIBUTES} /?> [{_BLANK}]*+ </? {_TABLE_PART} [{_BLANK}>] )""".encode()
)
_TABLE = re.compile(b"<table")
# What is asked about besides links, and the tags at which only a scan ends a table.
_MAY_BE_IN_TABLE = re.compile(rf"<(?:/(?:body|html|head)|title|meta|base){_END_OF_NAME}".encode())


def _agrees(markup: bytes, answers: Answers) -> bool:
    if _OTHER_TAGS.search(markup):
        return False
    # The order can differ only if something is moved ahead of an answer that is in the table.
    first = _TABLE.search(markup)
    if first and not answers[_LINKS_IN_TABLES]:
        first = _MAY_BE_IN_TABLE.search(markup, first.end())
    return not (first and _BETWEEN_CELLS.search(markup, first.start()))


CSS = Dialect(_agrees, most_tags=25_000, always=(BASE, _LINKS_IN_TABLES))


@lru_cache(maxsize=1024)
def can_scan(css: str) -> bool:
    return bool(re.fullmatch(_FIELD, css))


@lru_cache(maxsize=1024)
def links_query(css: str, to_other_pages: bool) -> str | None:
    """A query for the hrefs of some links. Browsers repeat an open <a>, so repeats may differ."""
    if not (found := re.fullmatch(_LINKS, css)):
        return None
    return found[1] + (':not([href^="#"])' if to_other_pages else "") + "::attr(href)"
