"""Text and Markdown files."""

from __future__ import annotations

import re

from crawler.spider.markdown.documents.document import Document
from crawler.spider.markdown.escaping import CONTROL_CHARACTERS, code_block, escape, escape_start
from crawler.spider.response import Response, media_type

_MARKDOWN_NAME = re.compile(r"(?:\.md|\.markdown|/llms(?:-full)?\.txt)\W*$", re.IGNORECASE)
_TITLE = re.compile(r"\s*# +(.+)")


def read_plain(response: Response) -> Document:
    text = CONTROL_CHARACTERS.sub("", "\n".join(response.text.splitlines()))
    text = text.lstrip("\n").rstrip()
    words = " ".join(text.split())
    names = (response.url.partition("?")[0], response.headers.get("Content-Disposition", ""))
    if "markdown" in media_type(response.headers) or any(map(_MARKDOWN_NAME.search, names)):
        title = _TITLE.match(text)
        return Document(text, words, title and title[1].strip())
    lines = text.split("\n")
    is_prose = all(
        line == " ".join(line.split()) and escape_start(escape(line)) == line for line in lines
    )
    # A browser shows it as a block of code, which keeps its columns and signs.
    return Document(text if is_prose else code_block(text), words)
