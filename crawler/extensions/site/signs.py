"""Recognises the site spider without importing it, which would slow every other crawl's start."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from crawler.extensions.site.spider import SiteSpider


def is_site_spider(spider: object) -> TypeGuard[SiteSpider]:
    module = sys.modules.get("crawler.extensions.site.spider")
    return module is not None and isinstance(spider, module.SiteSpider)
