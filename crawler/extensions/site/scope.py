"""Which pages belong to the site."""

from __future__ import annotations

import re

from crawler.extensions.site.judge import Judge
from crawler.extensions.site.views import Trail
from crawler.model import urls
from crawler.model.task import Task
from crawler.scheduler.outcomes import Skip
from crawler.scheduler.scope import Scope


class SiteScope(Scope):
    """The site spider's. A site is a host and port, with or without `www.`.

    A start URL may be redirected anywhere, and every other request stays on the site of the page
    that led to it. So the site is where the start URL ends up, with no state to keep or share.
    The spider knows the page, and so it is the one that asks `leads` and `takes` about links.
    """

    def __init__(
        self,
        start_urls: list[str],
        allow: list[re.Pattern[str]],
        deny: list[re.Pattern[str]],
        judge: Judge | None,
    ) -> None:
        super().__init__(None)
        self.has_patterns = bool(allow or deny)
        origins = [urls.locate(url)[0] for url in reversed(start_urls)]
        self._given = {_site_of(origin): origin for origin in origins}
        self._allow, self._deny, self._judge = allow, deny, judge

    def at_home(self, url: str) -> str:
        """A URL with the scheme and the `www.`, or none, that its site's start URL has."""
        origin = urls.locate(url)[0]
        return f"{self._given.get(_site_of(origin), origin)}/{url.split('/', 3)[3]}"

    def leads(self, source: str, origin: str) -> bool:
        """Whether a page of one origin may lead to another."""
        sites = {_site_of(source), _site_of(origin)}
        return len(sites) == 1 or sites <= self._given.keys()

    def takes(self, url: str) -> bool:
        is_allowed = not self._allow or any(pattern.search(url) for pattern in self._allow)
        return is_allowed and not self._denies(url)

    def refuses_hop(self, task: Task, url: str) -> str | None:
        if _is_unbound(task):
            return None
        if not self.leads(urls.locate(task.spec.url)[0], urls.locate(url)[0]):
            return "offsite"
        return "pattern" if self._denies(url) else None

    def leaves_out(self, task: Task) -> Skip | None:
        if self.has_patterns and not _is_unbound(task) and not self.takes(task.spec.url):
            return Skip("pattern", "--allow or --deny leaves it out")
        why = (
            self._judge.drops(Trail.of(task.spec.meta)) if self._judge and task.spec.meta else None
        )
        return Skip("view", why) if why else None

    def _denies(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._deny)


def _is_unbound(task: Task) -> bool:
    return task.start or task.reads_sitemaps


def _site_of(origin: str) -> str:
    return origin.partition("://")[2].removeprefix("www.")
