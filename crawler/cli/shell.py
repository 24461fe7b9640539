"""`crawl shell`: a prompt in the main thread, over a crawl that waits in another."""

from __future__ import annotations

import ast
import asyncio
import code
import contextlib
import inspect
import logging
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import AsyncIterator, Coroutine
from concurrent import futures
from concurrent.futures import Future
from types import CodeType
from typing import Any

from crawler.cli.loading.spiders import checked_url
from crawler.cli.loading.targets import apply_project, load_without_outputs
from crawler.cli.options import sources_of
from crawler.cli.terminal import say
from crawler.config.environment import warn_once
from crawler.engine.crawl import open_crawl
from crawler.engine.loop import run_on_fastest_loop
from crawler.engine.options import RunOptions
from crawler.extensions.needed import needed
from crawler.extensions.scrapy.signs import is_bridge
from crawler.model.errors import CrawlError, Failure, one_line
from crawler.spider.base import Spider
from crawler.spider.request import Render, Request


class _Host(Spider):
    """Keeps a crawl open, so that the prompt can fetch under its limits."""

    name = "shell"
    ready: Future[tuple[asyncio.AbstractEventLoop, asyncio.Task[Any] | None]]
    failed: Future[Exception]
    bridge: Any = None  # for a Scrapy spider, which then fetches through its own middlewares

    async def get(self, request: Any) -> Any:
        if not self.bridge:
            return await self.fetch(request)
        import scrapy

        request = scrapy.Request(request) if isinstance(request, str) else request
        try:
            return await self.bridge.engine.download_async(request)
        except Exception as error:
            raise Failure("failed", one_line(error), request, None, None) from error

    def names(self) -> dict[str, Any]:
        if not self.bridge:
            return {"Request": Request, "Render": Render}
        import scrapy

        spider = self.bridge.spider
        names = {"spider": spider, "crawler": spider.crawler, "settings": spider.settings}
        return names | {"scrapy": scrapy, "Request": scrapy.Request}

    async def start(self) -> AsyncIterator[Any]:
        self.ready.set_result((asyncio.get_running_loop(), self.running))
        yield await asyncio.Event().wait()

    def serve(self, run_options: RunOptions) -> None:
        async def run() -> None:
            self.running = asyncio.current_task()
            warn_once(run_options.settings.unused_proxy_notice)
            async with open_crawl(run_options, needed) as crawl:
                await crawl.run()

        try:
            run_on_fastest_loop(run())
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self.failed.set_result(error)


class _Prompt(code.InteractiveConsole):
    def __init__(self, names: dict[str, Any], wait: Any) -> None:
        super().__init__(names)
        self.compile.compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._names = names
        self._wait = wait

    def runcode(self, code: CodeType) -> None:
        try:
            if inspect.iscoroutine(result := eval(code, self._names)):
                self._wait(result)
        except Failure as failure:
            say(f"{failure.reason}: {failure}", logging.ERROR)
        except (Exception, KeyboardInterrupt):
            self.showtraceback()


def shell(options: Namespace) -> None:
    url, host = checked_url(options.url), _Host()
    spider = load_without_outputs(options.spider, options) if options.spider else None
    sources = sources_of(options, spider)
    host.ready, host.failed = Future(), Future()
    if spider and is_bridge(spider):
        host.bridge, vars(spider)["start"] = spider, host.start
    with tempfile.TemporaryDirectory() as scratch:
        run_options = RunOptions(
            host.bridge or host, sources, sources.load(), cache=options.cache, scratch=scratch
        )
        run_options.archive, run_options.replay = options.archive, options.replay
        apply_project(run_options)
        thread = threading.Thread(target=host.serve, args=[run_options], daemon=True)
        thread.start()
        loop, running = _result(host.ready, host)
        try:
            _interact(host, loop, url)
        finally:
            with contextlib.suppress(RuntimeError):  # it has failed, and ended by itself
                loop.call_soon_threadsafe(running.cancel)
            thread.join()


def _interact(host: _Host, loop: asyncio.AbstractEventLoop, url: str) -> None:
    def wait(work: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(work, loop)
        try:
            return _result(future, host)
        finally:
            future.cancel()

    try:
        response = wait(host.get(url))
    except Failure as failure:
        if (response := failure.response) is None:
            raise CrawlError(f"cannot fetch {url}: {failure}") from None
        say(str(failure), logging.WARNING)

    async def fetch(request: Request | str) -> Any:
        names["response"] = await host.get(request)
        return names["response"]

    names = {"response": response, "fetch": fetch} | host.names()
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline
            import rlcompleter

            readline.set_completer(rlcompleter.Completer(names).complete)
            readline.parse_and_bind("tab: complete")
    else:
        sys.ps1 = sys.ps2 = ""
    say(f'response is {response!r}. Try response.css("title::text").get(), or await fetch(url)')
    _Prompt(names, wait).interact(banner="", exitmsg="")


def _result(future: Future[Any], host: _Host) -> Any:
    futures.wait([future, host.failed], return_when=futures.FIRST_COMPLETED)
    if host.failed.done():
        raise host.failed.result()
    return future.result()
