"""Turns Scrapy's items into JSON values, as its own JSON exporter would."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from itemadapter import ItemAdapter
from scrapy.utils.serialize import ScrapyJSONEncoder

from crawler.spider.items import Wrapped

_DECIMAL = "\0decimal"


class _Encoder(ScrapyJSONEncoder):
    def default(self, o: Any) -> Any:
        if isinstance(o, Decimal):
            return {_DECIMAL: str(o)}
        # An item that only a pipeline was meant to read must not cost its page.
        try:
            return super().default(o)
        except TypeError:
            return o.decode(errors="replace") if isinstance(o, bytes) else str(o)


_encode = _Encoder().encode


class Scraped(Wrapped):
    """An item on its way to Scrapy's pipelines. It is a dict so that the engine takes it."""

    __slots__ = ("item", "response")

    def __init__(self, item: Any, response: Any) -> None:
        self.item, self.response = item, response

    def fields(self) -> dict[str, Any]:
        try:
            return as_data(self.item)
        except Exception:  # a serializer may count on the pipelines, or it is no item
            return {}


def as_data(item: Any) -> dict[str, Any]:
    adapter, fields = ItemAdapter(item), {}
    for name, value in adapter.items():
        serialize = adapter.get_field_meta(name).get("serializer")
        fields[name] = serialize(value) if serialize else value
    text = _encode(fields)
    hook = _with_decimals if "\\u0000decimal" in text else None
    data: dict[str, Any] = json.loads(text, object_hook=hook)
    return data


def _with_decimals(fields: dict[str, Any]) -> Any:
    """The job keeps a decimal as text, but marked, so that typed outputs get a number."""
    return Decimal(fields[_DECIMAL]) if _DECIMAL in fields else fields
