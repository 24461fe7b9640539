"""From a parsed page, or some markup, to Markdown."""

from __future__ import annotations

from collections.abc import Callable

from selectolax.lexbor import LexborNode

from crawler.markdown import require


def to_markdown(root: LexborNode, urljoin: Callable[[str], str], *, main: bool) -> str:
    """Converts a copy of the page, or with `main` only its own content."""
    require()
    from html_to_markdown import ConversionOptions, convert

    tree = root.parser.clone()
    tree.strip_tags(["script", "style", "template", "noscript"])
    content = (main and tree.css_first("main, [role=main]")) or tree.body
    if content is None:
        return ""
    for name, query in (("href", "a[href]"), ("src", "img[src]")):
        for node in content.css(query):
            node.attrs[name] = urljoin(node.attrs[name] or "")
    options = ConversionOptions(extract_metadata=False, compact_tables=True)
    return (convert(content.html or "", options).content or "").strip()
