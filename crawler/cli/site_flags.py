"""The site spider's part of `crawl run`: further start URLs, and its flags. A job keeps them."""

from __future__ import annotations

from argparse import Namespace

from msgspec import Struct

from crawler.cli.loading.spiders import checked_url, is_url
from crawler.extensions.site.spider import SiteSpider
from crawler.model.errors import UsageError
from crawler.model.masking import mask_text


class SiteFlags(Struct, omit_defaults=True):
    """Field names here are part of the job format."""

    more_urls: list[str] = []
    allow: list[str] = []
    deny: list[str] = []
    sitemap: bool = False
    markdown: bool = False
    every_link: bool = False

    def spider(self, target: str) -> SiteSpider:
        return SiteSpider(
            *map(checked_url, [target, *self.more_urls]),
            allow=self.allow,
            deny=self.deny,
            sitemap=self.sitemap,
            markdown=self.markdown,
            every_link=self.every_link,
        )

    def words(self) -> list[str]:
        """The flags as they are typed. Patterns that may hold a secret are left to the job."""
        words = []
        for flag, patterns in ("--allow", self.allow), ("--deny", self.deny):
            if all(mask_text(pattern) == pattern for pattern in patterns):
                for pattern in patterns:
                    words += [f"{flag}={pattern}"] if pattern[:1] == "-" else [flag, pattern]
        words += ["--sitemap"] * self.sitemap + ["--markdown"] * self.markdown
        return words + ["--every-link"] * self.every_link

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
        if self.every_link != kept.every_link:
            notes.append("--every-link does not go back for links that the job has skipped")
        if self.sitemap != kept.sitemap or self.more_urls != kept.more_urls:
            notes.append("Other start URLs and --sitemap apply once the job starts over or again")
        return notes


def site_flags(options: Namespace, target: str, kept: SiteFlags | None) -> SiteFlags | None:
    """What the command gives, over what its job has kept. None for any other spider."""
    if not is_url(target):
        _refuse_for_spider(options, target)
        return None
    if options.arg:
        raise UsageError("the site spider takes no -a arguments")
    kept = kept or SiteFlags()
    has_folder = any(name.endswith("/") for name in options.output)
    return SiteFlags(
        kept.more_urls if options.target is None else options.more_urls,
        options.allow or kept.allow,
        options.deny or kept.deny,
        options.sitemap or kept.sitemap,
        options.markdown or kept.markdown or has_folder,
        options.every_link or kept.every_link,
    )


def _refuse_for_spider(options: Namespace, target: str) -> None:
    if options.more_urls:
        raise UsageError(f'a run has one spider, or several URLs; "{target}" is not a URL')
    for flag, instead in (
        ("allow", "a CrawlSpider with Rule(allow=...)"),
        ("deny", "a CrawlSpider with Rule(deny=...)"),
        ("sitemap", "a SitemapSpider"),
        ("markdown", "response.markdown()"),
        ("every-link", "response.follow_all()"),
    ):
        if getattr(options, flag.replace("-", "_")):
            raise UsageError(f'--{flag} is for `crawl run URL`; in "{target}", use {instead}')
