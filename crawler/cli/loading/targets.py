"""Makes the spider that a command names, whether it is ours or Scrapy's."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from crawler.cli.loading import spiders as loading
from crawler.cli.loading.importing import FOLDER
from crawler.cli.loading.spiders import Found, find_spiders
from crawler.cli.options import scrapy_settings
from crawler.cli.terminal import log, show_scrapy_logs
from crawler.extensions.scrapy import reactor
from crawler.extensions.scrapy.signs import (
    in_project,
    is_bridge,
    is_scrapy_spider,
    need_extra,
    project_folder,
)
from crawler.model.errors import UsageError, suggestion
from crawler.spider.base import Spider, spider_name

if TYPE_CHECKING:
    from scrapy.settings import Settings

    from crawler.engine.options import RunOptions
    from crawler.extensions.scrapy.bridge import Bridge
    from crawler.extensions.scrapy.project import ProjectSpiders


def load_target(target: str, arguments: dict[str, str], options: Namespace) -> Spider:
    if not loading.names_a_class(target):
        return loading.load_spider(target, arguments)
    reactor.install_on_import()
    kind: Any = _class_in_project(target, options) if in_project() else loading.class_of(target)
    if not is_scrapy_spider(kind):
        return loading.create(kind, arguments)
    settings = open_project(options)
    from crawler.extensions.scrapy.project import make_bridge

    if log.isEnabledFor(logging.DEBUG):
        for name in kind.name, kind.__module__.partition(".")[0]:
            logging.getLogger(name or kind.__name__).setLevel(logging.DEBUG)
    return make_bridge(kind, settings, arguments)


def apply_project(run_options: RunOptions) -> None:
    """Give a Scrapy spider's run its feeds and limits, or refuse what stops it."""
    if is_bridge(run_options.spider):
        from crawler.extensions.scrapy.findings import apply_to_run

        apply_to_run(cast("Bridge", run_options.spider), run_options)


def without_feeds(spider: Spider, outputs: list[str]) -> list[str]:
    """The outputs that are ours. A Scrapy spider takes those in its own formats as feeds."""
    if not is_bridge(spider):
        return outputs
    from crawler.extensions.scrapy.findings import take_feeds

    return take_feeds(cast("Bridge", spider), outputs)


def load_without_outputs(target: str, options: Namespace) -> Spider:
    """Opening a Scrapy pipeline or feed often empties the file or table that it writes."""
    settings = [*options.settings, "ITEM_PIPELINES={}", "FEEDS={}", "FEED_URI="]
    return load_target(target, {}, Namespace(**vars(options) | {"settings": settings}))


def open_project(options: Namespace) -> Settings:
    """Get ready to run Scrapy's code in this process, and give the project's settings."""
    need_extra()
    from crawler.extensions.scrapy import project

    show_scrapy_logs()
    return project.project_settings(scrapy_settings(options))


def every_spider(options: Namespace) -> Found:
    """Those of ./spiders, and those of the Scrapy project that we are in."""
    reactor.install_on_import()
    if not in_project():
        return find_spiders()
    try:
        theirs = _project_spiders(options)
    except UsageError as error:
        found = find_spiders()
        if all(str(error) != str(other) for other in found.broken.values()):
            found.broken[Path("scrapy.cfg")] = error
        return found
    kinds = [kind for _, kind in sorted(theirs.by_name.items())]
    found = _own_spiders(theirs)
    found.spiders += [(_file_of(kind), kind) for kind in kinds]
    found.broken |= {Path(name): error for name, error in theirs.broken.items()}
    for kind in theirs.hidden:
        _warn_of_clash(kind, theirs)
    return found


def _class_in_project(target: str, options: Namespace) -> Any:
    if (folder := project_folder()) and str(folder) not in sys.path:
        sys.path.append(str(folder))
    if loading.is_file(target):
        return loading.class_of(target)
    # Ours come first, and need no Scrapy. Inside the project's package, ./spiders is Scrapy's.
    if not Path("__init__.py").exists():
        own = find_spiders()
        if own.has_broken(target) or any(issubclass(k, Spider) for _, k in own.named(target)):
            return loading.class_of(target, own)
    theirs = _project_spiders(options)
    if target in theirs.by_name:
        for error in theirs.broken.values():
            log.warning("%s", error)
        for kind in theirs.hidden:
            if kind.name == target:
                _warn_of_clash(kind, theirs)
        return theirs.by_name[target]
    own = _own_spiders(theirs)
    if own.named(target) or not (theirs.by_name or theirs.broken):
        return loading.class_of(target, own)
    loading.refuse_bare_host(target)
    names = [*theirs.by_name, *(spider_name(kind) for _, kind in own.spiders)]
    if not (hint := suggestion(target, names)).startswith("; did") and len(names) > 20:
        hint = "; `crawl list` names them"
    errors = [theirs.broken[name] for name in sorted(theirs.broken, key=lambda n: target not in n)]
    lines = [f'there is no spider "{target}" in this Scrapy project{hint}', *map(str, errors)]
    raise UsageError("\n".join(lines)) from (errors[0].__cause__ if errors else None)


def _project_spiders(options: Namespace) -> ProjectSpiders:
    settings = open_project(options)
    from crawler.extensions.scrapy.project import project_spiders

    return project_spiders(settings)


def _own_spiders(theirs: ProjectSpiders) -> Found:
    """What ./spiders holds besides the project's modules, which are not imported twice."""
    if not FOLDER.is_dir():
        return Found()
    modules = [kind.__module__ for kind in (*theirs.by_name.values(), *theirs.hidden)]
    root = project_folder() or Path.cwd()
    taken = {root / f"{name.replace('.', '/')}.py" for name in (*modules, *theirs.broken)}
    return find_spiders(without=taken)


def _file_of(kind: type) -> Path:
    name = getattr(sys.modules.get(kind.__module__), "__file__", None) or kind.__module__
    return Path(name.removeprefix(f"{Path.cwd() / '_'}"[:-1]))


def _warn_of_clash(hidden: Any, theirs: ProjectSpiders) -> None:
    text = 'several spiders are named "%s"; that name runs the one in %s, and not that in %s'
    log.warning(text, hidden.name, _file_of(theirs.by_name[hidden.name]), _file_of(hidden))
