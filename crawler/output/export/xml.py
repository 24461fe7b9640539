"""Writes items as XML that is well-formed whatever they hold."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec

from crawler.model.encoding import encode
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

_PAGE = 1000
# Parsers disagree on which letters beyond ASCII a name may have, and `xml...` is reserved.
_NAME = re.compile(r"(?!xml)[a-z_][\w.-]{0,999}", re.ASCII | re.IGNORECASE)
_FORBIDDEN = [*range(0x9), 0xB, 0xC, *range(0xE, 0x20), 0xFFFE, 0xFFFF]
_IN_TEXT = dict.fromkeys(_FORBIDDEN, "\ufffd") | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
)
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})


async def write_xml(store: ItemSource, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<items>\n')
        async for page in pages(store.items, _PAGE):
            file.writelines(_item(msgspec.json.decode(item)) for _, item in page)
        file.write("</items>\n")


def _item(item: Any) -> str:
    parts = []
    # Elements still to write, and end tags. Recursion would fail on an item that nests deeply.
    stack: list[tuple[str, Any] | str] = ["\n", ("item", item)]
    while stack:
        if isinstance(top := stack.pop(), str):
            parts.append(top)
            continue
        name, value = top
        if _NAME.fullmatch(name):
            start, end = name, f"</{name}>"
        else:
            start, end = f'field name="{name.translate(_IN_ATTRIBUTE)}"', "</field>"
        if value is None:
            parts.append(f'<{start} null="true"/>')
        elif isinstance(value, dict):
            parts.append(f"<{start}>")
            stack += [end, *reversed(value.items())]
        elif isinstance(value, list):
            parts.append(f"<{start}>")
            stack += [end, *(("value", one) for one in reversed(value))]
        else:
            text = value.translate(_IN_TEXT) if isinstance(value, str) else encode(value)
            parts.append(f"<{start}>{text}{end}")
    return "".join(parts)
