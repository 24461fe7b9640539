"""What comes of a file."""

from __future__ import annotations

from msgspec import Struct
from selectolax.lexbor import LexborHTMLParser

from crawler.model.errors import Unreadable
from crawler.spider.markdown.tree import limit_depth
from crawler.spider.markdown.writer import write
from crawler.spider.selector.visible import visible_text


class Document(Struct, frozen=True):
    markdown: str
    text: str = ""
    title: str | None = None


def from_markup(markup: str, title: str | None) -> Document:
    """Each kind of file is read into HTML, so that one writer spells all of our Markdown."""
    body = LexborHTMLParser(f"<body>{markup}").body
    assert body is not None
    limit_depth(body)
    if not (text := visible_text(body)):
        raise Unreadable("The file has no text")
    heading = body.css_first("h1, h2")
    title = " ".join((title or "").split()) or (visible_text(heading) if heading else None)
    return Document(write(body, str), text, title or None)
