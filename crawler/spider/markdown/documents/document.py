"""What comes of a file."""

from __future__ import annotations

from msgspec import Struct

from crawler.model.errors import Unreadable
from crawler.spider.markdown.page import fragment_markdown
from crawler.spider.selector.selection import Selector


class Document(Struct, frozen=True):
    markdown: str
    text: str = ""
    title: str | None = None


def from_markup(markup: str, title: str | None) -> Document:
    """Each kind of file is read into HTML, so that one writer spells all of our Markdown."""
    page = Selector(f"<html><body>{markup}")
    if not (text := page.visible_text()):
        raise Unreadable("The file has no text")
    title = " ".join((title or "").split()) or page.css("h1, h2")[:1].visible_text()
    return Document(fragment_markdown([f"<body>{markup}"], str), text, title or None)
