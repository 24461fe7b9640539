"""The spider behind `crawl run URL`."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from crawler.config.parameters import SESSIONS_AND_TRACKERS
from crawler.extensions.site.actions import Records, find_actions, has_login, says_action
from crawler.extensions.site.files import is_small, save, saved
from crawler.extensions.site.items import Items, title_of
from crawler.extensions.site.judge import Judge, Verdict
from crawler.extensions.site.logins import login_of, logins_of, with_login
from crawler.extensions.site.scope import SiteScope
from crawler.model import urls
from crawler.model.errors import Failure, Unreadable, UsageError
from crawler.spider.base import Spider
from crawler.spider.items import outputs
from crawler.spider.markdown.documents.kinds import may_be_document
from crawler.spider.request import DeadLink, PlainLink, Request, Seed, SkippedLink, link
from crawler.spider.response import HTML_TYPES, Response, media_type
from crawler.spider.sitemap import named_sitemaps, sitemap_in

_RELATIONS = ("next", "prev", "up", "index", "search", "help", "author", "copyright", "license")
_LINKS = ", ".join(["a[href]", "area[href]", *(f"link[rel={name}]" for name in _RELATIONS)])
_REFRESH = re.compile(
    r"""\s*[\d.]+[\s;,]+(?:url\s*=\s*)?(?:"([^"]*)|'([^']*)|(.*))""", re.IGNORECASE | re.DOTALL
)
_MAY_BE_ABSENT = {"handle_httpstatus_list": [401, 403, 404, 410]}
_KEPT_ACTIONS = 10_000


class SiteSpider(Spider):
    """Gives an item for each real page of a site. A subclass may set the flags as attributes."""

    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    select: Sequence[str] = ()
    drop: Sequence[str] = ()
    sitemap = markdown = files = every_link = False

    settings: Mapping[str, Any] = {"defaults": {"ignore_params": SESSIONS_AND_TRACKERS}}
    _start_callback = "_start_page"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        defaults = {**SiteSpider.settings["defaults"], **cls.settings.get("defaults", {})}
        cls.settings = {**cls.settings, "defaults": defaults}

    def __init__(self, *start_urls: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.start_urls = start_urls or self.start_urls
        self._set_up()
        if type(self) is SiteSpider and not self.name and self._starts:
            self.name = urls.locate(self._starts[0])[1]

    def _set_up(self) -> None:
        """It runs again when the run begins, by when a subclass has set its attributes."""
        given = [_checked(url) for url in _listed(self.start_urls)]
        self._starts = [with_login(url, "") for url in given]
        patterns = _compiled("--allow", self.allow), _compiled("--deny", self.deny)
        self._judge = None if self.every_link else Judge()
        self._scope = SiteScope(self._starts, *patterns, self._judge)
        self._items = Items(_listed(self.select), _listed(self.drop), self.markdown)
        try:
            self._logins = logins_of(given)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._actions: dict[str, None] = {}  # another page may link one without its marks
        # A subclass may post its login from these, in another process or before a resume.
        self._may_log_in = any(
            getattr(type(self), hook) is not getattr(SiteSpider, hook)
            for hook in ("start", "on_start", "on_request")
        )

    async def start(self) -> AsyncIterator[Request]:
        for url in self._starts:
            yield Request(url, errback=self._start_failed if self.sitemap else None)

    def parse(self, response: Response) -> Iterable[Any]:
        # A redirect may pass through what --allow leaves out, such as a gate, but not end there.
        is_start = response._task and response._task.start
        if response.history and not is_start and not self._scope.takes(response.url):
            why = f"It redirects to {response.url}, which --allow leaves out"
            return [SkippedLink(response.url, "pattern", why, is_own=True)]
        return self._page(response)

    def item(self, response: Response) -> Any:
        """The item of a real page. None gives none."""
        return self._items.of(response)

    async def _start_page(self, response: Response) -> AsyncIterator[Any]:
        async for output in outputs(self.parse(response)):
            yield output
        if self.sitemap:
            yield self._robots_request(response.url)

    def _start_failed(self, failure: Failure) -> Iterator[Request]:
        """A site that has no page at its start URL may still have sitemaps."""
        if failure.response or failure.reason == "robots":
            yield self._robots_request((failure.response or failure.request).url)

    def _page(self, response: Response) -> Iterator[Any]:
        if self._logins:
            response.url = self._respelled(response.url, "")
        links: list[Request] = []
        refreshes: list[str] = response.headers.getall("Refresh", [])
        embedded: list[Request] = []
        if is_page := is_html(response.headers):
            links += response.follow_all(css=_LINKS)
            embedded += response.follow_all(css="frame::attr(src), iframe::attr(src)")
            refreshes += response.css("meta[http-equiv=refresh i]::attr(content)").getall()
        embedded += (response.follow(href) for href in map(_refresh_target, refreshes) if href)
        is_logged_in = self._is_logged_in(response)
        sent: set[str] = set()
        if not self.every_link:
            sent = self._note_actions(response, links, embedded, is_logged_in)
        links = [*self._within_site(links + embedded, response.url, response.request.url, sent)]
        if (document := self._document(response)) or not is_page:
            yield self._file(response, document)
        elif self._judge and not response._is_xml:
            within = [one.url for one in links if type(one) is PlainLink]
            verdict = Verdict(self._judge, response, title_of(response) or "", within, is_logged_in)
            yield verdict.left_out or self.item(response)
            links = [verdict.follow(one) if type(one) is PlainLink else one for one in links]
        else:
            yield self.item(response)
        yield from links

    def _document(self, response: Response) -> dict[str, Any] | None:
        if not self.markdown:
            return None
        from crawler.spider.markdown.answers import document_item

        try:
            return document_item(response)
        except Unreadable as error:
            if not self.files:
                raise
            self.logger.warning("%s is saved without Markdown: %s", response.url, error)
            return None

    def _file(self, response: Response, document: dict[str, Any] | None) -> Any:
        if self.files and self._run_settings:
            folder = self._run_settings().config.downloads
            return document | save(response, folder) if document else saved(response, folder)
        if document:
            return document
        if self._judge:
            self._judge.note_no_page(response.meta, response.url)
        return SkippedLink(response.url, "not_html", is_own=True)

    def _is_logged_in(self, response: Response) -> bool:
        self._may_log_in |= response.request.method == "POST"
        has_password = urls.locate(response.url)[0] in self._logins
        return self._may_log_in or has_password or has_login(self, response)

    def _note_actions(
        self, response: Response, links: list[Request], embedded: list[Request], is_logged_in: bool
    ) -> set[str]:
        """Keeps the URLs that act when fetched, and returns this page's links to leave."""
        acting: set[str] = set()
        sent: set[str] = set()
        if is_html(response.headers):
            acting, sent = find_actions(response, is_logged_in)
            # An earlier page may have shown only a record's title, such as "Log out fails".
            records = Records(response)
            for url in [one.url for one in links if one.url in self._actions]:
                if url in records:
                    self._actions.pop(url, None)
        if is_logged_in:
            acting.update(one.url for one in embedded if says_action(one.url))
        self._actions |= dict.fromkeys(acting)
        if len(self._actions) > 2 * _KEPT_ACTIONS:
            self._actions = dict.fromkeys(list(self._actions)[-_KEPT_ACTIONS:])
        return acting | sent

    def _within_site(
        self, links: Iterable[Request], page: str, asked: str, actions: Container[str] = ()
    ) -> Iterator[Request]:
        """The links of a page, with those that are not followed marked as skipped."""
        scope, home = self._scope, urls.locate(page)[0]
        own, has_patterns = f"{home}/", scope.has_patterns
        # A job of version 0.1 knows its pages by URLs that hold the login.
        login = login_of(asked)
        for request in links:
            url = request.url
            if type(request) is DeadLink:
                yield request
            elif not (url.startswith(own) or scope.leads(home, urls.locate(url)[0])):
                yield SkippedLink(url, "offsite")
            elif has_patterns and not scope.takes(url):
                yield SkippedLink(url, "pattern")
            elif url in actions or url in self._actions:
                yield SkippedLink(url, "action")
            else:
                yield link(self._respelled(url, login), None) if self._logins else request

    def _respelled(self, url: str, login: str) -> str:
        return with_login(url, login) if urls.locate(url)[0] in self._logins else url

    def _robots_request(self, page: str) -> Request:
        home = f"{urls.locate(page)[0]}/"
        options: dict[str, Any] = {"meta": _MAY_BE_ABSENT, "cb_kwargs": {"home": home}}
        return Seed(f"{home}robots.txt", self._read_robots, render=False, **options)

    def _read_robots(self, response: Response, home: str) -> Iterator[Request]:
        if listed := named_sitemaps(response):
            return self._sitemap_requests(response.follow_all(listed), home)
        return self._sitemap_requests([Request(f"{home}sitemap.xml")], home, is_guess=True)

    def _sitemap_requests(
        self, links: Iterable[Request], home: str, is_guess: bool = False
    ) -> Iterator[Request]:
        """A sitemap may be on any host, so it carries the site that it is read for."""
        options: dict[str, Any] = {"cb_kwargs": {"home": home, "is_guess": is_guess}}
        options |= {"meta": _MAY_BE_ABSENT if is_guess else None, "render": False}
        for one in links:
            yield one if type(one) is DeadLink else Seed(one.url, self._read_sitemap, **options)

    async def _read_sitemap(
        self, response: Response, home: str, is_guess: bool
    ) -> AsyncIterator[Request]:
        try:
            sitemap = await sitemap_in(response, self.logger)
        except ValueError:
            if not is_guess:
                raise
            self.logger.warning("%s has no sitemap in robots.txt or at /sitemap.xml", home)
            return
        links = response.follow_all(entry["loc"] for entry in sitemap.entries)
        if sitemap.is_index:
            for request in self._sitemap_requests(links, home):
                yield request
        else:
            for request in self._within_site(links, home, home):
                yield request if isinstance(request, DeadLink | SkippedLink) else Seed(request.url)

    def _wants_body(self, headers: Mapping[str, str]) -> bool:
        if is_html(headers) or (self.markdown and may_be_document(headers)):
            return True
        if not (self.files and self._run_settings):
            return False
        return is_small(headers, self._run_settings().config.defaults.max_body)


def is_html(headers: Mapping[str, str]) -> bool:
    kind = media_type(headers)
    return not kind or kind in HTML_TYPES


def _refresh_target(content: str) -> str:
    """The link in a value such as `0; url=/next`. Empty if it only loads the page again."""
    found = _REFRESH.match(content)
    return "".join(found.groups("")).strip() if found else ""


def _listed(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _checked(start_url: str) -> str:
    if (url := urls.clean_with_route(start_url)) is None:
        raise UsageError("a start URL is not valid; write it as https://shop.example/")
    return url


def _compiled(flag: str, patterns: Iterable[str]) -> list[re.Pattern[str]]:
    compiled = []
    for pattern in _listed(patterns):
        if not pattern:
            raise UsageError(f"{flag} has an empty pattern, which every URL would match")
        try:
            compiled.append(re.compile(pattern))
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(
                f"{flag} {pattern!r} is not a regular expression: {error}. "
                "Write .* for any text, and \\? for a question mark"
            ) from None
    return compiled
