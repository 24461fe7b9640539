"""Turns Scrapy's items into JSON values, as its own JSON exporter would."""

from __future__ import annotations

import json
from typing import Any

from itemadapter import ItemAdapter
from scrapy.utils.serialize import ScrapyJSONEncoder


class _Encoder(ScrapyJSONEncoder):
    def default(self, o: Any) -> Any:
        # An item that only a pipeline was meant to read must not cost its page.
        try:
            return super().default(o)
        except TypeError:
            return o.decode(errors="replace") if isinstance(o, bytes) else str(o)


_encode = _Encoder().encode


class Scraped(dict[str, Any]):
    """An item on its way to Scrapy's pipelines. It is a dict so that the engine takes it."""

    __slots__ = ("item", "response")

    def __init__(self, item: Any, response: Any) -> None:
        self.item, self.response = item, response


def as_data(item: Any) -> dict[str, Any]:
    adapter, fields = ItemAdapter(item), {}
    for name, value in adapter.items():
        serialize = adapter.get_field_meta(name).get("serializer")
        fields[name] = serialize(value) if serialize else value
    data: dict[str, Any] = json.loads(_encode(fields))
    return data
