"""Finds the pages whose item may have been made of a notice, which can have the site's links."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from urllib.parse import unquote

from crawler.extensions.changes.values import Item, Values
from crawler.model.encoding import encode
from crawler.model.keys import digest

_MANY = 3
_SAYS_NOTICE = re.compile(
    r"(?:access|permission) (?:is )?denied|\bforbidden\b|(?:not |un)authori[sz]ed|too many requests"
    r"|(?:not|n't) have (?:permission|access)|(?:temporarily|service) unavailable|\bmaintenance\b"
    r"|internal server error|database (?:connection|error)|something went wrong",
    re.IGNORECASE,
)
_WITH_DIGIT = re.compile(r"(?<!\S)[^\s\d]*\d\S*")  # such as the time, or a request's id

_CHANGED = "SELECT new.pages, old.item, new.item FROM new JOIN old USING (key)"
_ALIKE = f"""
SELECT page FROM alike WHERE (kind, new) IN (
    SELECT kind, new FROM alike GROUP BY kind, new HAVING count(DISTINCT old) >= {_MANY}
)
"""


def pages_of_notices(db: sqlite3.Connection, values: Values) -> Iterator[str]:
    """One sign is enough for the site spider, whose item has all that a page says."""
    db.execute("CREATE TABLE alike (page, kind, old, new)")
    for page, *texts in db.execute(f"{_CHANGED} WHERE old.item != new.item"):
        old, new = map(values.content, texts)
        says_notice = _says_notice(new) and not _says_notice(old)
        is_emptied = len(new) > 1 and not any(new.values())
        if not (values.is_site or says_notice or is_emptied) or not values.differences(*texts):
            continue
        if values.is_site and says_notice and _is_replaced(old, new):
            yield page
        db.execute("INSERT INTO alike VALUES (?, 'exact', ?, ?)", (page, *map(_exact, (old, new))))
        if values.is_site:
            url = str(values.counted(texts[1]).get("url"))
            row = page, _loose(old, url), _loose(new, url)
            db.execute("INSERT INTO alike VALUES (?, 'loose', ?, ?)", row)
    yield from (page for (page,) in db.execute(_ALIKE))


def _says_notice(content: Item) -> bool:
    return any(isinstance(one, str) and _SAYS_NOTICE.search(one) for one in content.values())


def _is_replaced(old: Item, new: Item) -> bool:
    """A banner that announces maintenance only adds to a page."""
    return old.get("title") != new.get("title") or len(_text(new)) < len(_text(old))


def _exact(content: Item) -> str:
    return digest(encode(content).encode())


def _loose(content: Item, url: str) -> str:
    """A notice may quote the page for which it stands."""
    text, path = _text(content), "/" + url.split("/", 3)[-1]
    name = unquote(re.split("[/=]", url.rstrip("/"))[-1])
    for own in url, path, content.get("title"), name:
        if isinstance(own, str) and len(own) > 1:
            text = text.replace(own, "")
    return digest(" ".join(_WITH_DIGIT.sub("", text).split()).encode())


def _text(content: Item) -> str:
    return str(content.get("markdown") or content.get("text") or "")
