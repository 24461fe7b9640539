"""Turns off the components of Scrapy, and of its plugins, whose work our engine does."""

from __future__ import annotations

import math
from typing import Any

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name

from crawler.config.models import Config
from crawler.extensions.scrapy.finding import Finding
from crawler.extensions.scrapy.places import JarPlace, RetryPlace
from crawler.extensions.scrapy.playwright_pages import RENDERING
from crawler.extensions.scrapy.reactor import ASYNCIO_REACTOR
from crawler.extensions.scrapy.versions import VERSION

_MIDDLEWARES = "scrapy.downloadermiddlewares."
_RETRY = _MIDDLEWARES + "retry.RetryMiddleware"
_REDIRECT = _MIDDLEWARES + "redirect.RedirectMiddleware"
_COOKIES = _MIDDLEWARES + "cookies.CookiesMiddleware"
OWN_RETRIES = "CRAWL_OWN_RETRIES"  # a subclass has taken the place of RetryMiddleware
_FEED_EXPORTER = "scrapy.extensions.feedexport.FeedExporter"
# For each, the setting that its removal stands for, and what becomes of a subclass of it.
_TAKEN_OVER: dict[str, tuple[str | None, str]] = {
    _MIDDLEWARES + "robotstxt.RobotsTxtMiddleware": (
        "ROBOTSTXT_OBEY",
        "it sees only the requests that our own reading of robots.txt allows",
    ),
    _MIDDLEWARES + "downloadtimeout.DownloadTimeoutMiddleware": (
        None,
        "the timeout that it sets replaces that of the config",
    ),
    _RETRY: ("RETRY_ENABLED", "each of its retries waits for our backoff"),
    _MIDDLEWARES + "httpcompression.HttpCompressionMiddleware": (
        "COMPRESSION_ENABLED",
        "the bodies that it sees are decoded already",
    ),
    _REDIRECT: ("REDIRECT_ENABLED", "a login that its redirects lead to is not known for one"),
    _COOKIES: ("COOKIES_ENABLED", "its jar is not saved with the job"),
    _MIDDLEWARES + "httpproxy.HttpProxyMiddleware": (
        "HTTPPROXY_ENABLED",
        "a proxy that it sets is not one of our pool, so it never rests",
    ),
    _MIDDLEWARES + "httpcache.HttpCacheMiddleware": (
        "HTTPCACHE_ENABLED",
        "it works beside our own cache",
    ),
    _FEED_EXPORTER: (None, "it writes FEEDS itself, so after a resume they may lack items"),
    "scrapy.extensions.throttle.AutoThrottle": (
        "AUTOTHROTTLE_ENABLED",
        "it finds no download slots, so it changes no delay",
    ),
    "scrapy.extensions.spiderstate.SpiderState": (None, "it keeps its state outside the job"),
    "scrapy.extensions.logstats.LogStats": (None, "it logs beside our own progress"),
    "scrapy.extensions.telnet.TelnetConsole": (None, "it finds only part of an engine"),
    "scrapy.extensions.remote_control.RemoteControl": (None, "it finds only part of an engine"),
}
_OWN_DOWNLOADS = "downloads pages itself, outside our limits"
_STOPPING_PLUGINS = {
    "scrapy_splash": "sends every page to Splash, outside its site's limits; use "
    'meta["playwright"]',
    "scrapy_selenium": _OWN_DOWNLOADS + '; use meta["playwright"]',
    "scrapypuppeteer": _OWN_DOWNLOADS + '; use meta["playwright"]',
    "scrapy_redis": "needs its own scheduler; a redis:// `store` shares a job here",
    "frontera": "needs its own scheduler; a redis:// `store` shares a job here",
}
_PROXY_PLUGIN = "picks proxies itself, and cannot change our delays; `proxies` is our own pool"
_DIFFERING_PLUGINS = {
    "rotating_proxies": _PROXY_PLUGIN,
    "scrapy_proxies": _PROXY_PLUGIN,
    "scrapy_crawlera": _PROXY_PLUGIN,
    "scrapy_zyte_smartproxy": _PROXY_PLUGIN,
    "scrapy_deltafetch": "skips known pages, whose items --again would report as removed",
    "scrapy_crawl_once": "skips known pages, whose items --again would report as removed",
}
_SPIDER_ATTRIBUTES = {
    name: name.upper()
    for name in ("user_agent", "download_timeout", "download_maxsize", "download_warnsize")
}
if VERSION < (2, 18):  # later ones make settings of these themselves
    _SPIDER_ATTRIBUTES["download_delay"] = "DOWNLOAD_DELAY"
    _SPIDER_ATTRIBUTES["max_concurrent_requests"] = "CONCURRENT_REQUESTS_PER_DOMAIN"
_LISTS = "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS", "ITEM_PIPELINES"


def take_over(settings: Settings) -> None:
    settings.set("USER_AGENT", Config.model_fields["user_agent"].default, "default")
    dropped = [
        path for path in map(path_of, settings.getdict("ADDONS")) if _is_dropped_plugin(path)
    ]
    kept = {
        key: order
        for key, order in settings.getdict("ADDONS").items()
        if path_of(key) not in dropped
    }
    replace(settings, "ADDONS", kept | {TakeOver: math.inf})
    settings.set("CRAWL_DROPPED_ADDONS", dropped, "default")


