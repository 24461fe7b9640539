import asyncio
import resource

from programs import free_port
from project import Walker, starting_with
from sites import HANG, Reply, numbered, page

from crawler.engine import leases, worker


def test_a_slow_callback_slows_fetching(project, site):
    class Slow(Walker):
        done = ahead = 0

        async def parse(self, response):
            await asyncio.sleep(0.05)
            Slow.done += 1
            Slow.ahead = max(Slow.ahead, len(site.hits) - Slow.done)

    project.run(starting_with(*map(site.url, numbered(100)), base=Slow), {"concurrency": 4})
    assert (Slow.done, Slow.ahead <= 8) == (100, True)


def test_a_slow_sink_slows_fetching(project, site):
    class Sink:
        items = ahead = 0

        async def write(self, items):
            await asyncio.sleep(0.05)
            self.items += len(items)
            self.ahead = max(self.ahead, len(site.hits) - self.items / 100)

    class Prolific(Walker):
        sinks = [Sink()]

        def parse(self, response):
            return [{"n": n} for n in range(100)]

    site.routes["*"] = page(delay=0.01)
    project.run(starting_with(*map(site.url, numbered(300)), base=Prolific))
    assert Prolific.sinks[0].items == 30_000
    assert Prolific.sinks[0].ahead < 120


def test_a_deeply_nested_page_does_not_stall_other_domains(project, new_site, monkeypatch):
    monkeypatch.setattr(worker, "PARSE_TIMEOUT", 0.3)
    deep, quick = new_site("127.0.0.2"), new_site()
    deep.routes["/"] = Reply(body="<div>" * 50_000)
    quick.routes["*"] = lambda hit: page(f"/{min(int(hit.path[1:]) + 1, 19)}")
    result = project.run(starting_with(deep.url(), quick.url("/0")), {"defaults": {"timeout": 1}})
    assert (result.pages, result.dead_letters) == (20, {"too_large": 1})
    assert project.status()["retries"] == {}


def test_dead_hosts_do_not_hold_up_live_ones(project, site, dns):
    kinds = ["live"] * 6 + ["hang", "missing", "refuse", "silent"]
    hosts = [f"{kind}{n}.{index}.test" for n in range(6) for index, kind in enumerate(kinds)]
    dns |= {host: None if "silent" in host else "127.0.0.1" for host in hosts if "miss" not in host}
    site.routes["/robots.txt"] = lambda hit: HANG if "hang" in hit.host else Reply(404)
    closed = free_port()
    urls = [f"http://{host}:{closed if 'refuse' in host else site.port}/" for host in hosts]
    config = {"concurrency": 16, "defaults": {"timeout": 2, "retry": {"max_attempts": 2}}}
    result = project.run(starting_with(*urls), config)
    assert (result.pages, result.dead_letters) == (36, {"host_down": 24})
    last_hang = max(hit.at for hit in site.log if "hang" in hit.host)
    assert max(hit.at for hit in site.hits) < last_hang


def test_an_evicted_domain_remembers_its_pause(project, site, dns, monkeypatch):
    monkeypatch.setattr(leases, "_CROWDED", 0)
    released = []
    release = leases.Leases.release
    monkeypatch.setattr(
        leases.Leases,
        "release",
        lambda *call: released.append(call[3] - call[2]) or release(*call),
    )
    site.routes["/0"] = lambda hit: Reply(
        429 if hit.visit == 1 else 200, headers={"Retry-After": 3}
    )
    result = project.run(
        starting_with(*map(site.url, numbered(3))), {"defaults": {"concurrency": 1}}
    )
    assert (result.pages, max(released) > 2) == (3, True)
    assert site.hits[1].at - site.hits[0].at > 2.9


def test_more_hosts_than_files_can_be_open(project, new_site):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    hosts = [f"127.0.1.{n}" for n in range(1, 251)]
    site = new_site(*hosts)
    project.configure(concurrency=8)
    project.spider("def parse(self, r): yield {}", [site.url("/", host) for host in hosts])
    assert len(project.crawl("run", "spider.py", "-o", "-", preexec_fn=few_files).lines) == 250
    assert project.status()["requests"] == {"ok": 250, "client_error": 250}
