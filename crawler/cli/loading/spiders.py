"""Finds the spider that a command names: a URL, a file, or a name in ./spiders."""

from __future__ import annotations

import contextlib
import inspect
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crawler.cli.loading.importing import FOLDER, import_file
from crawler.extensions.scrapy.signs import is_scrapy_spider
from crawler.model import urls
from crawler.model.errors import CrawlError, UsageError, one_line, suggestion
from crawler.model.masking import MASK, mask_text
from crawler.spider.base import Spider, spider_name

_FILE = re.compile(r"(.*\.py)(?::([\w.-]+))?")

log = logging.getLogger("crawler")


def load_spider(target: str, arguments: dict[str, str]) -> Spider:
    if is_url(target):
        from crawler.extensions.site.spider import SiteSpider

        return SiteSpider(checked_url(target))
    if not names_a_class(target):
        checked_url(target)  # it is a login and a host, and no message may repeat it
    return create(class_of(target), arguments)


def names_a_class(target: str) -> bool:
    is_login = re.fullmatch(r"[^/\\]*:.*@.*", target) and ".py" not in target
    return not (is_login or is_url(target))


def is_file(target: str) -> bool:
    return bool(_FILE.fullmatch(target))


def create(kind: type[Spider], arguments: dict[str, str]) -> Spider:
    for name in arguments:
        if name in ("state", "settings") or callable(getattr(kind, name, None)):
            raise UsageError(f"-a {name}: an argument cannot replace the spider's own `{name}`")
    try:
        return kind(**arguments)
    except CrawlError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise UsageError(f"{error}; arguments are given as -a name=value") from None
        raise UsageError(f"cannot create {kind.__name__}: {one_line(error)}") from error


def is_url(target: str) -> bool:
    return "://" in target or bool(re.match(r"https?:", target, re.IGNORECASE))


def checked_url(text: str) -> str:
    if url := urls.clean_with_route(text):
        return url
    hint = ", with any / ? or # in a password as %2F, %3F or %23" if "@" in text else ""
    shown = mask_text(re.sub(r"^(\w+:/+)?.*@", rf"\1{MASK}@", text, flags=re.DOTALL))
    raise UsageError(f"{shown} is not a valid URL; write it as https://shop.example/{hint}")


@dataclass
class Found:
    """What the files under ./spiders hold: our spiders, and Scrapy's."""

    spiders: list[tuple[Path, Any]] = field(default_factory=list)
    broken: dict[Path, UsageError] = field(default_factory=dict)

    def named(self, name: str) -> list[tuple[Path, type[Spider]]]:
        """A spider that was ported takes the place of the Scrapy spider of its name."""
        same = [(path, kind) for path, kind in self.spiders if spider_name(kind) == name]
        return [one for one in same if issubclass(one[1], Spider)] or same

    def has_broken(self, name: str) -> bool:
        return FOLDER / f"{name}.py" in self.broken

    def choose(self, name: str) -> type[Spider]:
        same = self.named(name)
        if len(same) == 1:
            return same[0][1]
        places = ", ".join(f"{path}:{kind.__name__}" for path, kind in same)
        raise UsageError(
            f'{len(same)} spiders are named "{name}" ({places}); rename one, or run it by its file'
        )

    def errors(self) -> list[UsageError]:
        """The broken files, and the names that cannot be run."""
        errors = list({str(error): error for error in self.broken.values()}.values())
        uses = Counter(spider_name(kind) for _, kind in self.spiders)
        for name in (name for name, count in uses.items() if count > 1):
            try:
                self.choose(name)
            except UsageError as error:
                errors.append(error)
        return errors


def find_spiders(without: Collection[Path] = ()) -> Found:
    """Import every spider file."""
    found = Found()
    for path in _spider_files():
        if without and path.absolute() in without:
            continue
        try:
            with contextlib.redirect_stdout(sys.stderr):  # stdout may be for items
                found.spiders += [(path, kind) for kind in spiders_in(path)]
        except UsageError as error:
            found.broken[path] = error
    return found


def _spider_files() -> Iterator[Path]:
    for folder, inner, names in os.walk(FOLDER):
        is_environment = "pyvenv.cfg" in names
        inner[:] = [] if is_environment else sorted(one for one in inner if one[0] not in "_.")
        for name in sorted(names):
            if name == "__init__.py" or (name.endswith(".py") and name[0] not in "_."):
                yield Path(folder, name)


def spiders_in(path: Path) -> list[Any]:
    """The spiders that a file defines, without those that only serve others as a base."""
    module = import_file(path)
    classes = dict.fromkeys(filter(inspect.isclass, vars(module).values()))
    defined = [kind for kind in classes if kind.__module__ == module.__name__]
    if not (kinds := [kind for kind in defined if issubclass(kind, Spider)]):
        return [kind for kind in defined if is_scrapy_spider(kind) and getattr(kind, "name", None)]
    return [k for k in kinds if "name" in vars(k) or not any(k in o.__mro__[1:] for o in kinds)]


def class_of(target: str, every: Found | None = None) -> type[Spider]:
    if found := _FILE.fullmatch(target):
        return _from_file(Path(found[1]), found[2])
    every = every or find_spiders()
    if own_fault := every.broken.get(FOLDER / f"{target}.py"):
        raise own_fault
    if every.named(target):
        for error in every.broken.values():
            log.warning("%s", error)
        return every.choose(target)
    names = {spider_name(kind) for _, kind in every.spiders}
    refuse_bare_host(target)
    message = f'there is no spider "{target}" in ./{FOLDER}{suggestion(target, names)}'
    if every.broken:
        likeliest = min(every.broken, key=lambda path: path.stem != target)
        text = "\n".join([message, *dict.fromkeys(map(str, every.broken.values()))])
        raise UsageError(text) from every.broken[likeliest].__cause__
    raise UsageError(message if names else f"{message}; `crawl init DIR` writes a project")


def refuse_bare_host(target: str) -> None:
    if re.fullmatch(r"[\w-]+(\.[\w-]+)+(:\d+)?(/.*)?|localhost\b.*", target):
        raise UsageError(f'there is no spider "{target}"; for a site, write https://{target}')


def _from_file(path: Path, name: str | None) -> type[Spider]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    kinds: list[type[Spider]] = spiders_in(path)
    names = [spider_name(kind) for kind in kinds]
    chosen = [kind for kind in kinds if name in (None, spider_name(kind), kind.__name__)]
    if len(chosen) == 1:
        return chosen[0]
    if not kinds:
        raise UsageError(f"{path} defines no subclass of crawler.Spider, nor a named Scrapy spider")
    if name:
        raise UsageError(f'{path} has no spider "{name}"{suggestion(name, names)}')
    raise UsageError(f"{path} has several spiders ({', '.join(names)}); write {path}:{names[0]}")
