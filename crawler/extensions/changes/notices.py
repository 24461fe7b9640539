"""Finds the pages whose item may have been made of a notice, which can have the site's links."""

from __future__ import annotations

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote

from crawler.extensions.changes.values import Item, Values
from crawler.extensions.site.content import is_sentence
from crawler.model.encoding import encode
from crawler.model.keys import digest

_MANY = 3
_SHORT = 1000  # characters
_SAYS_NOTICE = re.compile(
    r"(?:access|permission) (?:is )?denied|\bforbidden\b|(?:not |un)authori[sz]ed|too many requests"
    r"|(?:not|n't) have (?:permission|access)|(?:temporarily|service) unavailable|\bmaintenance\b"
    r"|internal server error|database (?:connection|error)|something went wrong",
    re.IGNORECASE,
)
_WITH_DIGIT = re.compile(r"(?<!\S)[^\s\d]*\d\S*")  # such as the time, or a request's id

_CHANGED = "SELECT new.pages, old.item, new.item FROM new JOIN old USING (key)"
# A page that still gives some other item is no notice.
_ALIKE = f"""
SELECT page FROM (
    SELECT page, count(DISTINCT item) AS items FROM alike WHERE (kind, new) IN (
        SELECT kind, new FROM alike GROUP BY kind, new HAVING count(DISTINCT old) >= {_MANY}
    ) GROUP BY page
) JOIN (
    SELECT pages AS page, count(DISTINCT item) AS items FROM new
        WHERE pages IN (SELECT page FROM alike) GROUP BY pages
) USING (page, items)
"""


def pages_of_notices(db: sqlite3.Connection, values: Values) -> Iterator[str]:
    """One sign is enough for the site spider, whose item has all that a page says."""
    db.execute("CREATE TABLE alike (page, item, kind, old, new)")
    add = "INSERT INTO alike VALUES (?, ?, ?, ?, ?)"
    for page, *texts in db.execute(f"{_CHANGED} WHERE old.item != new.item"):
        old, new = map(values.content, texts)
        says_notice = bool(_phrases(new) - _phrases(old))
        is_suspect = values.is_site or says_notice or _is_emptied(old, new)
        if not is_suspect or not values.differences(*texts):
            continue
        if values.is_site and says_notice and _is_replaced(old, new):
            yield page
        item = digest(texts[1].encode())
        db.execute(add, (page, item, "exact", _exact(old), _exact(new)))
        if values.is_site:
            url = str(values.counted(texts[1]).get("url"))
            db.execute(add, (page, item, "loose", _loose(old, url), _loose(new, url)))
    yield from (page for (page,) in db.execute(_ALIKE))


def _phrases(content: Item) -> Counter[str]:
    """Counted, because a page or its menu may have had one all along."""
    texts = (one for one in content.values() if isinstance(one, str))
    return Counter(phrase.lower() for text in texts for phrase in _SAYS_NOTICE.findall(text))


def _is_emptied(old: Item, new: Item) -> bool:
    """Some value is no longer found. A 0 or a false, as of what is sold out, is still a value."""
    is_lost = any(value and new.get(name) in (None, "", []) for name, value in old.items())
    return len(new) > 1 and is_lost and not any(new.values())


def _is_replaced(old: Item, new: Item) -> bool:
    """A banner only adds to a page, an edit keeps most of it, and a notice says little."""
    before, now = (set(_text(one).splitlines()) for one in (old, new))
    kept = filter(is_sentence, now & before)  # what is no sentence may be the menu
    kept_length, added, lost = (sum(map(len, one)) for one in (kept, now - before, before - now))
    if added > _SHORT or kept_length > max(_SHORT, lost):
        return False
    return old.get("title") != new.get("title") or added < lost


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
