"""Finds the spider that a command names: a URL, a file, or a name in ./spiders."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

from crawler import urls
from crawler.errors import CrawlError, UsageError, one_line, suggestion
from crawler.masking import mask_text
from crawler.spider import Spider, spider_name
from crawler.spiders.site import SiteSpider

FOLDER = Path("spiders")


def load_spider(target: str, arguments: dict[str, str]) -> Spider:
    if "://" in target or re.match(r"https?:", target, re.IGNORECASE):
        if arguments:
            raise UsageError("the site spider takes no -a arguments")
        return SiteSpider(checked_url(target))
    kind = _class_of(target)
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


def checked_url(text: str) -> str:
    if url := urls.clean(text):
        return url
    raise UsageError(f"{mask_text(text)} is not a valid URL; write it as https://shop.example/")


def spider_files() -> list[Path]:
    return [path for path in sorted(FOLDER.glob("*.py")) if path.name[0] not in "_."]


def spiders_in(path: Path) -> list[type[Spider]]:
    """The spiders that a file defines, without those that only serve others as a base."""
    module = _import(path)
    kinds = [
        kind
        for kind in dict.fromkeys(filter(inspect.isclass, vars(module).values()))
        if issubclass(kind, Spider) and kind.__module__ == module.__name__
    ]
    return [k for k in kinds if "name" in vars(k) or not any(k in o.__mro__[1:] for o in kinds)]


def _class_of(target: str) -> type[Spider]:
    if found := re.fullmatch(r"(.*\.py)(?::([\w.-]+))?", target):
        return _from_file(Path(found[1]), found[2])
    names, fault = [], None
    # Its own file first, so that another spider's broken file does not get in the way.
    for path in sorted(spider_files(), key=lambda path: path.stem != target):
        try:
            kinds = spiders_in(path)
        except UsageError as error:
            if path.stem == target:
                raise
            fault = fault or error
            continue
        for kind in kinds:
            if spider_name(kind) == target:
                return kind
            names.append(spider_name(kind))
    if re.fullmatch(r"[\w-]+(\.[\w-]+)+(:\d+)?(/.*)?|localhost\b.*", target):
        raise UsageError(f'there is no spider "{target}"; for a site, write https://{target}')
    message = f'there is no spider "{target}" in ./{FOLDER}{suggestion(target, names)}'
    if fault:
        raise UsageError(f"{message}\n{fault}") from fault.__cause__
    raise UsageError(message if names else f"{message}; `crawl init DIR` writes a project")


def _from_file(path: Path, name: str | None) -> type[Spider]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    kinds = spiders_in(path)
    names = [spider_name(kind) for kind in kinds]
    chosen = [kind for kind in kinds if name in (None, spider_name(kind), kind.__name__)]
    if len(chosen) == 1:
        return chosen[0]
    if not kinds:
        raise UsageError(f"{path} defines no subclass of crawler.Spider")
    if name:
        raise UsageError(f'{path} has no spider "{name}"{suggestion(name, names)}')
    raise UsageError(f"{path} has several spiders ({', '.join(names)}); write {path}:{names[0]}")


def _import(path: Path) -> ModuleType:
    folder = path.resolve().parent
    is_package = (folder / "__init__.py").exists()
    # At the end of the path, so that a spider called `email.py` hides nothing.
    for place in map(str, (folder.parent if is_package else folder, Path.cwd())):
        if place not in sys.path:
            sys.path.append(place)
    try:
        if is_package:
            return importlib.import_module(f"{folder.name}.{path.stem}")
        name = f"crawl_spider_{path.stem}"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except Exception as error:
        raise UsageError(f"cannot import {path}: {one_line(error)}") from error
