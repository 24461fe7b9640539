"""The site spider's part of `crawl run`: further start URLs, and its flags. A job keeps them."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from crawler.cli.loading.spiders import checked_url, is_url
from crawler.extensions.site.signs import is_site_spider
from crawler.model.errors import UsageError
from crawler.model.masking import mask_text
from crawler.spider.base import Spider

# Each flag, and what another spider does in its place.
_INSTEAD = {
    "allow": "a CrawlSpider with Rule(allow=...)",
    "deny": "a CrawlSpider with Rule(deny=...)",
    "select": "response.css()",
    "drop": "response.css()",
    "sitemap": "a SitemapSpider",
    "markdown": "response.markdown()",
    "files": "Download()",
    "every_link": "response.follow_all()",
}


class SiteFlags(Struct, omit_defaults=True):
    """Field names here are part of the job format."""

    more_urls: list[str] = []
    allow: list[str] = []
    deny: list[str] = []
    sitemap: bool = False
    markdown: bool = False
    every_link: bool = False
    select: list[str] = []
    drop: list[str] = []
    files: bool = False

    @property
    def given(self) -> dict[str, Any]:
        """By the names of the spider's attributes."""
        return {name: value for name in _INSTEAD if (value := getattr(self, name))}

    def spider(self, target: str) -> Spider:
        from crawler.extensions.site.spider import SiteSpider

        return SiteSpider(*map(checked_url, [target, *self.more_urls]), **self.given)

    def words(self) -> list[str]:
        """The flags as they are typed. Patterns that may hold a secret are left to the job."""
        words = []
        for name, value in self.given.items():
            if value is True:
                words.append(_flag(name))
            elif all(mask_text(text) == text for text in value):
                for text in value:
                    words += [f"{_flag(name)}={text}"] if text[:1] == "-" else [_flag(name), text]
        return words

    def changes_from(self, kept: SiteFlags) -> list[str]:
        """What a person should know of flags that a job did not begin with."""
        notes = [
            f"{flag} replaces the job's patterns; repeat those that should still apply"
            for flag, new, old in (
                ("--allow", self.allow, kept.allow),
                ("--deny", self.deny, kept.deny),
            )
            if set(old) - set(new)
        ]
        if self.markdown != kept.markdown:
            notes.append("The job had no --markdown, so the items that it has lack that field")
        if (self.select, self.drop) != (kept.select, kept.drop):
            notes.append("--select and --drop do not change the items that the job has")
        if self.files != kept.files:
            notes.append("--files does not go back for files that the job has skipped")
        if self.every_link != kept.every_link:
            notes.append("--every-link does not go back for links that the job has skipped")
        if self.sitemap != kept.sitemap or self.more_urls != kept.more_urls:
            notes.append("Other start URLs and --sitemap apply once the job starts over or again")
        return notes


def site_flags(options: Namespace, target: str, kept: SiteFlags | None) -> SiteFlags | None:
    """What the command gives, over what its job has kept. None for a spider that is given none."""
    kept = kept or SiteFlags()
    flags = SiteFlags(**{name: getattr(options, name) or getattr(kept, name) for name in _INSTEAD})
    if not is_url(target):
        if options.more_urls:
            raise UsageError(f'a run has one spider, or several URLs; "{target}" is not a URL')
        return flags if flags.given else None
    if options.arg:
        raise UsageError("the site spider takes no -a arguments")
    flags.more_urls = kept.more_urls if options.target is None else options.more_urls
    flags.markdown |= _has_folder(options)
    return flags


def with_flags(spider: Spider, flags: SiteFlags | None, options: Namespace) -> Spider:
    """A subclass of SiteSpider takes them over its own attributes, and other spiders take none."""
    given = flags.given if flags else {}
    if is_site_spider(spider):
        if _has_folder(options):
            options.site = replace(flags or SiteFlags(), markdown=True)  # for the workers too
        vars(spider).update(options.site.given if options.site else {})
    elif name := next(iter(given), None):
        instead = f'in "{options.target}", use {_INSTEAD[name]}'
        raise UsageError(f"{_flag(name)} is for `crawl run URL`; {instead}")
    return spider


def _has_folder(options: Namespace) -> bool:
    return any(name.endswith("/") for name in options.output)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
