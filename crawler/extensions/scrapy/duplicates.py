"""Lets a project's duplicate filter or fingerprinter say what a duplicate is."""

from __future__ import annotations

from typing import Any

import scrapy
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinter


def has_own_filter(settings: BaseSettings) -> bool:
    """Whether the filter keeps what it has seen by itself. Fingerprints are kept in the job."""
    kind = load_object(settings["DUPEFILTER_CLASS"])
    return kind.request_seen is not RFPDupeFilter.request_seen


class Duplicates:
    def __init__(self, crawler: Crawler) -> None:
        self._spider, self._asks = crawler.spider, has_own_filter(crawler.settings)
        kind = load_object(crawler.settings["DUPEFILTER_CLASS"])
        self.filter: Any = build_from_crawler(kind, crawler)
        self.is_usual = (
            kind is RFPDupeFilter and type(crawler.request_fingerprinter) is RequestFingerprinter
        )

    def is_filtered(self, request: scrapy.Request) -> bool:
        if request.dont_filter or not self._asks or not self.filter.request_seen(request):
            return False
        self.filter.log(request, self._spider)
        return True

    def key(self, request: scrapy.Request) -> str | None:
        """The key by which the job is to filter it, if by any."""
        if request.dont_filter or self._asks:
            return None
        return f"fingerprint {self.filter.request_fingerprint(request)}"
