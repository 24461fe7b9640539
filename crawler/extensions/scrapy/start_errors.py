"""After an error in `start()`, Scrapy goes on with its queue. We do too, and then fail the run."""

from __future__ import annotations

import logging

from crawler.engine.extension import RunOptions, Services
from crawler.model.errors import SpiderError, one_line, user_traceback
from crawler.model.masking import mask_text
from crawler.store.facts import FACTS, is_finished
from crawler.store.protocol import Store

_NAMESPACE, _KEY = "scrapy", "start error"

log = logging.getLogger("crawler")


def note(services: Services, error: Exception) -> None:
    words = f"start() raised {mask_text(one_line(error))}".encode(errors="replace").decode()
    details = {"traceback": mask_text(user_traceback(error))}
    log.error("%s; going on with what it had yielded", words, extra=details)
    services.save(_NAMESPACE, _KEY, words)


def forget(services: Services) -> None:
    services.save(_NAMESPACE, _KEY, None)


async def verdict(store: Store) -> SpiderError | None:
    if not (words := (await store.look_up(_NAMESPACE, [_KEY])).get(_KEY)):
        return None
    return SpiderError(f"{words}. The job lacks the rest of its output; a resume runs it again")


async def allow_another_try(store: Store, options: RunOptions) -> None:
    """Not in a run that is being joined, or that `--again` is about to follow with the next."""
    if options.worker or not await verdict(store) or (store.shared and await store.processes()):
        return
    if not (options.again and await is_finished(store)):
        await store.write({FACTS: {"started": None}})
