"""Reads a Scrapy project's settings and spiders, and makes a bridge for one of them."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import scrapy
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import SpiderLoader
from scrapy.utils.misc import load_object
from scrapy.utils.project import ENVVAR, get_project_settings
from scrapy.utils.spider import iter_spider_classes

from crawler.extensions.scrapy import internals, reactor
from crawler.extensions.scrapy.bridge import Bridge
from crawler.extensions.scrapy.components import take_over
from crawler.extensions.scrapy.settings import translate
from crawler.model.errors import CrawlError, UsageError, one_line


def project_settings(overrides: Mapping[str, Any]) -> Settings:
    """Those of the project that we are in, if any, under those that the user gives."""
    reactor.install_on_import()
    was_set = ENVVAR in os.environ
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout may be for items
            settings = get_project_settings()
        settings.setdict(dict(overrides), "cmdline")
    except Exception as error:
        raise UsageError(f"cannot read the Scrapy settings: {one_line(error)}") from error
    finally:
        if not was_set:  # or a program's next crawl, in another project, would get these
            os.environ.pop(ENVVAR, None)
    return settings


@dataclass
class ProjectSpiders:
    """A project's spiders by name, and the errors of its modules that cannot be imported."""

    by_name: dict[str, type[scrapy.Spider]] = field(default_factory=dict)
    broken: dict[str, UsageError] = field(default_factory=dict)
    hidden: list[type[scrapy.Spider]] = field(default_factory=list)  # by a later one of that name


def project_spiders(settings: Settings) -> ProjectSpiders:
    found = ProjectSpiders()
    with contextlib.redirect_stdout(sys.stderr):
        try:
            if (own := load_object(settings["SPIDER_LOADER_CLASS"])) is not SpiderLoader:
                loader = own.from_settings(settings.frozencopy())
                return ProjectSpiders({name: loader.load(name) for name in loader.list()})
        except Exception as error:
            raise UsageError(f"SPIDER_LOADER_CLASS failed: {one_line(error)}") from error
        # Scrapy's own loader ends at the first broken module, and hides all that come after it.
        for name in settings.getlist("SPIDER_MODULES"):
            for module in _modules(name, found.broken):
                for kind in iter_spider_classes(module):
                    if (earlier := found.by_name.get(kind.name, kind)) is not kind:
                        found.hidden.append(earlier)
                    found.by_name[kind.name] = kind
    return found


def _modules(name: str, broken: dict[str, UsageError]) -> Iterator[ModuleType]:
    try:
        __import__(name)
    except (Exception, SystemExit) as error:
        broken[name] = UsageError(f"cannot import {name}: {one_line(error)}")
        broken[name].__cause__ = error
        return
    yield (module := sys.modules[name])
    for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
        yield from _modules(f"{name}.{inner.name}", broken)


def make_bridge(kind: type[scrapy.Spider], settings: Settings, arguments: dict[str, Any]) -> Bridge:
    reactor.install()
    try:
        crawler = Crawler(kind, settings)
        take_over(crawler.settings)
        internals.create_spider(crawler, arguments)
        return Bridge(crawler, translate(crawler.settings))
    except CrawlError:
        raise
    except Exception as error:
        hint = "; arguments are given as -a name=value" if needs_arguments(error) else ""
        raise UsageError(f"cannot create {kind.__name__}: {one_line(error)}{hint}") from error


def needs_arguments(error: BaseException | None) -> bool:
    return isinstance(error, TypeError) and "__init__() missing" in str(error)
