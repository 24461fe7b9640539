"""Gives the engine the site spider's scope, and the logins of its start URLs."""

from __future__ import annotations

from crawler.engine.extension import Extension, RunOptions
from crawler.extensions.site.spider import SiteSpider
from crawler.fetch.outgoing import Outgoing
from crawler.model import urls
from crawler.model.task import Task


class Site(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        spider = options.spider
        assert isinstance(spider, SiteSpider)
        self.scope, self._logins = spider.scope, spider.logins

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        if self._logins:
            outgoing.login = self._logins.get(urls.locate(task.url)[0])
