"""Each owner's localStorage and IndexedDB, kept with the job as its cookies are."""

from __future__ import annotations

import json
from collections import OrderedDict
from dataclasses import dataclass, field

from crawler.engine.extension import Services
from crawler.extensions.render.visit import Changes, Items

_NAMESPACE = "local_storage"  # by owner and origin: the process that wrote it, and the items
_REMEMBERED = 256  # far more than can be on their way into the job


@dataclass(slots=True)
class _Kept:
    items: Items = field(default_factory=dict)
    read_as: str | None = None


class Storage:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._kept: OrderedDict[str, _Kept] = OrderedDict()

    async def items(self, owner: str, origin: str) -> Items:
        key = f"{origin} {owner}"
        text = (await self._services.store.look_up(_NAMESPACE, [key])).get(key)
        is_known = key in self._kept
        kept = self._kept.setdefault(key, _Kept())
        self._kept.move_to_end(key)
        if text and text != kept.read_as:
            kept.read_as, (writer, items) = text, json.loads(text)
            # What we wrote ourselves may be older than what we have yet to commit.
            if writer != self._services.process or not is_known:
                kept.items = items
        if len(self._kept) > _REMEMBERED:
            self._kept.popitem(last=False)
        return kept.items

    async def change(self, owner: str, origin: str, changes: Changes) -> None:
        if (key := f"{origin} {owner}") not in self._kept:
            await self.items(owner, origin)
        kept = self._kept[key]
        kept.items = {k: v for k, v in {**kept.items, **changes}.items() if v is not None}
        self._services.save(_NAMESPACE, key, json.dumps([self._services.process, kept.items]))
