"""A fleet on PostgreSQL, whose workers, servers and sites are each on a host of their own."""

import contextlib
import json
import subprocess
import time
from collections import Counter

import pytest
from namespaces import Network
from postgres import PASSWORD, Postgres, ask
from project import CRAWL
from sites import Site, most_in_any, numbered, page, wait_until

RATE, CONCURRENCY = 5, 2
SPIDER = """
    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
        if response.url.endswith(("0", "5")):
            yield Request(response.url + "/vote", self.voted, method="POST")

    def voted(self, response):
        yield {"url": response.url}
"""


class Growing:
    """A site on which each page leads to one more, until it is told to end."""

    def __init__(self, site):
        self.site, self.grows, self._links = site, True, {"/": numbered(20)}
        site.routes["*"] = self._answer

    def _answer(self, hit):
        if hit.method == "GET" and hit.path not in self._links:
            self._links[hit.path] = [f"/{int(hit.path[1:]) + 20}"] if self.grows else []
        return page(*self._links.get(hit.path, ()), delay=0.1)

    @property
    def urls(self):
        paths = {"/"}.union(*self._links.values())
        paths |= {f"{path}/vote" for path in paths if path.endswith(("0", "5"))}
        return {self.site.url(path) for path in paths}


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_a_partition_a_restart_and_a_failover_break_no_promise(project, stack):
    stack.callback((network := Network()).close)
    sites = []
    for name in "site1", "site2", "site3":
        address = network.add(name)
        with network.inside(name):
            sites.append(Site([address]))
        stack.callback(sites[-1].close)
    contents = [Growing(site) for site in sites]

    primary = Postgres(network.add("primary"), network.prefix("primary"))
    stack.callback(primary.stop)
    replica = Postgres(network.add("replica"), network.prefix("replica"), primary)
    stack.callback(replica.stop)
    ask(primary.admin, "ALTER SYSTEM SET synchronous_standby_names = '*'")
    ask(primary.admin, "SELECT pg_reload_conf()")
    states = "SELECT sync_state FROM pg_stat_replication"
    wait_until(lambda: ask(primary.admin, states) == [("sync",)])

    servers = ",".join(f"{one.host}:{one.port}" for one in (primary, replica))
    store = f"postgresql://ann:{PASSWORD}@{servers}/crawls"
    project.configure(store=store, defaults={"rate": RATE, "concurrency": CONCURRENCY})
    project.spider(SPIDER, [site.url() for site in sites])
    addresses, workers = {name: network.add(name) for name in ("one", "two", "three")}, {}
    for name in addresses:
        command = [*network.prefix(name), *CRAWL, "run", "spider.py", "--job", "j", "-o", "-"]
        out, log = (project.folder / f"{name}.{kind}" for kind in ("jsonl", "log"))
        with out.open("w") as stdout, log.open("w") as stderr:
            workers[name] = worker = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        stack.callback(worker.wait)
        stack.callback(worker.kill)

    def sent(since, by, to=sites):
        hits = (hit for site in to for hit in site.hits)
        return [hit for hit in hits if hit.at > since and hit.source in map(addresses.get, by)]

    def wait_for_work(*names):
        """Until each of these workers has sent some requests, and each site has had some."""
        since = time.monotonic()
        wait_until(lambda: all(len(sent(since, [name])) >= 10 for name in names), 120)
        wait_until(lambda: all(len(sent(since, names, [site])) >= 10 for site in sites), 120)

    wait_for_work(*workers)
    with network.partition("one", "primary"):  # it can still reach the sites
        cut_at = time.monotonic()
        wait_for_work("two", "three")
        assert not sent(cut_at + 4, ["one"])
    wait_for_work(*workers)

    primary.crash()
    primary.start()
    wait_for_work(*workers)

    network.unplug("primary")  # it runs on, and its connections are never closed
    assert ask(replica.admin, "SELECT pg_promote()") == [(True,)]
    wait_until(lambda: ask(replica.admin, "SELECT 1 FROM pg_stat_activity WHERE usename = 'ann'"))
    wait_for_work(*workers)

    for content in contents:
        content.grows = False
    assert [worker.wait(120) for worker in workers.values()] == [0, 0, 0]

    listing = project.crawl("dlq", "list", "--json", prefix=network.prefix("two")).lines
    assert {letter["reason"] for letter in listing} <= {"unsafe"}
    in_doubt = [letter["url"] for letter in listing]
    expected = Counter(url for content in contents for url in content.urls)
    for name in workers:
        assert (
            Counter([item["url"] for item in project.items(f"{name}.jsonl")] + in_doubt) == expected
        )
        assert PASSWORD not in (project.folder / f"{name}.log").read_text()
    figures = {"items": expected.total() - len(in_doubt), "unsafe": len(in_doubt)}
    for site in sites:
        posts = Counter(hit.path for hit in site.hits if hit.method == "POST")
        assert max(posts.values()) == 1
        assert most_in_any(site.log, 5) <= 5 * RATE + 4
        assert site.most_at_once <= CONCURRENCY
        figures[site.url()] = posts.total(), most_in_any(site.log, 5), len(site.hits)
    print(json.dumps(figures))
