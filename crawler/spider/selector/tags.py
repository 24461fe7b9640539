"""Finds a page's links and the tags of its head, by HTML's rules for tokens and with no tree.

One regular expression passes over all other tags. No parser drops the ones that it finds, and it
gives up on markup in which a browser could find others, or put them in another order.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# Python before 3.11.5 can go on from the middle of a repeat that has failed.
CAN_FIND = re.fullmatch("(?:ab?c)*+a", "aca") is not None

_BLANK = r" \t\n\f\r"
_END_OF_NAME = rf"(?=[{_BLANK}/>])"
_VALUE = rf"""[{_BLANK}]*+=[{_BLANK}]*+(?:"[^"]*+"?|'[^']*+'?|[^{_BLANK}>]*+)"""
_REST_OF_TAG = rf"(?:[{_BLANK}/]++|[^{_BLANK}/>][^{_BLANK}/>=]*+(?:{_VALUE})?+)*+>"
_USUAL_ATTRIBUTE = r'[a-z-]++="[^"]*+"'
_ICON_ATTRIBUTES = r'(?:[ ][A-Za-z:-]++="[^"]*+")*+'
# Plain ones only. They hold no `<`, so no two tags' are read over the same bytes.
ATTRIBUTES = (
    rf"(?:[{_BLANK}]++[^{_BLANK}/<>=]++"
    rf"""(?:="[^"<]*+"|='[^'<]*+'|=[^{_BLANK}<>"'][^{_BLANK}<>]*+)?+)*+[{_BLANK}]*+"""
)

_FOUND = "a|meta|base"
_RAW_TEXT = "style", "textarea", "iframe"
_HAZARDS = "template|frameset|math|plaintext|xmp|noembed|noframes"
_SPECIAL = f"{_FOUND}|title|table|svg|script|{'|'.join(_RAW_TEXT)}|{_HAZARDS}"
_MAY_BE_SPECIAL = "a[ />]|s[ctv][ryg]|t[aei]|m[ae]|ba|fr|if|no|pl|xm"

# In an <svg> a browser reads tags even inside of <style>, so it may hold only shapes and words.
_SHAPE = (
    "(?:path|g|use|circle|rect|line|polygon|polyline|ellipse|defs|symbol|stop|text|tspan"
    "|lineargradient|radialgradient|clippath|mask|filter|fe[a-z]++)"
)
_WORDS = "|".join(rf"{name}{ATTRIBUTES}>[^<]*+</{name}>" for name in ("title", "desc", "style"))
_SVG = rf"svg{ATTRIBUTES}>(?:[^<]*+<(?:/?{_SHAPE}{ATTRIBUTES}/?>|{_WORDS}))*+[^<]*+</svg>"


def _text_up_to(tag: str) -> str:
    return rf"(?:[^<]++|<(?!{tag}))*+"


_RAW_ELEMENT = "|".join(
    rf"{name}{_END_OF_NAME}{_REST_OF_TAG}{_text_up_to(f'/{name}{_END_OF_NAME}')}(?=<)"
    for name in _RAW_TEXT
)
# Each follows a `<`. Most tags are taken by the first three lines, which are only quicker.
_PASSED_OVER = rf"""
    / (?!ta) [a-z0-9]++ >
    | (?!{_MAY_BE_SPECIAL}) [a-z][a-z0-9]*+ (?: [ ] {_USUAL_ATTRIBUTE} )*+ (?: > | [ ]?/> )
    | svg {_ICON_ATTRIBUTES} > (?: <(?:path|use) {_ICON_ATTRIBUTES} [ ]?/> )*+ </svg>
    | (?!a[ ]) (?i:
        (?! (?:{_SPECIAL}|/table) {_END_OF_NAME} ) /? [a-z] [^{_BLANK}/>]*+ {_REST_OF_TAG}
        | !-- (?: -?> | .*? --!?> )
        | (?: !(?!--) | \? | /(?![a-z]) ) [^>]*+ >  # a doctype, or what is taken for a comment
        | (?! [a-z!?/] )  # text
        | script {_END_OF_NAME} {_REST_OF_TAG} {_text_up_to(f"/script{_END_OF_NAME}|!--")}
          # After a comment's start, another script's start would hide the end.
          (?: <!-- {_text_up_to(f"/?script{_END_OF_NAME}")} )?+ (?=</)
        | {_RAW_ELEMENT}
    )"""
_UP_TO_NEXT = re.compile(
    rf"""(?sx) (?: [^<]*+ < (?:{_PASSED_OVER}) )*+ [^<]*+ (?:
        <a (?: [{_BLANK}]++ (?!href) {_USUAL_ATTRIBUTE} )*+
          (?: [{_BLANK}]++ href="(?P<href>[^"]*+)" (?: [{_BLANK}]++ {_USUAL_ATTRIBUTE} )*+ )?
          [{_BLANK}]*+ >
        | (?P<tag> < (?i: (?:{_FOUND}) {_END_OF_NAME} {_REST_OF_TAG}
            | title {ATTRIBUTES} > [^<]*+ </title> | {_SVG} ) )
        | (?P<table> </? ) (?i:table) {_END_OF_NAME} {_REST_OF_TAG}
        | (?P<hazard> < ) .*
        | \Z
    )""".encode()
)

_TABLE_PART = "(?:t(?:[dhr]|body|head|foot|able)|col|colgroup|caption)"
# A browser moves whatever stands between the cells of a table to before the table.
_BETWEEN_CELLS = re.compile(
    rf"""(?x)
    < (?: /(?:t(?:[dhr]|body|head|foot)|col(?:group)?|caption)
        | t(?:r|able|body|head|foot) | col(?:group)? )
    (?! > </? t[dhr] [ >] )  # the usual case, which is quicker to see
    {_END_OF_NAME} (?! {ATTRIBUTES} /?> [{_BLANK}]*+ </? {_TABLE_PART} [{_BLANK}>] )""".encode()
)


class Tags(NamedTuple):
    """Each place has a usual link's href as it is spelled, any other tag's markup, or neither."""

    hrefs: list[bytes | None]
    others: list[bytes | None]


def find_tags(markup: bytes) -> Tags | None:
    """Each `a`, `meta`, `base`, `title` and `svg`, in the tree's order, or None if in doubt."""
    parts = _UP_TO_NEXT.split(markup)
    hrefs, others, tables, hazards = parts[1::5], parts[2::5], parts[3::5], parts[4::5]
    if any(hazards) or (any(tables) and _may_be_reordered(markup, tables)):
        return None
    return Tags(hrefs, others)


def _may_be_reordered(markup: bytes, tables: list[bytes | None]) -> bool:
    """That takes a found tag in a table, and something that is moved ahead of it."""
    depth, is_in_table = 0, False
    for opening in tables:
        if opening:
            depth = depth + 1 if opening == b"<" else max(depth - 1, 0)
        elif depth:
            is_in_table = True
    if not is_in_table:
        return False
    markup = markup.lower()
    end = len(markup) if depth else markup.rfind(b"</table") + len(b"</table>")
    return _BETWEEN_CELLS.search(markup, markup.find(b"<table"), end) is not None
