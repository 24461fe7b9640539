"""Naming the URL pattern that takes over a crawl."""

import html
import re
import shlex
from collections import deque
from datetime import date, timedelta

import pytest
from sites import page

from crawler.output.observe.trap_finder import Traps

HOME = "https://a.example"


def walk(start, links_of, pages, deny=None):
    """Crawl a made-up site. Gives the first trap, and how many pages were handled."""
    traps, queue, seen, handled = Traps(), deque([start]), {start}, 0
    while queue and handled < pages:
        path, handled = queue.popleft(), handled + 1
        new = [link for link in dict.fromkeys(links_of(path)) if link not in seen]
        new = [link for link in new if not (deny and re.search(deny, HOME + link))]
        seen.update(new)
        queue += new
        for trap in traps.observe(HOME + path, [HOME + link for link in new]):
            return trap, handled
    return None, handled


def chain(spell, leaves=lambda _: []):
    """Page n leads to pages n - 1 and n + 1."""
    numbers = {spell(n): n for n in range(-1, 4000)}

    def links_of(path):
        n = numbers.get(path)
        return [] if n is None else [spell(max(n - 1, 0)), spell(n + 1), *leaves(n)]

    return spell(0), links_of


def filters(path):
    chosen = dict(pair.split("=") for pair in path.partition("?")[2].split("&") if pair)
    return [
        "/shop?" + "&".join(map("=".join, sorted((chosen | {name: value}).items())))
        for name in ("color", "size", "brand", "fit", "sort")
        for value in "abcdef"
    ]


def related(spell):
    numbers = {spell(n): n for n in range(5000)}
    return spell(1), lambda path: [spell((numbers[path] * 7 + k) % 5000) for k in range(5)]


TRAPS = {
    "months": chain(lambda n: f"/events/{2020 + n // 12}/{n % 12 + 1:02}/"),
    "days": chain(lambda n: f"/what's-on?d={date(2020, 1, 1) + timedelta(n)}"),
    "year and month": chain(lambda n: f"/e.php?year={2020 + n // 12}&month={n % 12 + 1}"),
    "numbered": chain(lambda n: f"/calendar/{n}"),
    "with days": chain(
        lambda n: f"/c/{2020 + n}-01", lambda n: [f"/c/{2020 + n}-01-{d}" for d in range(10, 29)]
    ),
    "facets": ("/shop", filters),
    "deeper": ("/docs/", lambda path: [f"{path}more/"]),
    "branching": ("/docs/", lambda path: [f"{path}a/", f"{path}b/"]),
}
HONEST = {
    "pagination": chain(lambda n: f"/list?year=2020&sort=new&tag=x&page={n}"),
    "cursor": chain(lambda n: f"/feed?before={date(2020, 1, 1) - timedelta(n)}"),
    "catalogue": chain(lambda n: f"/page/{n}", lambda n: [f"/p/{n}-{k}" for k in range(20)]),
    "related": related(lambda n: f"/product/{n}"),
    "ids": related(lambda n: f"/index.php?route=product&cat={n % 9}&id={n}"),
    "manual": chain(lambda n: f"/manual/node{n}.html"),
    "verses": chain(lambda n: f"/read?book={n // 20}&chapter={n % 20}"),
    "blog": chain(lambda n: f"/{2000 + n // 99}/{n % 12 + 1}/post-{n}/"),
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_named_within_500_pages_by_a_pattern_that_stops_it(name):
    trap, _ = walk(*TRAPS[name], 500)
    assert walk(*TRAPS[name], 500, deny=trap.pattern)[1] < 50
    for path in "/", "/events/", "/shop?page=2", "/docs/a/b/", "/calendar/about":
        assert not re.search(trap.pattern, HOME + path)


@pytest.mark.parametrize("name", HONEST)
def test_a_large_honest_site_is_no_trap(name):
    assert walk(*HONEST[name], 3000) == (None, 3000)


def test_very_long_urls_are_no_trouble():
    path = "/".join(f"s{n}" for n in range(5000))
    assert walk(*chain(lambda n: f"/{n}/a/a/b/b" if n % 3 else f"/{n}/{path}"), 300) == (None, 300)


def endless_calendar(site):
    def month(hit):
        year = int(hit.path.split("/")[2])
        return page(*(f"/events/{year + 1}/{month}" for month in range(1, 13)))

    site.routes |= {"/": page("/events/2020/1"), "*": month}


def test_the_log_and_the_report_give_the_flag(project, site, either_store):
    endless_calendar(site)
    ran = project.crawl("run", site.url(), "--max-pages", 320)
    (flag,) = re.findall(r"a calendar.*(--deny '.*')", ran.err)
    project.crawl("report", "-o", "report.html")
    assert html.escape(flag) in (project.folder / "report.html").read_text()
    assert len(project.crawl("run", site.url(), *shlex.split(flag), "-o", "-").lines) == 1


def test_a_spider_of_the_users_gets_the_pattern_alone(project, site, caplog):
    endless_calendar(site)
    project.run(site.url(), max_pages=320)
    assert "Its URLs match ^http" in caplog.text
    assert "--deny" not in caplog.text
