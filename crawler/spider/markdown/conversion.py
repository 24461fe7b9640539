"""Turns an element into Markdown, after mending what html-to-markdown would get wrong."""

from __future__ import annotations

import re
from collections.abc import Callable
from html import escape

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tables import fit_tables
from crawler.spider.markdown.tree import HEADINGS, ancestors, holds, letters, remove

Join = Callable[[str], str]

_SCHEMES = ("http://", "https://", "mailto:", "tel:", "ftp://")
_SCHEME = re.compile(r"[\x00-\x20]*[a-z][a-z0-9+.\t\r\n-]*:", re.IGNORECASE)
_PERMALINK_SIGNS = "¶§#🔗\N{ZERO WIDTH SPACE}"
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none)([\w+#]+)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Code, which is passed over, or else text that Markdown would read as a tag or a link.
_MARKUP_IN_TEXT = re.compile(
    r"<(pre|code|kbd|samp|tt)\b.*?</\1>|&lt;(?=[A-Za-z/!?<])|\](?=(?:</?span[^<>]*+>)*+\()",
    re.DOTALL,
)
# The converter doubles a backslash, so these stand for the escapes until it has run. They start
# with punctuation, so that it still doubles a backslash that the page has before them.
_STAND_INS = {"&lt;": "%\x01", "]": "%\x02"}


def convert(content: LexborNode, urljoin: Join) -> str:
    """The Markdown of what is inside an element, which is changed on the way."""
    import html_to_markdown as library

    _flatten_code(content)
    _resolve_images(content, urljoin)
    _resolve_links(content, urljoin)
    fit_tables(content)
    for node in content.css("[hidden], [style], [title]"):
        # What is hidden has been decided already, and a tooltip is not part of the text.
        for name in {"hidden", "style", "title"}.intersection(node.attributes):
            del node.attrs[name]
    for node in content.css("noscript"):
        node.unwrap(delete_empty=True)
    options = library.ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        br_in_tables=True,
        bullets="-",
        preprocessing=library.PreprocessingOptions(enabled=False),
    )
    markup = _CONTROLS.sub("", content.inner_html or "")
    markup = _MARKUP_IN_TEXT.sub(lambda match: _STAND_INS.get(match[0], match[0]), markup)
    text = library.convert(markup, options).content or ""
    return text.replace("%\x01", "\\<").replace("%\x02", "\\]").strip()


def _flatten_code(content: LexborNode) -> None:
    """Leaves only text in a block of code, where a link would be written out."""
    for block in content.css("pre"):
        around = [block.css_first("code"), block, *list(ancestors(block))[:2]]
        classes = " ".join(node.attrs.get("class") or "" for node in around if node)
        for line_break in block.css("br"):
            line_break.replace_with("\n")
        for line in block.css("div"):
            if not line.text().endswith("\n"):
                line.insert_after("\n")
        remove(block.css("button"))
        language = _LANGUAGE.search(classes)
        block.attrs["class"] = f"language-{language[1]}" if language else ""
        block.inner_html = f"<code>{escape(block.text(), quote=False)}</code>"


def _resolve_links(content: LexborNode, urljoin: Join) -> None:
    for link in content.css("a[href]"):
        href = (link.attrs.get("href") or "").strip()
        url = _absolute(href, urljoin)
        text = letters(link)
        is_blank = not (text.strip(_PERMALINK_SIGNS) if "#" in href else text)
        if is_blank and not holds(link, "img"):
            link.replace_with(" " if link.text().isspace() else "")
        elif url is None:
            link.unwrap()
        elif (heading := link.css_first(HEADINGS)) is not None:
            # A link around a whole card would put all of it on one line.
            heading.inner_html = f'<a href="{escape(url)}">{heading.inner_html}</a>'
            link.insert_before(link.parser.create_node("p"))
            link.unwrap()
        else:
            link.attrs["href"] = url


def _resolve_images(content: LexborNode, urljoin: Join) -> None:
    for image in content.css("img"):
        # An image that loads lazily has a placeholder for its `src`.
        source = (image.attrs.get("data-src") or image.attrs.get("src") or "").strip()
        url = _absolute(source, urljoin) if source else None
        if url is None or image.attrs.get("width") in ("0", "1"):
            remove([image])
        else:
            image.attrs["src"] = url


def _absolute(href: str, urljoin: Join) -> str | None:
    """None for a script, inline data and the like. With no base, a relative link stays so."""
    url = urljoin(href)
    return url if url.lower().startswith(_SCHEMES) or not _SCHEME.match(url) else None
