"""Makes dead letters of the requests that temporary redirects brought to one URL, from the third.

A diversion is committed with its page, as new. One process of the job takes the new ones in, so
the count holds across crashes and processes. Until then the job is not finished.
"""

from __future__ import annotations

import asyncio
import secrets

from crawler.engine.journal.journal import Journal
from crawler.model.masking import mask_text
from crawler.store.batch import Entry
from crawler.store.facts import DEFERRED
from crawler.store.protocol import Store

_NEW = "diversions:new"  # a URL, a space and a letter, under keys that sort by time
_HELD = "diversions"  # a URL's letters, one to a line. Empty once they are dead letters
_ENOUGH = 3
_POLL = 0.25


class Diversions:
    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self._has_added, self._lock = asyncio.Event(), asyncio.Lock()

    def add(self, url: str, letter: str) -> None:
        key = f"{self._store.now():020.6f} {secrets.token_hex(6)}"
        self._journal.save(_NEW, key, f"{url} {letter}")
        self._journal.count(DEFERRED)
        self._has_added.set()

    async def run(self) -> None:
        await self._has_added.wait()
        while True:
            await self.take_in()
            await asyncio.sleep(_POLL)

    async def take_in(self) -> None:
        """Once it returns, all that the journal had is committed too."""
        store, journal = self._store, self._journal
        async with self._lock:
            await journal.committed()
            if not ((await store.namespaces(_NEW))[0] and await store.take_duty("diversions")):
                return
            (new,) = await store.namespaces(_NEW)  # again, now that no other process takes any
            found = [new[key].split(" ", 1) for key in sorted(new)]
            held = await store.look_up(_HELD, [url for url, _ in found])
            for url, letter in found:
                held[url] = self._hold(url, held.get(url), letter)
                journal.save(_HELD, url, held[url])
            for key in new:
                journal.save(_NEW, key, None)
            journal.count(DEFERRED, -len(new))
            await journal.committed()

    def _hold(self, url: str, held: str | None, letter: str) -> str:
        """Gives the letters that are still held back."""
        letters = [*held.split("\n"), letter] if held else [letter]
        if held != "" and len(letters) < _ENOUGH:
            return "\n".join(letters)
        self._journal.add(Entry(letters=[("diverted", one) for one in letters]))
        if held:
            text = "requests are redirected here, and are kept as `diverted`; is it a login?"
            self._journal.announce("diverted", mask_text(url), text)
        return ""
