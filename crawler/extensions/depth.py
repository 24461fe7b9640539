"""`--max-depth`: a depth is finished before the next begins, so a page has its least depth.

Until its depth begins, a link waits in a log of that depth, and its key is not yet seen.
"""

from __future__ import annotations

import msgspec

from crawler.engine.extension import Extension, Output
from crawler.model.encoding import encode
from crawler.model.stored_request import StoredRequest
from crawler.store.batch import TOTAL, Entry, Keys, Row
from crawler.store.facts import DEFERRED, Facts, note_facts
from crawler.store.protocol import Store

_WAITING = "depths"  # counts the links in each depth's log that are still to be queued
_READ = "depths:read"  # a namespace, with the id of the last one that has been
_LINKS_A_COMMIT = 2000

_decode_request = msgspec.json.Decoder(StoredRequest).decode
_decode_link = msgspec.json.Decoder(tuple[Keys, Row]).decode


class Depth(Extension):
    async def open(self, store: Store) -> None:
        await note_facts(store, Facts(by_depth="yes"))  # a resume without the flag needs us too

    def on_output(self, output: Output) -> None:
        if self.options.max_depth is None:
            return
        entry, rows = output.entry, []
        if (task := output.task) and task.depth:
            # A form's redirect must not take the key of a link that is still waiting.
            for mark in entry.then:
                waiting = (_waiting_key(task.depth + more, mark.keys) for more in (0, 1))
                mark.keys = (*waiting, *mark.keys)
        for keys, row in entry.rows:
            request = _decode_request(row.data)
            # A form goes at once, while its token holds.
            if keys and request.depth and request.safe:
                entry.then.append(_deferred(request.depth, keys, row))
            else:
                rows.append((keys, row))
        entry.rows = rows

    async def on_idle(self) -> bool:
        store = self.services.store
        while waiting := [depth for depth, n in (await store.counts(_WAITING)).items() if n]:
            if not await store.take_duty("depths"):
                return True
            await self._begin(min(waiting, key=int))
            if (await store.counts()).get("queued"):
                return True
        return False

    async def _begin(self, depth: str) -> None:
        services, store = self.services, self.services.store
        after = int((await store.look_up(_READ, [depth])).get(depth, 0))
        while lines := await store.lines(_log(depth), after, _LINKS_A_COMMIT):
            rows = [_decode_link(line.partition(" ")[2]) for _, line in lines]
            services.add(Entry(rows=rows, counts=_counts(depth, -len(rows))))
            services.save(_READ, depth, str(after := lines[-1][0]))
            await services.committed()


async def is_waiting(store: Store, key: str) -> bool:
    depths = [int(depth) for depth, count in (await store.counts(_WAITING)).items() if count]
    return any([await store.seen(_waiting_key(depth, (key,))) for depth in depths])


def _deferred(depth: int, keys: Keys, row: Row) -> Entry:
    line, counts = (_log(str(depth)), encode((keys, row))), _counts(str(depth), 1)
    return Entry((_waiting_key(depth, keys),), lines=[line], counts=counts, is_request=True)


def _waiting_key(depth: int, keys: Keys) -> str:
    return f"depth {depth} {keys[0]}"


def _counts(depth: str, change: int) -> list[tuple[str, str, int]]:
    return [(TOTAL, DEFERRED, change), (_WAITING, depth, change)]


def _log(depth: str) -> str:
    return f"depth {depth}"
