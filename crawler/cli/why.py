"""`crawl why` and `crawl skipped`, which read the job and send nothing."""

from __future__ import annotations

import json
import re
from argparse import Namespace
from typing import Literal

import msgspec
from msgspec import Struct

from crawler.cli.loading.spiders import checked_url
from crawler.cli.options import chosen_job, sources_of
from crawler.cli.terminal import print_table, say
from crawler.extensions.depth import is_waiting
from crawler.extensions.site.spider import SiteSpider
from crawler.model import urls
from crawler.model.errors import UsageError, suggestion
from crawler.model.masking import mask_text, printable
from crawler.model.stored_request import StoredRequest
from crawler.store.facts import read_facts
from crawler.store.letters import read_letters
from crawler.store.protocol import Store
from crawler.store.skips import (
    EXPLANATIONS,
    LISTED,
    MOST_LISTED,
    Skipped,
    mark,
    read_skipped,
    url_key,
)

_COLUMNS = "reason", "url", "referer", "explanation"

_decode_request = msgspec.json.Decoder(StoredRequest).decode


class Answer(Struct):
    url: str
    state: Literal["handled", "queued", "dead", "skipped", "unknown"]
    reason: str | None
    explanation: str
    referer: str | None = None

    def shown(self) -> dict[str, str | None]:
        fields = msgspec.structs.asdict(self)
        return {name: value and mask_text(value) for name, value in fields.items()}


async def why(options: Namespace) -> None:
    url = checked_url(options.url)
    async with chosen_job(options) as store:
        sources = sources_of(options)
        if (await read_facts(store)).site:
            sources.spider = SiteSpider.settings
        shown = (await _Question(store, url, sources.load().without_ignored).answer()).shown()
    if options.json:
        return print(json.dumps(shown))
    for name, value in shown.items():
        if value:
            print(f"{name:<12} {printable(value)}")
    return None


async def skipped(options: Namespace) -> None:
    reasons, rows = [reason.lower() for reason in options.reason or ()], []
    for reason in set(reasons) - EXPLANATIONS.keys():
        hint = suggestion(reason, EXPLANATIONS) or f"; choose from {', '.join(EXPLANATIONS)}"
        raise UsageError(f'there is no reason "{reason}"{hint}')
    async with chosen_job(options) as store:
        async for one in read_skipped(store):
            if reasons and one.reason not in reasons:
                continue
            if one.was_queued or not await store.seen(one.url_key):
                shown = _answer_for(one).shown()
                if options.json:
                    print(json.dumps(shown))
                else:
                    rows.append([shown[name] or "" for name in _COLUMNS])
        full = [reason for reason in await _full_lists(store) if not reasons or reason in reasons]
    if rows:
        print_table(_COLUMNS, rows)
    elif not options.json:
        say("The job lists no such URLs")
    if full:
        say(_bound(full))


class _Question:
    def __init__(self, store: Store, url: str, strip: urls.Strip) -> None:
        self._store, self._url, self._strip = store, url, strip
        self._keys = {url_key(url), url_key(strip(url))}

    async def answer(self) -> Answer:
        store, url = self._store, self._url
        if found := await self._queued() or await self._dead():
            return found
        listed = [one async for one in read_skipped(store) if self._is_listed_as(one)]
        for one in listed:
            if one.was_queued:
                return _answer_for(one)
        full = await _full_lists(store)
        for reason in await store.counts(LISTED):
            if await self._has_seen(reason):
                return _answer_for(Skipped(url, reason))
        if await self._has_seen() or await self._has_seen("handled"):
            return Answer(url, "handled", None, "It was fetched, and the spider had its answer")
        if any([await is_waiting(store, key) for key in self._keys]):
            return Answer(url, "queued", None, "It waits for its depth to begin")
        if listed:
            return _answer_for(listed[0])
        words = "No page that the job has handled led to it"
        if "#" in url and await store.seen(url_key(self._strip(url.partition("#")[0]))):
            words += ". The job has its URL without the route, which counts only under --render"
        return Answer(
            url, "unknown", None, f"{words}, or it was skipped. {_bound(full)}" if full else words
        )

    async def _queued(self) -> Answer | None:
        # Most of a long queue is told apart without being decoded.
        part = re.split(r'[?;%"\\]', urls.duplicate_key(self._url))[0]
        async for data in self._store.requests():
            if (part in data or "%" in data) and self._is_for(request := _decode_request(data)):
                tries = len(request.attempts)
                words = "It waits for its turn" + (
                    f", after {tries} failed attempt(s)" * bool(tries)
                )
                return Answer(self._url, "queued", None, words, request.referer)
        return None

    async def _dead(self) -> Answer | None:
        async for id, letter in read_letters(self._store):
            if self._is_for(letter.task):
                words = f"Dead letter {id}: {letter.explanation}"
                return Answer(self._url, "dead", letter.reason, words, letter.task.referer)
        return None

    async def _has_seen(self, ending: str = "") -> bool:
        keys = [mark(ending, key) if ending else key for key in self._keys]
        return any([await self._store.seen(key) for key in keys])

    def _is_for(self, request: StoredRequest) -> bool:
        return any(
            url_key(self._strip(url)) in self._keys for url in {request.spec.url, request.url}
        )

    def _is_listed_as(self, one: Skipped) -> bool:
        return (one.key or url_key(self._strip(one.url))) in self._keys


def _answer_for(one: Skipped) -> Answer:
    words = one.explanation or EXPLANATIONS.get(one.reason, one.reason)
    return Answer(one.url, "skipped", one.reason, words, one.referer)


async def _full_lists(store: Store) -> list[str]:
    return [
        reason for reason, count in (await store.counts(LISTED)).items() if count >= MOST_LISTED
    ]


def _bound(reasons: list[str]) -> str:
    return f"The job lists only the first {MOST_LISTED:,} URLs skipped as {' or '.join(reasons)}"
