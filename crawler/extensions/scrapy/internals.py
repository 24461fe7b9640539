"""All that the bridge uses of Scrapy's private API, which is why Scrapy's version is capped."""

from __future__ import annotations

import copy
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, Settings, SettingsAttribute
from scrapy.utils.misc import load_object

Kind = TypeVar("Kind")


def create_spider(crawler: Crawler, arguments: dict[str, Any]) -> Spider:
    """What `Crawler.crawl` does before it makes an engine."""
    crawler.crawling = crawler._started = True
    crawler.spider = crawler._create_spider(**arguments)
    crawler._apply_settings()
    return crawler.spider


class QuickSettings(Settings):
    """Each crawler makes a deep copy of its settings, though most of their values cannot change."""

    def copy(self) -> Self:
        return _copied(self)


def _copied(value: Kind) -> Kind:
    if not isinstance(value, BaseSettings):
        return value if isinstance(value, str | int | float | None) else copy.deepcopy(value)
    new = copy.copy(value)
    new.attributes = {
        name: SettingsAttribute(_copied(one.value), one.priority)
        for name, one in value.attributes.items()
    }
    return new


def has_listener(crawler: Crawler, signal: object) -> bool:
    """Sending a signal costs far more than asking, and most have no listener."""
    for sender in crawler.signals.sender, dispatcher.Any:
        heard = dispatcher.connections.get(id(sender))
        if heard and (signal in heard or dispatcher.Any in heard):
            return True
    return False


def project_sees_links(crawler: Crawler) -> bool:
    """Whether any code but Scrapy's own is shown the requests that a callback yields."""
    listeners = dispatcher.getAllReceivers(crawler.signals.sender, signals.request_scheduled)
    owners = [getattr(one, "__self__", one) for one in dispatcher.liveReceivers(listeners)]
    owners += crawler.engine.scraper.spidermw.middlewares
    return not all(type(one).__module__.startswith("scrapy.") for one in owners)


def feed_parameters(extension: Any, uri: str, moment: datetime, batch: int) -> dict[str, Any]:
    """The values for a feed's placeholders, as if the run had begun at that moment."""
    spider, adjust = extension.crawler.spider, extension.feeds[uri]["uri_params"]

    def at_moment(values: dict[str, Any], spider: Spider) -> Any:
        values["time"] = moment.replace(microsecond=0).isoformat().replace(":", "-")
        own = moment + timedelta(microseconds=batch - 1)
        values["batch_time"], values["batch_id"] = own.isoformat().replace(":", "-"), batch
        return load_object(adjust)(values, spider) if adjust else values

    return dict(extension._get_uri_params(spider, at_moment))
