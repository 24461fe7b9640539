"""A job keeps its TARGET, `-a` arguments and site flags, so that a resume needs only its name."""

from __future__ import annotations

import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path

import msgspec
from msgspec import Struct

from crawler.cli.loading.spiders import is_url
from crawler.cli.loading.targets import load_target
from crawler.cli.options import refuse_mistakes, sources_of
from crawler.cli.site_flags import SiteFlags, site_flags, with_flags
from crawler.cli.terminal import say
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, UsageError
from crawler.model.masking import mask_value, printable
from crawler.spider.base import Spider
from crawler.store.catalog import open_catalog, open_job
from crawler.store.facts import Facts, read_facts
from crawler.store.protocol import Lost


class Invocation(Struct):
    """Which spider a run has, and with what."""

    target: str
    arguments: dict[str, str]
    kept: dict[str, str] | None = None  # the job's arguments before this run
    site: SiteFlags | None = None  # if the target is a URL, or a SiteSpider with flags
    kept_site: SiteFlags | None = None
    cookies: str | None = None

    @property
    def facts(self) -> Facts:
        site = encode(self.site) if self.site else None
        target, arguments = json.dumps(self.target), json.dumps(self.arguments)
        return Facts(target=target, arguments=arguments, site=site, cookies=self.cookies)

    def point_out_changes(self) -> None:
        for note in self.site.changes_from(self.kept_site) if self.site and self.kept_site else ():
            say(note, logging.WARNING)
        for name, value in self.arguments.items():
            if self.kept is not None and (old := self.kept.get(name)) != value:
                had = f"no -a {name}" if old is None else _shown({name: old})
                text = f"The job had {had}, and goes on with {_shown({name: value})}"
                same = had == _shown({name: value})
                say(f"-a {name} has a new value" if same else text, logging.WARNING)


def _shown(arguments: dict[str, str]) -> str:
    pairs = (f"{name}={mask_value(name, value)}" for name, value in arguments.items())
    return printable(" ".join(f"-a {shlex.quote(pair)}" for pair in pairs))


async def invoke(options: Namespace) -> tuple[Spider, Invocation]:
    """Make the spider, and fill in the TARGET and arguments of `options` from the job."""
    given = _arguments(options.arg)
    invocation = await _read_invocation(options, given)
    _fill_in(options, invocation)
    spider = _load(invocation, options)
    if "store" in spider.settings:  # only now do we know where its job is
        first, invocation = invocation, await _read_invocation(options, given, spider)
        spider = spider if first.arguments == invocation.arguments else _load(invocation, options)
        _fill_in(options, invocation)
    return spider, invocation


def _fill_in(options: Namespace, invocation: Invocation) -> None:
    options.target, options.site = invocation.target, invocation.site
    options.cookies = invocation.cookies
    options.more_urls = invocation.site.more_urls if invocation.site else []
    options.arg = [f"{name}={value}" for name, value in invocation.arguments.items()]
    refuse_mistakes(options)


def _load(invocation: Invocation, options: Namespace) -> Spider:
    if invocation.site and is_url(invocation.target):
        return invocation.site.spider(invocation.target)
    try:
        spider = load_target(invocation.target, invocation.arguments, options)
        return with_flags(spider, invocation.site, options)
    except UsageError as error:
        if not invocation.kept:
            raise
        kept = f"The job has kept {_shown(invocation.kept)}; --fresh starts it over without them"
        raise UsageError(f"{error}\n{kept}") from error.__cause__


async def _read_invocation(
    options: Namespace, given: dict[str, str], spider: Spider | None = None
) -> Invocation:
    """What the command gives, over what its job has kept."""
    if options.target is None and (options.job is None or options.fresh):
        raise UsageError(
            "give a TARGET: a spider's name, a .py file or a URL. Only a resume, with --job NAME, "
            "needs none"
        )
    facts = Facts() if options.job is None or options.fresh else await _facts(options, spider)
    target = _kept_target(options.job, facts) if options.target is None else options.target
    kept = json.loads(facts.arguments) if facts.arguments else None
    kept_site = msgspec.json.decode(facts.site, type=SiteFlags) if facts.site else None
    site, cookies = site_flags(options, target, kept_site), options.cookies or facts.cookies
    return Invocation(target, (kept or {}) | given, kept, site, kept_site, cookies)


async def _facts(options: Namespace, spider: Spider | None) -> Facts:
    location = sources_of(options, spider).store()
    if options.target is None:
        async with open_job(location, options.job) as store:
            return await read_facts(store)
    async with open_catalog(location, waits=not options.worker) as catalog:
        if options.job not in await catalog.names():
            return Facts()
        try:
            store = await catalog.open(options.job)
        except Lost:
            raise
        except CrawlError:  # the run creates a job that is empty, and reports any other fault
            return Facts()
        try:
            return await read_facts(store)
        finally:
            await store.close()


def _kept_target(job: str, facts: Facts) -> str:
    if facts.target is None:
        raise UsageError(
            f'job "{job}" has kept no TARGET; name its spider "{facts.spider}" this once, '
            "with its -a arguments"
        )
    target: str = json.loads(facts.target)
    # Whoever can write to a store must not be able to choose any file of this machine to be run.
    if "://" not in target and not Path(target).resolve().is_relative_to(Path.cwd().resolve()):
        raise UsageError(f'job "{job}" ran {target}, outside this folder; give that as TARGET')
    return target


def replay_command(facts: Facts) -> str:
    """What fetches replayed letters. Once a run is over, --again would drop them for the next."""
    words = shlex.split(facts.command or "crawl run")
    if facts.run and facts.over == facts.run and "--again" in words:
        words.remove("--again")
        while "--changes" in words:
            del words[words.index("--changes") : words.index("--changes") + 2]
    return shlex.join(words)


def _arguments(pairs: list[str]) -> dict[str, str]:
    arguments = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.isidentifier():
            raise UsageError("-a takes name=value, such as -a category=poetry")
        arguments[name] = value
    return arguments
