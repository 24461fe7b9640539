"""A page's content, in the forms by which it is compared with other pages'."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from zlib import crc32

from msgspec import Struct

from crawler.model.keys import digest
from crawler.spider.response import Response

NOT_CONTENT = ["script", "style", "template", "noscript", "nav", "aside", "footer", "textarea"]
_SENTENCE = 8  # words
_SKETCH = 32
_REMEMBERED = 100_000


class Summary(Struct, array_like=True, gc=False):
    """What the job keeps of a page that gave an item. Part of the job format."""

    url: str
    asked: str  # the URL of its request
    title: int
    whole: str
    sentences: str
    sketch: list[int]  # the lowest hashes of its words

    def equals(self, other: Summary) -> bool:
        return self.whole == other.whole

    def resembles(self, other: Summary) -> bool:
        """Whether they differ at most in a few labels, such as a clock or a trail of links."""
        if (self.title, self.sentences) != (other.title, other.sentences):
            return False
        both, either = {*self.sketch} & {*other.sketch}, sorted({*self.sketch, *other.sketch})
        return len(both.intersection(either[:_SKETCH])) >= 0.75 * len(either[:_SKETCH])


class Content:
    def __init__(self, response: Response, title: str) -> None:
        tree, path = response._html.parser.clone(), response.url.split("/", 3)[3].partition("?")[0]
        tree.strip_tags(NOT_CONTENT)
        text = f"{title}\0{tree.body.text(separator=chr(0)) if tree.body else ''}"
        if len(path) > 2:  # a page that only quotes its own path says nothing by that
            text = text.replace(f"/{path}", "")
        # Its texts, each from one tag to the next, and its pictures.
        self.blocks = {" ".join(block.split()) for block in set(text.split("\0"))}
        self.blocks.update(image.attrs.get("src") or "" for image in tree.tags("img"))
        self.blocks.discard("")
        self.sentences = [one for one in self.blocks if len(one) > 14 and is_sentence(one)]
        words = set(text.replace("\0", " ").encode().split())
        self.summary = Summary(
            response.url,
            response.request.url,
            crc32(text.partition("\0")[0].encode()),
            digest_of(self.blocks),
            digest_of(self.sentences),
            heapq.nsmallest(_SKETCH, map(crc32, words)),
        )


class Novelty:
    """Knows which page had each text first. What it forgets is new again, so no page is lost."""

    def __init__(self) -> None:
        self._young: dict[int, int] = {}
        self._old: dict[int, int] = {}

    def new_among(self, texts: Iterable[str], url: str) -> list[str]:
        if len(self._young) > _REMEMBERED:
            self._young, self._old = {}, self._young
        page, young, old = hash(url), self._young, self._old
        return [
            text
            for text in texts
            if young.setdefault(key := hash(text), old.get(key, page)) == page
        ]


class Sentences:
    """Knows those of the pages that link to their own views. What it forgets costs no page."""

    def __init__(self) -> None:
        self._texts = Novelty()

    def note(self, content: Content) -> None:
        self._texts.new_among((f"{content.summary.url} {one}" for one in content.sentences), "")

    def apart_from(self, source: str, pattern: str, content: Content) -> list[str]:
        """A page's sentences that neither its source has, nor another page of its pattern."""
        url, new_among = content.summary.url, self._texts.new_among
        return [
            one
            for one in content.sentences
            if new_among([f"{source} {one}"], url) and new_among([f"{pattern} {one}"], url)
        ]


def is_sentence(block: str) -> bool:
    return block.count(" ") >= _SENTENCE - 1 or (len(block) > 24 and not block.isascii())


def digest_of(blocks: Iterable[str]) -> str:
    return digest("\0".join(sorted(blocks)).encode())[:20]
