"""From the common flags to settings and a job, and back to a command that a person can type."""

from __future__ import annotations

import contextlib
import re
import shlex
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path

from crawler.cli.terminal import say
from crawler.config.models import POSTGRES_SCHEMES
from crawler.config.settings import DEFAULT_FILE, Sources
from crawler.extensions.scrapy.signs import (
    class_name,
    in_project,
    is_bridge,
    is_only_scrapys,
    is_scrapy_setting,
)
from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.model.masking import MASK, mask_text, mask_value
from crawler.spider.base import Spider
from crawler.store.catalog import open_job
from crawler.store.protocol import Store


def sources_of(options: Namespace, spider: Spider | None = None) -> Sources:
    default = DEFAULT_FILE if DEFAULT_FILE.exists() else None
    settings = [*options.settings, *(["defaults.render=true"] if options.render else [])]
    settings += [f"cookies_file={options.cookies}"] if options.cookies else []
    # A run learns whose its spider is only after it has looked for its job.
    if is_bridge(spider) if spider else ("target" in options or in_project()):
        settings = [pair for pair in settings if not is_only_scrapys(pair.partition("=")[0])]
    sources = Sources(Path(options.config) if options.config else default, settings)
    if spider:
        sources.spider, sources.spider_name = spider.settings, class_name(spider)
    return sources


def scrapy_settings(options: Namespace) -> dict[str, str]:
    """The `-s` options that have Scrapy's upper-case names."""
    pairs = [pair.partition("=") for pair in options.settings]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError("-s takes key=value, such as -s DOWNLOAD_DELAY=0.5")
    return {name: value for name, _, value in pairs if is_scrapy_setting(name)}


@contextlib.asynccontextmanager
async def chosen_job(options: Namespace, to_write: bool = False) -> AsyncIterator[Store]:
    async with open_job(sources_of(options).store(), options.job, to_write) as store:
        if options.job is None:
            say(f"The latest job is {store.name}")
        yield store


def job_flags(options: Namespace, job: str) -> str:
    """The flags that lead another command to this job."""
    words = ["--job", job, *(["-c", options.config] if options.config else [])]
    for setting in options.settings:
        words += ["-s", _masked(setting)] if setting.startswith("store=") else []
    return shlex.join(words + _directory_flag(options))


def _directory_flag(options: Namespace) -> list[str]:
    return ["-C", options.directory] if options.directory else []


def from_here(command: str | None, options: Namespace) -> str | None:
    """A job's stored command, for a user who reached its folder with -C."""
    if not (command and options.directory):
        return command
    words = shlex.split(command)
    if "-C" in words:
        del words[words.index("-C") : words.index("-C") + 2]
    return shlex.join(words + _directory_flag(options))


def resume_command(options: Namespace, job: str) -> str:
    """The job itself has the spider's arguments."""
    targets = [options.target, *options.more_urls]
    has_secret = any(map(_has_secret, targets))  # then they are left to the job, too
    words = ["crawl", "run", *([] if has_secret else targets), "--job", job]
    words += options.site.words() if options.site else []
    words += ["-c", options.config] if options.config else []
    for setting in options.settings:
        words += ["-s", _masked(setting)]
    if options.max_depth is not None:
        words += ["--max-depth", str(options.max_depth)]
    if options.cache:
        words.append("--cache" if options.cache == "replay" else "--revalidate")
    words += ["--archive", options.archive] if options.archive else []
    words += [word for name in options.replay for word in ("--replay", name)]
    if options.render:
        words.append("--render")
    words += ["--cookies", options.cookies] if options.cookies else []
    words += _directory_flag(options)
    words += [word for name in options.output for word in ("-o", _masked_output(name))]
    words += ["--again"] if options.again else []
    words += [word for name in options.changes for word in ("--changes", _masked_output(name))]
    return shlex.join(words + (["--workers", str(options.workers)] if options.workers else []))


def refuse_mistakes(options: Namespace) -> None:
    outputs = {Path(name).resolve() for name in options.output}
    for name in options.changes:
        if Path(name).resolve() in outputs:
            raise UsageError(f"{_masked_output(name)} cannot hold both the items and the changes")
    for word in options.target, *options.more_urls, *options.arg, *options.settings:
        if f"={MASK}" in word or f"//{MASK}@" in word:
            raise UsageError(f"{word}: {MASK} stands for a hidden value; type the real one")
    for name in *options.output, *options.changes:
        if "://" in name and (f"={MASK}" in name or f"{MASK}@" in name):
            raise UsageError(f"{MASK} in an output stands for a hidden value; type the real one")
    for pair in options.arg:
        if Path(pair.partition("=")[2]).absolute() in outputs:
            raise UsageError(f"-a {pair} is also the output, which would replace it")


def _has_secret(target: str) -> bool:
    return any(mask_text(text) != text for text in (target, urls.clean(target) or ""))


def _masked_output(name: str) -> str:
    url, mark, table = name.partition("#")
    has_secret = name.startswith(POSTGRES_SCHEMES) and re.search(r"//[^/]*:[^/]*@|password=", url)
    return mask_text(url) + mark + table if has_secret else name


def _masked(pair: str) -> str:
    name, _, value = pair.partition("=")
    if is_scrapy_setting(name) and name.endswith(("_ENABLED", "_DEBUG", "_KEY")):
        return f"{name}={MASK}" if name.endswith("_KEY") else pair
    return f"{name}={mask_value(name, value)}"
