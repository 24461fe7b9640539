"""The settings in force: every layer merged, for the whole crawl and for each domain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from crawler.config.environment import NoProxy, environment_proxy, proxy_variables
from crawler.config.layers import KeyPath, Layer, dotted, file_layer, option_layer
from crawler.config.models import Config, DomainSettings, ProxySettings
from crawler.config.parameters import IgnoredParameters
from crawler.config.proxy_list import Proxy, named, read_proxies
from crawler.config.tls import TlsFileError
from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.model.extras import need_extra
from crawler.model.masking import mask_data

DEFAULT_FILE = Path("config.yaml")


@dataclass(frozen=True)
class Route:
    """The proxies that a domain goes through. With none it goes direct."""

    proxies: tuple[Proxy, ...]
    cooldown: float
    rotating: bool
    from_environment: bool = False

    @cached_property
    def headers(self) -> list[tuple[tuple[str, str], ...]]:
        """The different sets of headers that its proxies add."""
        return sorted({proxy.headers for proxy in self.proxies if proxy.headers})


@dataclass
class Sources:
    """Where settings come from, so that they can be read again."""

    file: Path | None = None
    options: list[str] = field(default_factory=list)
    given: Mapping[str, Any] | None = None  # stands in for the file, in a program
    spider: Mapping[str, Any] = field(default_factory=dict)
    spider_name: str = "the spider"

    def load(self) -> Settings:
        return Settings(*self._layers())

    def store(self) -> str:
        """Where jobs are. Reading one must not hang on a proxy list."""
        return self._only("store").store

    def csv_formula_guard(self) -> bool:
        return self._only("csv_formula_guard").csv_formula_guard

    def _only(self, key: str) -> Config:
        layers = [{key: one.data[key]} for one in self._layers() if key in one.data]
        return Config.model_validate(_merge(layers))

    def _layers(self) -> tuple[Layer, Layer, Layer]:
        return (
            file_layer(self.file) if self.file else Layer("config").load(self.given),
            Layer(f"{self.spider_name}.settings").load(self.spider),
            option_layer(self.options),
        )


class Settings:
    def __init__(self, file: Layer, spider: Layer, options: Layer) -> None:
        self._layers = file, spider, options
        merged = _merge([layer.data for layer in self._layers])
        entries = merged.pop("domains", {})
        self.config = Config.model_validate(merged)
        self.entries = {
            name: DomainSettings.model_validate(_merge([data for *_, data in self._sections(name)]))
            for name in entries
        }
        sections = {"": self.config.defaults, **self.entries}
        self.limits_pages = any(limits.max_pages for limits in sections.values())
        globs = {name: tuple(limits.ignore_params) for name, limits in sections.items()}
        rules = {own: IgnoredParameters(own) for own in set(globs.values()) if own}
        self.ignores_params = bool(rules)
        self._ignored = {name: rules.get(own) for name, own in globs.items()}
        self._lists: dict[str, list[Proxy]] = {}
        routes = {name: self._route(name) for name in (None, *self.entries)}
        names = named(proxy for route in dict.fromkeys(routes.values()) for proxy in route.proxies)
        self.proxies = list(names.values())
        with_names = {
            route: replace(route, proxies=tuple(names[one] for one in dict.fromkeys(route.proxies)))
            for route in dict.fromkeys(routes.values())
        }
        self._routes = {name: with_names[route] for name, route in routes.items()}
        self._direct = Route((), self._routes[None].cooldown, False)
        self.no_proxy = NoProxy()
        self._tls_files = {path for name in ("*", *self.entries) for path in self._load_tls(name)}
        if any(limits.http2 for limits in sections.values()):
            need_extra("`http2: true`", "http2", "jh2")

    @cached_property
    def agent_token(self) -> str:
        """The name by which robots.txt knows us: `Bot` in `Mozilla/5.0 (compatible; Bot/1)`."""
        agent = self.config.robots_agent or self.config.user_agent
        words = (agent.partition("compatible;")[2] or agent).replace("/", " ").split()
        return words[0].strip(";)") if words else "*"

    @property
    def files(self) -> list[Path]:
        """The proxy lists, certificates and keys that were read."""
        return [Path(name) for name in (*self._lists, *self._tls_files)]

    @property
    def renders(self) -> bool:
        """Whether some domain's pages are rendered without a request's asking for it."""
        return any(limits.render for limits in (self.config.defaults, *self.entries.values()))

    @property
    def unused_proxy_notice(self) -> str | None:
        """What to tell a user whose environment names a proxy, if the config says nothing of it."""
        is_decided = (
            self._routes[None].proxies
            or "from_environment" in self.config.proxies.model_fields_set
            or any(route.from_environment for route in self._routes.values())
        )
        if is_decided or not (names := proxy_variables()):
            return None
        return (
            f"{' and '.join(names)} {'are' if names[1:] else 'is'} set but not used. Set "
            "`proxies.from_environment` to true to use that proxy, or to false to hide this line"
        )

    def domain_of(self, host: str) -> str:
        """The name of the bucket and breaker that a host uses."""
        if self.entries:
            for name in urls.with_parents(host):
                if name in self.entries:
                    return name
        return host

    def limits(self, domain: str) -> DomainSettings:
        return self.entries.get(domain) or self.config.defaults

    def page_url(self, url: str, render: object) -> str:
        """A clean URL keeps its route only if a browser will be there to follow it."""
        if render is None:
            render = self.limits(self.domain_of(urls.locate(url)[1])).render
        return url if render else url.partition("#")[0]

    def without_ignored(self, url: str) -> str:
        """A URL without its domain's `ignore_params`. Text that is no URL stays as it is."""
        if not self.ignores_params or ("?" not in url and ";" not in url):
            return url
        if (parsed := urls.parse(url)) is None:
            return url
        domain = self.domain_of(parsed.hostname.rstrip(".")) if self.entries else ""
        ignored = self._ignored.get(domain, self._ignored[""])
        return ignored.strip(url) if ignored else url

    def route(self, domain: str) -> Route:
        route = self._routes.get(domain) or self._routes[None]
        return self._direct if route.from_environment and self.no_proxy.covers(domain) else route

    def shown(self, domain: str) -> dict[str, Any]:
        """A domain's settings as JSON, without secrets."""
        shown: dict[str, Any] = mask_data(self.limits(domain).model_dump(mode="json"))
        route = self.route(domain)
        count = len(route.proxies)
        shown["proxies"] = {"count": count, "cooldown": route.cooldown, "rotating": route.rotating}
        if route.from_environment:
            shown["proxies"]["from_environment"] = True
        return shown

    def source_of(self, path: KeyPath, domain: str | None = None) -> str | None:
        """Where a key was set, or None for a built-in default. A domain's keys take `domain`."""
        sections: Iterator[tuple[Layer, KeyPath, dict[str, Any]]]
        sections = self._sections(domain) if domain else ((x, (), x.data) for x in self._layers)
        for layer, prefix, data in reversed(list(sections)):
            if _holds(data, path):
                return Layer.where(layer, (*prefix, *path))
        return None

    def _sections(self, domain: str) -> Iterator[tuple[Layer, KeyPath, dict[str, Any]]]:
        """What each layer says about a domain, weakest first."""
        file, spider, options = self._layers
        general, own = ("defaults",), ("domains", domain)
        order = (file, general), (spider, general), (spider, own), (file, own)
        for layer, path in (*order, (options, general), (options, own)):
            section = layer.data.get(path[0], {})
            yield layer, path, section.get(domain, {}) if path is own else section

    def _load_tls(self, domain: str) -> list[str]:
        """Read a domain's TLS files now, so that a bad one is an error in the config."""
        limits = self.limits(domain)
        tls = limits.tls
        try:
            _ = tls.context, limits.http2 and tls.http2_context
        except TlsFileError as error:
            where = self.source_of(("tls", error.key), domain)
            raise UsageError(f"{where}: tls.{error.key}: {error}") from None
        return list(tls.files.values())

    def _route(self, domain: str | None) -> Route:
        shared, own = self.config.proxies, self.limits(domain or "").proxies
        changed = own.model_fields_set if own else set()

        def chosen(*keys: str) -> ProxySettings:
            return own if own and changed.intersection(keys) else shared

        cooldown, listed = chosen("cooldown").cooldown, chosen("urls", "file")
        if own and own.direct:
            return Route((), cooldown, False)
        if own and own.from_environment:
            listed = own  # so the shared list does not stand in its way
        if listed.file and listed.file not in self._lists:
            self._lists[listed.file] = read_proxies(Path(listed.file))
        proxies = (*listed.urls, *self._lists.get(listed.file or "", ()))
        if not proxies and listed.from_environment and chosen("from_environment").from_environment:
            proxy = environment_proxy()
            rotating = bool(proxy) and chosen("rotating").rotating
            return Route((proxy,) if proxy else (), cooldown, rotating, from_environment=True)
        if listed is own and not proxies:
            place = dotted(("domains", domain) if domain else ("defaults",))
            raise UsageError(f"{place}.proxies lists no proxy; to go direct, write `proxies: none`")
        return Route(proxies, cooldown, bool(proxies) and chosen("rotating").rotating)


def _holds(data: Any, path: KeyPath) -> bool:
    return not path or (
        isinstance(data, dict) and path[0] in data and _holds(data[path[0]], path[1:])
    )


def _merge(layers: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        if "max_attempts" in layer and "schedule" not in layer:
            merged.pop("schedule", None)  # or a weaker schedule would set the attempts
        for key, value in layer.items():
            if isinstance(value, dict):
                below = merged.get(key)
                value = _merge([below if isinstance(below, dict) else {}, value])
            merged[key] = value
    return merged
