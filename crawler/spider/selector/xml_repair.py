"""Makes broken XML well-formed, and keeps its text.

libxml2 can recover by itself, but after its first error it drops every `&amp;`, and after a stray
end tag the rest of the document.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator

from frostwork.encoding import codec_name

from crawler.model.charsets import read_bom

_NAME = rb"[A-Za-z_\x80-\xff][\w.:\x80-\xff-]*+"
_MARKUP = re.compile(
    rb"""<(?P<end>/?)(?P<name>%s)(?P<attributes>(?:\s(?:=\s*+(?:"[^"<]*+"|"[^">]*+"|'[^'<]*+')"""
    rb"|[^<>])*+|/)?)>"
    rb"|<!\[CDATA\[(?P<cdata>.*?)(?:\]\]>|\Z)"
    rb"|<!--.*?(?:-->|\Z)|<\?[^<>]*+>|<![A-Za-z][^<>\[]*+(?:>|\[(?:\s*+<[^<>]*+>)*+\s*+\]\s*+>)"
    % _NAME,
    re.DOTALL,
)
_ATTRIBUTE = re.compile(rb"""(%s)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""" % _NAME)
_DECLARATION = re.compile(rb"""<\?xml\s(?:[^<>]*?encoding\s*=\s*["']([\w.:-]+))?""")
_SPECIAL = re.compile(rb"""&(?:(amp|lt|gt|quot|apos);|#(\d{1,20});|#x([\da-fA-F]+);)?|[<>"]""")
_ENTITIES = {b"amp": b"&", b"lt": b"<", b"gt": b">", b"quot": b'"', b"apos": b"'"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MAX_DEPTH = 200  # libxml2 stops at 256
_BATCH = 4096


def repaired(data: bytes, encoding: str | None = None) -> Iterator[bytes]:
    """Pieces of a UTF-8 document with no namespaces, whose root holds all top-level elements.

    That root is never closed, and neither is an element in which the data was cut off.
    """
    marked, mark = read_bom(data)
    if marked and mark and marked != "utf-8":
        data, encoding = data[len(mark) :].decode(marked, "replace").encode(), "utf-8"
    start = 0
    if (declaration := _DECLARATION.search(data)) and _is_junk(data, declaration.start()):
        start = declaration.start()
        encoding = encoding or text_encoding((declaration[1] or b"").decode())

    def as_utf8(pieces: list[bytes]) -> bytes:
        return _NOT_IN_XML.sub("", b"".join(pieces).decode(encoding or "utf-8", "replace")).encode()

    batch = [b"<document>"]
    for piece in _balanced(data, start):
        batch.append(piece)
        if len(batch) == _BATCH:
            yield as_utf8(batch)
            batch.clear()
    yield as_utf8(batch)


def text_encoding(label: str) -> str | None:
    """The codec that a label names, if it writes ASCII as ASCII."""
    try:
        codec = codec_name(label)
        return codec if codec and b"<a+\\>".decode(codec, "replace") == "<a+\\>" else None
    except (LookupError, ValueError):
        return None


def _is_junk(data: bytes, length: int) -> bool:
    """Whether the first bytes come before the document, whose root is what the last tag ends."""
    last = _MARKUP.match(data, max(0, data.rfind(b"</")))
    root = last and last["name"]
    return not root or not re.search(b"<%s[\\s>]" % re.escape(root), data[:length])


def _balanced(data: bytes, at: int) -> Iterator[bytes]:
    open_tags: list[bytes] = []
    for markup in _MARKUP.finditer(data, at):
        if markup.start() > at:
            yield _escaped(data[at : markup.start()])
        at = markup.end()
        is_end, name, attributes, cdata = markup.groups()
        if cdata:
            yield _escaped(cdata.replace(b"&", b"&amp;"))
        if not name:
            continue
        name = _local(name)
        if is_end:
            closed = None if name in open_tags else name
            while closed != name:
                closed = open_tags.pop()
                yield b"</%s>" % closed
        elif attributes.endswith(b"/"):
            yield b"<%s%s/>" % (name, _attributes(attributes[:-1]))
        else:
            if len(open_tags) == _MAX_DEPTH:
                yield b"</%s>" % open_tags.pop()
            open_tags.append(name)
            yield b"<%s%s>" % (name, attributes and _attributes(attributes))
    yield _escaped(data[at:])


def _attributes(source: bytes) -> bytes:
    values = {
        _local(name): b"".join(value)
        for name, *value in _ATTRIBUTE.findall(source)
        if not name.startswith(b"xmlns")
    }
    return b"".join(b' %s="%s"' % (name, _escaped(value)) for name, value in values.items())


def _local(name: bytes) -> bytes:
    local = name.rpartition(b":")[2]
    return local if local[:1] >= b"A" else b"_" + local


def _escaped(text: bytes) -> bytes:
    return _SPECIAL.sub(_reference, text)


def _reference(found: re.Match[bytes]) -> bytes:
    """By number, because libxml2 keeps those even if it still finds an error to recover from."""
    entity, decimal, hexadecimal = found.groups()
    if decimal or hexadecimal:
        code = int(decimal) if decimal else int(hexadecimal, 16)
    else:
        code = _ENTITIES.get(entity, found[0])[0]
    return b"" if code > sys.maxunicode or _NOT_IN_XML.match(chr(code)) else b"&#%d;" % code
