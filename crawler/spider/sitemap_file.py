"""Reads a sitemap: XML, RSS, Atom or a list of URLs, gzipped or not."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from crawler.model.spec import SITEMAP_MAX_SIZE
from crawler.spider.selector.xml_repair import repaired

Entry = dict[str, Any]

_GZIP = b"\x1f\x8b\x08"
_CHUNK = 2**16
_ENTRY_TAGS = {
    "urlset": ("url", "sitemap"),
    "sitemapindex": ("url", "sitemap"),
    "rss": ("item",),
    "RDF": ("item",),
    "feed": ("entry",),
}


@dataclass
class Sitemap:
    root: str = ""
    entries: list[Entry] = field(default_factory=list)
    is_whole: bool = False

    @property
    def is_index(self) -> bool:
        return self.root == "sitemapindex"


def read_sitemap(body: bytes) -> Sitemap:
    """Raises a ValueError that says why, if the body cannot be read as one."""
    from lxml import etree

    if body.startswith(_GZIP):
        body = _unpack(body)
    if len(body) > SITEMAP_MAX_SIZE:
        raise ValueError("the sitemap is larger than the 50 MB that one may be")
    if re.match(rb"(\xef\xbb\xbf)?\s*https?://", body):
        listed = body.decode("utf-8-sig", errors="replace").split()
        return Sitemap("urlset", [{"loc": url} for url in listed], True)
    sitemap = None
    with contextlib.suppress(etree.XMLSyntaxError):
        sitemap = _read_xml((body[at : at + _CHUNK] for at in range(0, len(body), _CHUNK)), True)
    sitemap = sitemap or _read_xml(repaired(body), False)
    if not sitemap.root:
        raise ValueError(
            "this is not a sitemap: it has no <urlset>, <sitemapindex>, <rss> or <feed>"
        )
    return sitemap


def _unpack(packed: bytes) -> bytes:
    """All gzip members, up to just past the limit. Caches append comments, which are left."""
    body, at = io.BytesIO(), 0
    while packed.startswith(_GZIP, at):
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            if not (piece := packed[at : at + 4096]):  # which unpacks to 4 MB at most
                raise ValueError("the sitemap's gzip stream is cut off")
            try:
                body.write(member.decompress(piece))
            except zlib.error as error:
                raise ValueError(f"the sitemap's gzip stream is damaged: {error}") from None
            if body.tell() > SITEMAP_MAX_SIZE:
                return body.getvalue()
            at += len(piece) - len(member.unused_data)
    return body.getvalue()


def _read_xml(chunks: Iterable[bytes], is_strict: bool) -> Sitemap:
    """Each entry leaves the tree once it is read, since a whole tree is many times its file."""
    from lxml import etree

    parser = etree.XMLPullParser(
        ("start", "end"),
        tag=[f"{{*}}{name}" for name in (*_ENTRY_TAGS, "url", "sitemap", "item", "entry")],
        recover=not is_strict,
        huge_tree=not is_strict,  # safe once repaired, when no entity is left to expand
        resolve_entities=False,
        remove_comments=True,
    )
    sitemap = Sitemap()
    for chunk in chunks:
        parser.feed(chunk)
        if is_strict and parser.feed_error_log.filter_from_errors():
            # lxml lets an unknown entity pass, though libxml2 has stopped at it.
            raise etree.XMLSyntaxError("not well-formed", 0, 0, 0)
        for event, node in parser.read_events():
            name = _name(node)
            if name in _ENTRY_TAGS:
                sitemap.root = sitemap.root or name
                sitemap.is_whole = event == "end" and name == sitemap.root
            elif event == "end" and name in _ENTRY_TAGS.get(sitemap.root, ()):
                entry = _entry(node, name)
                if entry.get("loc"):
                    sitemap.entries.append(entry)
                node.clear()
                if (before := node.getprevious()) is not None and before.tag == node.tag:
                    node.getparent().remove(before)
    if is_strict:
        parser.close()
    return sitemap


def _entry(node: Any, name: str) -> Entry:
    entry: Entry = {}
    links = []
    for child in node.iterchildren("*"):
        key = sys.intern(_name(child))
        entry[key] = entry.get(key) or _text(child)
        if key == "link" and child.get("href"):
            links.append(child)
        elif key == "guid" and child.get("isPermaLink", "true").lower() == "true":
            entry["loc"] = entry[key] if entry[key].startswith(("http://", "https://")) else ""
    if name in ("url", "sitemap"):
        return entry | {"alternate": [link.get("href") for link in links]} if links else entry
    pages = (link.get("href") for link in links if link.get("rel", "alternate") == "alternate")
    entry["loc"] = entry.get("link") or next(pages, "").strip() or entry.get("loc")
    if changed := entry.get("updated") or entry.get("date") or entry.get("published"):
        entry["lastmod"] = changed
    elif "pubDate" in entry:
        with contextlib.suppress(ValueError, OverflowError):
            entry["lastmod"] = parsedate_to_datetime(entry["pubDate"]).isoformat()
    return entry


def _name(node: Any) -> str:
    return str(node.tag).rpartition("}")[2]


def _text(node: Any) -> str:
    return "".join([node.text or "", *(child.tail or "" for child in node)]).strip()
