"""Finds a tag with very many attributes. Parsers compare each pair of them, in a single step."""

import re

MAX_ATTRIBUTES = 20_000

_STRIDE = 24 * 1024  # so many different attributes take more than three of these
_GLANCE = 512
_VALUE = r"""=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+)"""
_REST_OF_TAG = re.compile(rf"(?:[^>=]++|{_VALUE})*+".encode())
_ATTRIBUTE = rf"[\s/]*+[^\s/>][^\s/>=]*+(?:\s*+{_VALUE})?+"
_RAW_TEXT = "|".join(
    rf"<{tag}[\s>](?:[^<]++|<(?!/{tag}))*+" for tag in ("script", "style", "textarea")
)
_PAGE_OF_USUAL_TAGS = (
    rf"(?is)(?:[^<]++|<!--.*?(?:-->|\Z)|{_RAW_TEXT}|<(?![a-z])"
    rf"|<[a-z][^\s/>]*+(?:{_ATTRIBUTE}){{0,{MAX_ATTRIBUTES}}}+[\s/]*+(?:>|\Z))*+"
).encode()


def has_too_many_attributes(markup: bytes) -> bool:
    """Only a page that may have a long tag, outside of its scripts and styles, is read whole."""
    place, searched = _STRIDE, 0
    while place < len(markup) - 2 * _STRIDE:
        if _may_be_in_a_tag(markup, place, _GLANCE):
            if end := _end_of_code(markup, searched, place):
                place = end
            elif _may_be_in_a_tag(markup, place, _STRIDE):
                return not re.fullmatch(_PAGE_OF_USUAL_TAGS, markup)
            searched = place
        place += _STRIDE
    return False


def _may_be_in_a_tag(markup: bytes, place: int, length: int) -> bool:
    """In one that goes on for `length` bytes after the value that the place may be in."""
    for quote in b"", b'"', b"'":
        if (found := markup.find(quote, place, place + _STRIDE)) >= 0:
            start = found + len(quote)
            if _REST_OF_TAG.fullmatch(markup, start, start + length):
                return True
    return False


def _end_of_code(markup: bytes, searched: int, place: int) -> int:
    """Where the script or style that holds a place ends, or 0."""
    for tag in b"script", b"style":
        start = markup.rfind(b"<" + tag, searched, place)
        if start >= 0 and (end := markup.find(b"</" + tag, start)) > place:
            return end
    return 0
