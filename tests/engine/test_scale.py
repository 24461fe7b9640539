import asyncio
import resource
import time

from programs import free_port
from project import TreeWalker, Walker, starting_with
from sites import HANG, Reply, most_in_any, numbered, page

from crawler.engine import dispatcher, leases, worker


def test_a_slow_callback_slows_fetching(project, site):
    class Slow(Walker):
        done = ahead = 0

        async def parse(self, response):
            await asyncio.sleep(0.05)
            Slow.done += 1
            Slow.ahead = max(Slow.ahead, len(site.hits) - Slow.done)

    project.run(starting_with(*map(site.url, numbered(100)), base=Slow), {"concurrency": 4})
    assert (Slow.done, Slow.ahead <= 8) == (100, True)


def test_callbacks_that_lack_cpu_slow_fetching_at_any_concurrency(project, site, monkeypatch):
    monkeypatch.setattr(worker, "_MAX_AWAITING_CPU", 8)

    class Heavy(Walker):
        done = ahead = 0

        def parse(self, response):
            time.sleep(0.021)  # more than a slice
            Heavy.done += 1
            Heavy.ahead = max(Heavy.ahead, len(site.hits) - Heavy.done)

    config = {"concurrency": 1000, "defaults": {"concurrency": 8}}
    project.run(starting_with(*map(site.url, numbered(80)), base=Heavy), config)
    assert Heavy.done == 80
    assert Heavy.ahead < 32


def test_many_requests_start_over_several_passes_of_the_loop(project, site, monkeypatch):
    monkeypatch.setattr(dispatcher, "_MAX_STARTS", 4)
    dispatch, started, running = dispatcher.Dispatcher.dispatch, [], []

    def counted(self):
        before = len(self.busy)
        dispatch(self)
        started.append(len(self.busy) - before)
        running.append(len(self.busy))

    monkeypatch.setattr(dispatcher.Dispatcher, "dispatch", counted)
    site.routes["*"] = page(delay=1)
    project.run(starting_with(*map(site.url, numbered(30))), {"defaults": {"concurrency": 30}})
    assert (max(started), max(running)) == (4, 30)


def test_a_high_concurrency_holds_enough_domains_to_fill_it(project, new_site, monkeypatch):
    monkeypatch.setattr(leases, "_MAX_HELD", 4)
    hosts = [f"127.0.1.{n}" for n in range(1, 21)]
    site = new_site(*hosts)
    site.routes["*"] = page(delay=1)
    project.run(starting_with(*(site.url("/", host) for host in hosts)), {"concurrency": 20})
    assert most_in_any(site.hits, 1) == 20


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


def test_a_deeply_nested_page_costs_no_retry_on_other_domains(project, new_site):
    deep, quick = new_site("127.0.0.2"), new_site()
    deep.routes["/"] = Reply(body="<div>" * 200_000)
    quick.routes["*"] = lambda hit: page(f"/{min(int(hit.path[1:]) + 1, 19)}")
    spider = starting_with(deep.url(), quick.url("/0"), base=TreeWalker)
    result = project.run(spider, {"defaults": {"timeout": 1}})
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
    ran = project.crawl("run", "spider.py", "-v", "-o", "-", preexec_fn=few_files)
    assert len(ran.lines) == 250
    assert "too many open files" not in ran.err  # idle connections have made room in time
    assert project.status()["requests"] == {"ok": 250, "client_error": 250}


def test_the_command_raises_a_low_soft_limit_on_open_files(project, site):
    def soft_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 1000))

    limit = f"__import__('resource').getrlimit({resource.RLIMIT_NOFILE})[0]"
    project.spider(f"def parse(self, r): yield {{'files': {limit}}}", [site.url()])
    ran = project.crawl("run", "spider.py", "-o", "-", preexec_fn=soft_limit)
    assert ran.lines == [{"files": 1000}]