class TakeOver:
    """The last add-on, which sees what `from_crawler` and the other add-ons have set."""

    def __init__(self, crawler: Crawler) -> None:
        self._spider = crawler.spider
        self.findings: list[Finding] = []
        self.writes_feeds = self.has_own_retries = self.has_own_redirects = False
        self.has_own_cookies = False
        self.replaced_handlers: list[str] = []

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> TakeOver:
        return cls(crawler)

    def update_settings(self, settings: Settings) -> None:
        self._use_our_reactor(settings)
        self._use_our_client(settings)
        for name, setting in _SPIDER_ATTRIBUTES.items():
            if (value := getattr(self._spider, name, None)) is not None:
                settings.set(setting, value, "spider")
        for path in settings["CRAWL_DROPPED_ADDONS"]:
            self._note_plugin(path)
        active: dict[str, Any] = {}
        for name in _LISTS:
            listed = [*settings.getdict(name + "_BASE").items(), *settings.getdict(name).items()]
            orders = {path_of(key): order for key, order in listed}
            active |= {path_of(key): key for key, _ in listed if orders[path_of(key)] is not None}
            for part in name + "_BASE", name:
                entries = settings.getdict(part).items()
                kept = {_in_place_of(key): order for key, order in entries if _stays(key)}
                replace(settings, part, kept)
        subclassed = self._note_own(active)
        for path, (switch, _) in _TAKEN_OVER.items():
            if switch and path not in active and path not in subclassed:
                replace(settings, switch, False, "spider")
        for path in self.replaced_handlers:
            self._note_handler(path)
        self.writes_feeds = _FEED_EXPORTER in active and _FEED_EXPORTER not in subclassed
        self.has_own_retries = _RETRY in subclassed and _RETRY not in active
        settings.set(OWN_RETRIES, self.has_own_retries, "spider" if self.has_own_retries else 0)
        self.has_own_redirects = _REDIRECT in subclassed and _REDIRECT not in active
        self.has_own_cookies = _COOKIES in subclassed and _COOKIES not in active

    def _use_our_reactor(self, settings: Settings) -> None:
        if (asked := settings["TWISTED_REACTOR"]) != ASYNCIO_REACTOR:
            text = f"TWISTED_REACTOR: the asyncio reactor runs in place of {asked or 'the default'}"
            self.findings.append(Finding("differs", text))
        replace(settings, "TWISTED_REACTOR", ASYNCIO_REACTOR)
        replace(settings, "TWISTED_REACTOR_ENABLED", True)
        replace(settings, "ASYNCIO_EVENT_LOOP", None)

    def _use_our_client(self, settings: Settings) -> None:
        """It takes the place of Scrapy's own handlers for the web, and of scrapy-playwright's."""
        own = settings.getdict("DOWNLOAD_HANDLERS")
        for scheme in "http", "https":
            path = path_of(own.get(scheme) or "")
            if path.startswith(("scrapy.", "scrapy_playwright.")):
                self.replaced_handlers.append(path)
                del own[scheme]
        replace(settings, "DOWNLOAD_HANDLERS", own)
        base = settings.getdict("DOWNLOAD_HANDLERS_BASE")
        replace(settings, "DOWNLOAD_HANDLERS_BASE", {key: base[key] for key in ("data", "file")})

    def _note_own(self, active: dict[str, Any]) -> set[str]:
        """Returns the components of which the project has a subclass."""
        subclassed = set()
        for path, key in active.items():
            self._note_plugin(path)
            if path.startswith("scrapy.") or _is_dropped_plugin(path):
                continue
            try:
                parents = getattr(load_object(key), "__mro__", ())
            except (ImportError, NameError, ValueError) as error:
                self.findings.append(Finding("stops", f"{path} cannot be loaded: {error}"))
                continue
            for parent in map(path_of, parents):
                if parent in _TAKEN_OVER:
                    subclassed.add(parent)
                    name, effect = parent.rpartition(".")[2], _TAKEN_OVER[parent][1]
                    text = f"{path} extends {name}, whose work is ours. It runs, but {effect}"
                    self.findings.append(Finding("differs", text))
        return subclassed

    def _note_handler(self, path: str) -> None:
        if path.startswith("scrapy."):
            self.findings.append(Finding("differs", f"our own client sends in place of {path}"))
        else:
            text = 'DOWNLOAD_HANDLERS: requests with meta["playwright"] use our rendering'
            self.findings += [Finding("mapped", text), RENDERING]

    def _note_plugin(self, path: str) -> None:
        package = path.partition(".")[0]
        if package in _STOPPING_PLUGINS:
            self.findings.append(Finding("stops", f"{package} {_STOPPING_PLUGINS[package]}"))
        elif package in _DIFFERING_PLUGINS:
            self.findings.append(Finding("differs", f"{package} {_DIFFERING_PLUGINS[package]}"))
        elif package == "scrapy_playwright":
            self.findings.append(Finding("mapped", f"{path} is replaced by our rendering"))


def taken_over(crawler: Crawler) -> TakeOver:
    addon = crawler.get_addon(TakeOver)
    assert addon
    return addon


def path_of(component: Any) -> str:
    return component if isinstance(component, str) else global_object_name(component)


def replace(settings: BaseSettings, name: str, value: Any, priority: str = "default") -> None:
    """Set a value whatever the priority of the old one, and also in frozen settings."""
    was_frozen, settings.frozen = settings.frozen, False
    settings.set(name, value, settings.getpriority(name) or priority)
    settings.frozen = was_frozen


def _is_dropped_plugin(path: str) -> bool:
    return path.partition(".")[0] in ("scrapy_playwright", *_STOPPING_PLUGINS)


def _in_place_of(component: Any) -> Any:
    place = {_COOKIES: JarPlace, _RETRY: RetryPlace}.get(path_of(component))
    return path_of(place) if place else component


def _stays(component: Any) -> bool:
    path = path_of(component)
    if path in (_RETRY, _REDIRECT, _COOKIES):
        return True  # they mark the places in the order at which our engine does their work
    return path not in _TAKEN_OVER and not _is_dropped_plugin(path)
