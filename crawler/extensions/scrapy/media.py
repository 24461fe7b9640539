"""Gives a media pipeline's failed download a dead letter, whose replay saves the file.

One that is never to be fetched, such as a `data:` URL, is listed as skipped.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import scrapy
from msgspec.structs import replace
from scrapy.exceptions import IgnoreRequest
from scrapy.pipelines.media import MediaPipeline

from crawler.extensions.scrapy import versions
from crawler.extensions.scrapy.components import path_of
from crawler.extensions.scrapy.items import as_data
from crawler.model import urls, values
from crawler.model.errors import Failure, one_line
from crawler.model.keys import request_key
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, describe
from crawler.spider.request import to_spec
from crawler.spider.response import Response
from crawler.store.batch import Entry
from crawler.store.letters import REASONS
from crawler.store.skips import EXPLANATIONS

if TYPE_CHECKING:
    from crawler.extensions.scrapy.bridge import Bridge

FILE = "crawl_file"  # in the `meta` of a letter's request: its pipeline's name, and its item


class Media:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._replays = WeakKeyDictionary[scrapy.Request, scrapy.Request]()
        self._pipelines: dict[str, Any] = {
            path_of(type(one)): one
            for one in bridge.engine.scraper.itemproc.middlewares
            if isinstance(one, MediaPipeline)
        }
        for name, pipeline in self._pipelines.items():
            pipeline.media_to_download = partial(self._note, name, pipeline.media_to_download)

    def downloaded(
        self, request: scrapy.Request, result: object, end: Response | Failure | None
    ) -> None:
        """A download has ended, of a media pipeline or not. `end` is that of its last try."""
        if not (replay := self._replays.pop(request, None)):
            return
        if isinstance(end, Failure) and end.reason in EXPLANATIONS:
            if isinstance(result, Exception):
                self._bridge.services.skip(end.reason, replay.url, end.explanation)
        elif isinstance(result, IgnoreRequest) and not isinstance(end, Failure):
            self._bridge.services.skip("ignored", replay.url, "")
        task = end._task if end is not None else None
        if end is None or not (isinstance(task, Task) and (url := urls.clean(replay.url))):
            return
        if not (dead := _fault(result, end)):
            return
        name, item = replay.meta[FILE]
        meta = {key: value for key, value in replay.meta.items() if _can_store(value)}
        meta[FILE] = name, item if _can_store(item) else as_data(item)
        ours = self._bridge.requests.to_ours(replay.replace(meta=meta))
        self._bridge.requests.discard(ours)
        if isinstance(end, Response):
            task.note_failure(self._bridge.services.now(), end.status, None, task.via or "direct")
        spec = to_spec(ours, url, ours.session, self._bridge)
        if not spec.repeatable:
            dead = replace(dead, reason="unsafe")
        letter = self._bridge.services.letter(replace(task, spec=spec, hops=()), dead)
        # Keyed, because after a crash the item passes its pipelines again.
        key = f"file letter:{name}:{request_key(url, replay.method, replay.body, None)}"
        self._bridge.services.add(Entry((key,), letters=[letter]))

    async def save(self, request: scrapy.Request, result: object) -> None:
        """For a letter that has been replayed."""
        if isinstance(result, Exception):
            raise result
        name, item = request.meta[FILE]
        pipeline = self._pipelines[name]
        saving = pipeline.media_downloaded(result, request, pipeline.spiderinfo, item=item)
        await versions.result_of(saving)

    def _note(
        self, name: str, ask: Callable[..., Any], request: scrapy.Request, *rest: Any, item: Any
    ) -> Any:
        """Copy the request before the middlewares add their headers and credentials."""
        meta = request.meta | {FILE: (name, item)}
        if not self._pipelines[name].allow_redirects:
            meta["dont_redirect"] = True
        self._replays[request] = request.replace(callback=None, meta=meta, dont_filter=True)
        return ask(request, *rest, item=item)


def _fault(result: object, end: Response | Failure) -> Dead | None:
    """None for a file that came, or that the project's own rules leave out."""
    if isinstance(result, scrapy.http.Response) and result.status == 200:
        return None
    if isinstance(end, Failure) and end.reason in REASONS:
        return Dead(end.reason, end.explanation)
    if isinstance(result, scrapy.http.Response):
        return Dead("terminal", f"The answer was {describe(result.status, None)}, and no file")
    if isinstance(result, IgnoreRequest):
        return None
    assert isinstance(result, Exception)
    return Dead("terminal", one_line(result))


def _can_store(value: Any) -> bool:
    try:
        values.copied(value, "meta")
    except TypeError:
        return False
    return True
