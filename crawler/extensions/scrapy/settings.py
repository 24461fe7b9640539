"""Maps the Scrapy settings that a project has set to ours, and says what became of each."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any

from scrapy.settings import BaseSettings, Settings, default_settings
from scrapy.utils.misc import load_object

from crawler.config.environment import proxy_variables
from crawler.config.layers import Layer, dotted
from crawler.extensions.scrapy.components import OWN_RETRIES, path_of
from crawler.extensions.scrapy.duplicates import has_own_filter
from crawler.extensions.scrapy.finding import Finding
from crawler.model.errors import UsageError

SAFE_POSTS = "CRAWL_SAFE_POSTS"

NO_SIZE_LIMIT = 2**40
# Patterns of settings that have no effect, with what holds instead. The first match counts.
_WITHOUT_EFFECT = {
    "AUTOTHROTTLE_.*": "the rate falls when a site refuses requests, and not with its latency",
    "RANDOMIZE_DOWNLOAD_DELAY|DOWNLOAD_DELAY_JITTER": "requests are evenly spaced",
    "CONCURRENT_ITEMS": "a page's items pass the pipelines one at a time",
    "RETRY_EXCEPTIONS": "timeouts, DNS failures and broken connections are retried",
    "RETRY_PRIORITY_ADJUST|RETRY_GIVE_UP_LOG_LEVEL": "a retry waits for its backoff, and a "
    "request that is given up is kept as a dead letter",
    "REDIRECT_MAX_TIMES|REDIRECT_PRIORITY_ADJUST": "up to 20 redirects are followed",
    "COOKIES_DEBUG": "cookies are never logged",
    "COMPRESSION_ENABLED": "compressed answers are always asked for, and decoded",
    "ROBOTSTXT_PARSER": "robots.txt is read by RFC 9309",
    "HTTPPROXY_AUTH_ENCODING": "a proxy's password is sent as UTF-8",
    "HTTPCACHE_.*": "the cache is our own, in the store's folder",
    "DOWNLOAD_WARNSIZE": "large answers are not logged",
    "DOWNLOAD_FAIL_ON_DATALOSS": "a body that is cut off is always retried",
    "DOWNLOADER_CLIENT.*|DOWNLOAD_TLS_.*": "TLS is set by the `tls` keys of the config",
    "DOWNLOADER_HTTPCLIENTFACTORY|HTTP2_.*|HTTPX_.*|FTP_.*": "the client is ours; see `http2`",
    "DNS.*|TWISTED_DNS_RESOLVER": "our client resolves and caches names itself",
    "REACTOR_THREADPOOL_MAXSIZE|ASYNCIO_EVENT_LOOP": "the event loop is ours",
    "SCHEDULER_.*|SCRAPER_SLOT_MAX_ACTIVE_SIZE": "the queue is the job's, by priority for "
    "each domain",
    "DUPEFILTER_DEBUG": "duplicates are counted in the summary",
    "JOBDIR": "every run has a job, which `--job NAME` resumes, and `spider.state` is not saved",
    "TELNETCONSOLE_.*|REMOTE_CONTROL_.*": "`crawl status` shows a running crawl",
    "LOGSTATS_INTERVAL|LOG_(?!FORMATTER).*": "the log is ours, on stderr; see -v and --log-format",
    "PLAYWRIGHT_ABORT_REQUEST": "`browser.block` names the resource types that are not fetched",
    "PLAYWRIGHT_.*": "pages are rendered in our own headless Chromium, under `timeout`",
}
_REPLACED_CLASSES = {"SCHEDULER": "the queue is ours", "DOWNLOADER": "the downloader is ours"}


def is_set(settings: BaseSettings, name: str) -> bool:
    """Whether the project, the spider, an add-on or the command has set it."""
    return bool(settings.getpriority(name))


def translate(settings: Settings) -> dict[str, Any]:
    """The settings that the project has set, with our keys."""
    return Translation(settings).ours


class Translation:
    def __init__(self, settings: Settings) -> None:
        self.ours: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self.cache: Any = None
        self._settings = settings
        self._explained: set[str] = set()
        for name, rule in self._rules().items():
            # Scrapy uses the environment's proxy unasked, so no request may go around it.
            if is_set(settings, name) or (name == "HTTPPROXY_ENABLED" and proxy_variables()):
                self._name = name
                self._explained.add(name)
                try:
                    rule(name)
                except (ValueError, TypeError, AttributeError, OverflowError, UsageError) as error:
                    self.findings.append(Finding("stops", f"{name} is not valid: {error}"))
        self._note_the_rest()

    def _rules(self) -> dict[str, Callable[[str], None]]:
        """Where two settings map to one key, the later one wins."""
        flag, number = self._settings.getbool, self._settings.getfloat
        return {
            "USER_AGENT": self._user_agent,
            "ROBOTSTXT_OBEY": lambda name: self._map(flag(name), "robots"),
            "ROBOTSTXT_USER_AGENT": self._robots_agent,
            "CONCURRENT_REQUESTS": lambda name: self._count(name, "concurrency"),
            "CONCURRENT_REQUESTS_PER_DOMAIN": lambda n: self._count(n, "defaults", "concurrency"),
            "CONCURRENT_REQUESTS_PER_IP": self._per_address,
            "DOWNLOAD_DELAY": lambda name: self._map(_rate(number(name)), "defaults", "rate"),
            "AUTOTHROTTLE_ENABLED": self._throttle,
            "DOWNLOAD_SLOTS": self._slots,
            "DOWNLOAD_TIMEOUT": lambda name: self._map(number(name) or "1d", "defaults", "timeout"),
            "DOWNLOAD_MAXSIZE": lambda name: self._map(
                int(number(name)) or NO_SIZE_LIMIT, "defaults", "max_body"
            ),
            "DOWNLOAD_BIND_ADDRESS": self._refuse_any("the system picks the outgoing address"),
            "RETRY_TIMES": lambda name: self._attempts(max(int(number(name)), 0) + 1),
            "RETRY_ENABLED": lambda name: None if flag(name) else self._attempts(1),
            OWN_RETRIES: lambda _: self._attempts(1),
            "RETRY_HTTP_CODES": self._retried_statuses,
            "REDIRECT_ENABLED": lambda name: self._switch(name, "redirects are", "followed"),
            "COOKIES_ENABLED": lambda name: self._switch(name, "cookies are", "kept"),
            "HTTPPROXY_ENABLED": lambda name: self._map(flag(name), "proxies", "from_environment"),
            "HTTPCACHE_ENABLED": self._cache,
            "DOWNLOAD_VERIFY_CERTIFICATES": lambda name: self._map(
                flag(name), "defaults", "tls", "verify"
            ),
            "DOWNLOADER_CLIENT_TLS_CIPHERS": self._old_tls,
            "DOWNLOADER_CLIENT_TLS_METHOD": self._old_tls,
            "DOWNLOAD_TLS_MIN_VERSION": self._old_tls,
            "DOWNLOAD_HANDLERS": self._handlers,
            "DUPEFILTER_CLASS": self._own_filter,
            "PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": lambda name: self._count(name, "browser", "pages"),
            "PLAYWRIGHT_LAUNCH_OPTIONS": self._launch_options,
            "PLAYWRIGHT_CONTEXTS": self._contexts,
            "PLAYWRIGHT_CDP_URL": self._refuse_any("we render only in a browser of our own"),
            "PLAYWRIGHT_CONNECT_URL": self._refuse_any("we render only in a browser of our own"),
            SAFE_POSTS: self._safe_posts,
            **dict.fromkeys(_REPLACED_CLASSES, self._replaced_class),
        }

    def _map(self, value: Any, *path: str) -> None:
        _check(path, json.dumps(value))
        section = self.ours
        for key in path[:-1]:
            section = section.setdefault(key, {})
        section[path[-1]] = value
        shown = f"{value:g}" if isinstance(value, float) else str(value)
        shown = shown.lower() if isinstance(value, bool) else shown
        self.findings.append(Finding("mapped", f"{self._name} is {dotted(path)}: {shown}"))

    def _differs(self, text: str) -> None:
        self.findings.append(Finding("differs", f"{self._name}: {text}"))

    def _stops(self, text: str) -> None:
        self.findings.append(Finding("stops", f"{self._name}: {text}"))

    def _refuse_any(self, why: str) -> Callable[[str], None]:
        def refuse(name: str) -> None:
            if self._settings[name]:
                self._stops(f"{why}. To run without it, add -s {name}=")

        return refuse

    def _switch(self, name: str, subject: str, verb: str) -> None:
        state = verb if self._settings.getbool(name) else f"not {verb}"
        self.findings.append(Finding("mapped", f"{name}: {subject} {state}"))

    def _count(self, name: str, *path: str) -> None:
        if count := self._settings.getint(name):
            self._map(count, *path)
        else:
            self._differs(f"there is always a limit, which is `{dotted(path)}`")

    def _user_agent(self, name: str) -> None:
        if agent := self._settings[name]:
            self._map(agent.decode() if isinstance(agent, bytes) else agent, "user_agent")
        else:
            self._differs("a request without a User-Agent of its own is sent with ours")

    def _per_address(self, name: str) -> None:
        if self._settings.getint(name):
            self._count(name, "defaults", "concurrency")
            self._differs("limits are for each host name, and not for each address")

    def _throttle(self, name: str) -> None:
        if not self._settings.getbool(name):
            self._differs("a site's refusals still lower the rate, unless `adaptive` is false")
            return
        target = math.ceil(self._settings.getfloat("AUTOTHROTTLE_TARGET_CONCURRENCY"))
        most = self.ours.get("defaults", {}).get("concurrency", target)
        self._explained.add("AUTOTHROTTLE_TARGET_CONCURRENCY")
        self._map(min(target, most), "defaults", "concurrency")
        self._map(True, "defaults", "adaptive")
        self._differs(_WITHOUT_EFFECT["AUTOTHROTTLE_.*"])

    def _slots(self, name: str) -> None:
        for host, slot in self._settings.getdict(name).items():
            if not re.fullmatch(r"localhost|[\w-]+(\.[\w-]+)+", host):
                self._differs(f'the slot "{host}" is limited in each process, on top of its hosts')
                continue
            if "delay" in slot:
                self._map(_rate(float(slot["delay"])), "domains", host, "rate")
            if "concurrency" in slot:
                self._map(int(slot["concurrency"]), "domains", host, "concurrency")
            for key in sorted(slot.keys() - {"delay", "concurrency"}):
                self._differs(f'"{key}" has no effect')
            self._differs("a host's subdomains share its limits")

    def _attempts(self, count: int) -> None:
        self._map(count, "defaults", "retry", "max_attempts")

    def _retried_statuses(self, name: str) -> None:
        codes = [int(code) for code in self._settings.getlist(name)]
        self._map([code for code in codes if 400 <= code < 600], "defaults", "retry", "statuses")
        if others := [code for code in codes if not 400 <= code < 600]:
            self._differs(f"only statuses from 400 to 599 are retried, and not {others}")

    def _cache(self, name: str) -> None:
        if not self._settings.getbool(name):
            return
        # Our replays never expire, so a cache that is meant to is revalidated.
        is_for_ever = path_of(self._settings["HTTPCACHE_POLICY"]).endswith(
            ".DummyPolicy"
        ) and not self._settings.getint("HTTPCACHE_EXPIRATION_SECS")
        self.cache, flag = ("replay", "--cache") if is_for_ever else ("revalidate", "--revalidate")
        self._explained |= {"HTTPCACHE_POLICY", "HTTPCACHE_EXPIRATION_SECS"}
        self.findings.append(Finding("mapped", f"{name} is {flag}, with a cache of our own"))

    def _old_tls(self, name: str) -> None:
        if re.search(r"SECLEVEL=[01]|TLSv1(\.[01])?$|!DH\b", str(self._settings[name])):
            self._map(True, "defaults", "tls", "legacy")
        else:
            self._explained.remove(name)

    def _handlers(self, name: str) -> None:
        for scheme, handler in self._settings.getdict(name).items():
            if scheme not in ("http", "https", "data", "file"):
                if handler:
                    self._differs(f"requests for {scheme}: become dead letters")
            elif handler:
                path = path_of(_loaded(handler))
                self.findings.append(Finding("mapped", f"{name}: {path} runs inside our limits"))
            elif scheme.startswith("http"):
                self._stops(f"{scheme} cannot be turned off")

    def _own_filter(self, name: str) -> None:
        _loaded(self._settings[name])
        if has_own_filter(self._settings):
            self._differs(
                "the filter's memory starts over on a resume, and each worker has its own"
            )

    def _robots_agent(self, name: str) -> None:
        if agent := self._settings[name]:
            self._map(agent, "robots_agent")

    def _launch_options(self, name: str) -> None:
        options = self._settings.getdict(name)
        if path := options.get("executable_path"):
            self._map(str(path), "browser", "path")
        self._refuse_browser_proxy(options)
        if others := sorted(options.keys() - {"executable_path", "proxy"}):
            self._differs(f"we start a headless Chromium, without {', '.join(others)}")

    def _contexts(self, name: str) -> None:
        for options in self._settings.getdict(name).values():
            self._refuse_browser_proxy(options)
            self._differs("each named context has its own cookies, but none of these options")

    def _refuse_browser_proxy(self, options: dict[str, Any]) -> None:
        if options.get("proxy"):
            self._stops("pages would not go through its proxy. Move that to `proxies.urls`")

    def _safe_posts(self, name: str) -> None:
        """True for all of the spider's domains, or a list of some."""
        try:
            is_safe = self._settings.getbool(name)
        except (ValueError, TypeError):
            for host in self._settings.getlist(name):
                self._map(True, "domains", host.strip(), "safe_posts")
        else:
            self._map(is_safe, "defaults", "safe_posts")

    def _replaced_class(self, name: str) -> None:
        usual, value = getattr(default_settings, name), self._settings[name]
        if value and (path := path_of(value)) != usual:
            self._stops(
                f"{path} cannot run, as {_REPLACED_CLASSES[name]}. "
                f"To run without it, add -s {name}={usual}"
            )
        elif not value:
            self._differs(_REPLACED_CLASSES[name])

    def _note_the_rest(self) -> None:
        settings, names = self._settings, dict[str, list[str]]()
        for name in sorted(set(settings) - self._explained):
            if not is_set(settings, name):
                continue
            if (why := _why_without_effect(name)) and not _holds_already(settings, name):
                names.setdefault(why, []).append(name)
        for why, listed in names.items():
            verb = "have" if listed[1:] else "has"
            self.findings.append(Finding("differs", f"{', '.join(listed)} {verb} no effect: {why}"))


# These two are cached because `crawl check` asks them the same for thousands of spiders.
@functools.lru_cache(1024)
def _check(path: tuple[str, ...], as_json: str) -> None:
    alone = json.loads(as_json)
    for key in reversed(path):
        alone = {key: alone}
    Layer("here").load(alone)


@functools.lru_cache(1024)
def _why_without_effect(name: str) -> str | None:
    return next((why for names, why in _WITHOUT_EFFECT.items() if re.fullmatch(names, name)), None)


def _holds_already(settings: Settings, name: str) -> bool:
    """Whether the project asks for just what we do."""
    ours = {
        "COMPRESSION_ENABLED": True,
        "DOWNLOAD_FAIL_ON_DATALOSS": True,
        "RANDOMIZE_DOWNLOAD_DELAY": False,
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }
    return name in ours and str(settings[name]).lower() in (
        str(ours[name]).lower(),
        str(int(ours[name])),
    )


def _loaded(component: Any) -> Any:
    try:
        return load_object(component)
    except (ImportError, NameError) as error:
        raise ValueError(f"{path_of(component)} cannot be loaded: {error}") from None


def _rate(delay: float) -> float | str:
    return 1 / delay if delay else "unlimited"
