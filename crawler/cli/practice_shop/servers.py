"""Serves the practice shop, and a few proxies that lead only to it, on loopback."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from crawler.cli.practice_shop.shop import Shop
from crawler.cli.practice_shop.troubles import Troubles
from crawler.model.errors import UsageError

_PASSED_ON = ("Content-Type", "Retry-After", "Location")


@contextlib.asynccontextmanager
async def serve_shop(port: int = 0, stormy: bool = False) -> AsyncIterator[str]:
    """Gives the shop's address."""
    runner = web.AppRunner(Shop(Troubles(stormy)).application(), access_log=None)
    async with _serve(runner, port) as address:
        yield address


@contextlib.asynccontextmanager
async def serve_proxy(name: str, shop: str) -> AsyncIterator[str]:
    async def forward(request: web.BaseRequest) -> web.Response:
        url, via = f"{shop}{request.rel_url}", {"Via": f"1.1 {name}"}
        async with session.get(url, headers=via, allow_redirects=False) as answer:
            headers = {key: answer.headers[key] for key in _PASSED_ON if key in answer.headers}
            return web.Response(status=answer.status, headers=headers, body=await answer.read())

    async with (
        aiohttp.ClientSession() as session,
        _serve(web.ServerRunner(web.Server(forward, access_log=None)), 0) as address,
    ):
        yield address


@contextlib.asynccontextmanager
async def _serve(runner: web.AppRunner | web.ServerRunner, port: int) -> AsyncIterator[str]:
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise UsageError(f"cannot serve on port {port}: {cause}; try --port") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
