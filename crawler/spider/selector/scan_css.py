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
_TEXT = r"""(?:"[\w./:?=&%-]+"|'[\w./:?=&%-]+'|[a-z][\w-]*)"""
_FIELD = rf"(?a)title::text|meta\[(?:name|property|itemprop)={_TEXT}\]::attr\(content\)"
_LINKS = rf"(?a)(a(?:\[href(?:[*^$]?={_TEXT})?\])*)(?:::attr\(href\))?"

_BLANK = r" \t\n\f\r"
_END_OF_NAME = rf"(?=[{_BLANK}/>])"
# Plain ones only. They hold no `<`, so no two tags' are read over the same bytes.
ATTRIBUTES = (
    rf"(?:[{_BLANK}]++[^{_BLANK}/<>=]++"
    rf"""(?:="[^"<]*+"|='[^'<]*+'|=[^{_BLANK}<>"'][^{_BLANK}<>]*+)?+)*+[{_BLANK}]*+"""
)
# In an <svg> a browser reads tags even inside of <style>, so it may hold only shapes and words.
_SHAPE = (
    "(?:path|g|use|circle|rect|line|polygon|polyline|ellipse|defs|symbol|stop|text|tspan"
    "|lineargradient|radialgradient|clippath|mask|filter|fe[a-z]++)"
)
_WORDS = "|".join(rf"{name}{ATTRIBUTES}>[^<]*+</{name}>" for name in ("title", "desc", "style"))
_IN_SVG = rf"/?{_SHAPE}{ATTRIBUTES}/?>|{_WORDS}"
_TABLE_PART = "(?:t(?:[dhr]|body|head|foot|able)|col|colgroup|caption)"

# At these tags a browser may go on to read other tags than a scan does.
_HAZARD = rf"""
    (?:template|frameset|math) {_END_OF_NAME}
    | (?:script|style|textarea|iframe|xmp|noembed|noframes|plaintext|table) {_END_OF_NAME}
      (?! {ATTRIBUTES} > )  # only a scan lets these close themselves
    | title {_END_OF_NAME} (?! {ATTRIBUTES} > [^<]*+ </title> )
    | svg {_END_OF_NAME} (?! {ATTRIBUTES} > (?: [^<]*+ < (?:{_IN_SVG}) )*+ [^<]*+ </svg> )
"""
# Tables, what is asked about besides links, and the tags at which only a scan ends a table.
_LANDMARK = rf"(?P<landmark>table|title|meta|base|/body|/html|/head) {_END_OF_NAME}"
# Most tags fail at their first two letters, which is quick. The others are read from their start.
_NOTABLE = re.compile(
    rf"""(?x) < (?:/[bh]|s[ctv]|t[aei]|m[ae]|ba|fr|if|no|pl|xm)
    (?<= (?= {_HAZARD} | {_LANDMARK} ) .. )""".encode()
)
# A browser moves whatever stands between the cells of a table to before the table.
_BETWEEN_CELLS = re.compile(
    rf"""(?x)
    < (?: /(?:t(?:[dhr]|body|head|foot)|colgroup|caption)
        | t(?:r|able|body|head|foot) | col(?:group)? )
    (?! > </? t[dhr] [ >] )  # the usual case, which is quicker to see
    {_END_OF_NAME} (?! {ATTRIBUTES} /?> [{_BLANK}]*+ </? {_TABLE_PART} [{_BLANK}>] )""".encode()
)


def _agrees(markup: bytes, answers: Answers) -> bool:
    tags = list(_NOTABLE.finditer(markup))
    if None in (names := [tag["landmark"] for tag in tags]):
        return False
    if b"table" not in names:
        return True
    # The order can differ only if something is moved ahead of an answer that is in a table.
    suspects = tags[names.index(b"table") :]
    if not answers[_LINKS_IN_TABLES]:
        suspects = [tag for tag in suspects if tag["landmark"] != b"table"]
    return not (suspects and _BETWEEN_CELLS.search(markup, suspects[0].start()))


CSS = Dialect(_agrees, most_tags=25_000, always=(BASE, _LINKS_IN_TABLES))


@lru_cache(maxsize=1024)
def can_scan(css: str) -> bool:
    return bool(re.fullmatch(_FIELD, css))


@lru_cache(maxsize=1024)
def links_query(css: str, to_other_pages: bool) -> str | None:
    """A query for the hrefs of some links. Browsers repeat an open <a>, so repeats may differ."""
    if not (found := re.fullmatch(_LINKS, css)):
        return None
    links = found[1].replace("[href]", "")  # the others have no value to give
    return links + (':not([href^="#"])' if to_other_pages else "") + "::attr(href)"
