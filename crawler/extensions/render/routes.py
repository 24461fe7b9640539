"""Tells the routes of an application from links to headings, which some write as `?id=name`."""

from __future__ import annotations

from urllib.parse import unquote

from crawler.model import urls
from crawler.model.lazy import lazy
from crawler.spider.response import Response

_HEADINGS = ":is(h1, h2, h3, h4, h5, h6)[id]::attr(id)"


def any_route(url: str, href: str) -> str:
    return urls.route(href)


class Routes:
    """Those of one rendered page. `#/item?id=7` is a page, unless a heading here has that id."""

    def __init__(self, page: Response) -> None:
        self._page = page
        self._address, route = page.url.partition("#")[0], urls.route(page.url)
        self._route, (self._path, self._name, self._value) = route, _parts(route)

    @lazy
    def own(self) -> str:
        """The page's route, without the heading that it was opened at."""
        if not self._value or self._value not in self._headings:
            return self._route
        # A page may be named after its title. A list of contents names other headings too.
        links = map(_parts, map(urls.route, self._page.css("a::attr(href)").getall()))
        named = {value for path, name, value in links if (path, name) == (self._path, self._name)}
        return self._path if named & self._headings - {self._value} else self._route

    def of_link(self, url: str, href: str) -> str:
        path, _, value = _parts(route := urls.route(href))
        is_here = value and (url, path) == (self._address, self._path)
        return self.own if is_here and value in self._headings else route

    @lazy
    def _headings(self) -> set[str]:
        return set(map(unquote, self._page.css(_HEADINGS).getall()))


def _parts(route: str) -> tuple[str, str, str]:
    """A route without its query, and the name and value of that query if it has only one."""
    path, _, query = route.partition("?")
    name, _, value = query.partition("=")
    return urls.route(path), name, "" if "&" in query else unquote(value)
