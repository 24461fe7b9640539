"""The practice shop: a catalogue, a login, an API with an expiring token, a sitemap and files."""

from __future__ import annotations

import gzip
import secrets
from typing import Any

from aiohttp import web

from crawler.cli.practice_shop import pages, scripted
from crawler.cli.practice_shop.troubles import Troubles

_CALLS_FOR_A_TOKEN = 2


class Shop:
    def __init__(self, troubles: Troubles) -> None:
        self._troubles = troubles
        self._csrf = secrets.token_hex(8)
        self._sessions: set[str] = set()
        self._tokens: dict[str, int] = {}  # and the calls that each has left

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._troubles.middleware()])
        application.add_routes(
            [
                web.get("/", self._catalogue),
                web.get(r"/catalogue/{number:\d{1,3}}", self._catalogue),
                web.get(r"/books/{number:\d{1,3}}", self._product),
                web.get(r"/samples/{number:\d{1,3}}.txt", self._sample),
                web.get("/robots.txt", self._robots),
                web.get("/sitemap.xml", self._sitemap_index),
                web.get("/books.xml.gz", self._sitemap),
                web.get("/login", self._login_form),
                web.post("/login", self._log_in),
                web.get("/account", self._account),
                web.get(r"/account/orders/{number:\d{1,2}}", self._account),
                web.post("/api/token", self._token),
                web.get("/api/books", self._api),
                *scripted.routes(),
            ]
        )
        return application

    async def _catalogue(self, request: web.Request) -> web.Response:
        number = int(request.match_info.get("number", 1))
        if not 1 <= number <= pages.PAGES:
            raise web.HTTPNotFound
        return _html(pages.catalogue(number, self._troubles.stormy))

    async def _product(self, request: web.Request) -> web.Response:
        return _html(pages.product(_book(request)))

    async def _sample(self, request: web.Request) -> web.Response:
        return web.Response(text=f"A sample of {_book(request)['title']}.\n" * 100)

    async def _robots(self, request: web.Request) -> web.Response:
        sitemap = f"{request.url.origin()}/sitemap.xml"
        return web.Response(text=f"User-agent: *\nDisallow: /search\nSitemap: {sitemap}\n")

    async def _sitemap_index(self, request: web.Request) -> web.Response:
        places = [(f"{request.url.origin()}/books.xml.gz", "2025-12-31")]
        body = pages.sitemap("sitemapindex", "sitemap", places)
        return web.Response(body=body, content_type="application/xml")

    async def _sitemap(self, request: web.Request) -> web.Response:
        places = [(f"{request.url.origin()}/books/{b['id']}", b["published"]) for b in pages.BOOKS]
        return web.Response(body=gzip.compress(pages.sitemap("urlset", "url", places)))

    async def _login_form(self, _: web.Request) -> web.Response:
        return _html(pages.page("Log in", pages.LOGIN.format(csrf=self._csrf)))

    async def _log_in(self, request: web.Request) -> web.Response:
        wanted = {"csrf": self._csrf, "user": "reader", "password": "practice"}
        if dict(await request.post()) != wanted:
            raise web.HTTPUnauthorized
        self._sessions.add(session := secrets.token_hex(8))
        response = web.Response(status=303, headers={"Location": "/account"})
        response.set_cookie("session", session)
        return response

    async def _account(self, request: web.Request) -> web.Response:
        if request.cookies.get("session") not in self._sessions:
            raise web.HTTPFound("/login")
        number = request.match_info.get("number")
        return _html(pages.order(int(number)) if number else pages.account())

    async def _token(self, _: web.Request) -> web.Response:
        self._tokens[token := secrets.token_hex(8)] = _CALLS_FOR_A_TOKEN
        return web.json_response({"token": token})

    async def _api(self, request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self._tokens.get(token):
            return web.json_response({"error": "the token has expired"}, status=401)
        self._tokens[token] -= 1
        if not (text := request.query.get("page", "1")).isdecimal():
            raise web.HTTPBadRequest
        following = f"/api/books?page={int(text) + 1}" if int(text) < pages.PAGES else None
        return web.json_response({"books": pages.on_page(int(text)), "next": following})


def _book(request: web.Request) -> dict[str, Any]:
    if not 1 <= (number := int(request.match_info["number"])) <= len(pages.BOOKS):
        raise web.HTTPNotFound
    return pages.BOOKS[number - 1]


def _html(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/html")
