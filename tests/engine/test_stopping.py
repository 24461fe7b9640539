import asyncio

import pytest
from project import QUICK, Walker, paths_of, starting_with
from sites import Reply, numbered, page, wait_until

import crawler
from crawler import Request, Stop

ALL = ["/", "/0", "/1", "/2"]
ENDLESS = """
    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
        if response.url.endswith("/stop"):
            raise Stop("enough")
"""


def chain(site):
    site.routes |= {"/": page("/0"), "/0": page("/1"), "/1": page("/2")}


def endless(site):
    site.routes["*"] = lambda hit: page(f"{hit.path}a", delay=0.02)


def test_stop_keeps_the_calls_output_and_a_resume_goes_on(project, site, either_store):
    class Stopping(Walker):
        def parse(self, response):
            yield from super().parse(response)
            if response.url.endswith("/0"):
                raise Stop("old \x1b[2J news at https://a.example/?token=hunter2")

    chain(site)
    spider = starting_with(site.url(), base=Stopping)
    first = project.run(spider, either_store, job="j", output="items.json")
    assert first.stop_reason == "old \\x1b[2J news at https://a.example/?token=***"
    assert (first.finished, first.item_count, site.paths) == (False, 2, ["/", "/0"])
    assert (project.folder / "items.json").read_text().count("url") == 2
    second = project.run(spider, either_store, job="j")
    assert (second.finished, second.stop_reason, site.paths) == (True, None, ALL)


@pytest.mark.parametrize("hook", ["on_request", "on_response", "is_blocked"])
@pytest.mark.parametrize("inline", [False, True])
def test_a_hook_that_stops_loses_no_page(project, site, hook, inline):
    stops = [Stop("quota")]

    def check(self, given):
        if given.url.endswith("/inline" if inline else "/1") and stops:
            raise stops.pop()

    async def check_async(self, given):
        check(self, given)

    class Fetching(Walker):
        async def parse(self, response):
            if response.url.endswith("/1"):
                await self.fetch(site.url("/inline"))
            return super().parse(response)

    chain(site)
    setattr(Fetching, hook, check if hook == "is_blocked" else check_async)
    spider = starting_with(site.url(), base=Fetching)
    first = project.run(spider, job="j")
    assert (first.stop_reason, first.pages, first.dead_letters) == ("quota", 2, {})
    assert paths_of(project.run(spider, job="j").items) == ALL


def test_a_post_whose_answer_stopped_the_crawl_is_not_sent_again(project, site):
    class Stopping(Walker):
        async def on_response(self, response):
            if response.request.method == "POST":
                raise Stop()

        def parse(self, response):
            yield Request(site.url("/buy"), method="POST")

    result = project.run(starting_with(site.url(), base=Stopping))
    assert (result.dead_letters, result.stop_reason) == ({"unsafe": 1}, "the spider asked to stop")


def test_an_errback_and_a_pipeline_can_stop(project, site):
    def pipeline(item):
        if item["n"] == 2:
            raise Stop("full")
        return item

    class Failing(Walker):
        def parse(self, response):
            yield Request(site.url("/gone"), errback=self.failed)

        def failed(self, failure):
            yield {"n": 0}
            yield Request(site.url("/later"))
            raise Stop("gone")

    class Full(Walker):
        pipelines = (pipeline,)

        def parse(self, response):
            return [{"n": n} for n in range(5)]

    site.routes["/gone"] = Reply(404)
    failed = project.run(starting_with(site.url(), base=Failing))
    assert (failed.items, failed.dead_letters) == ([{"n": 0}], {"terminal": 1})
    assert (failed.stop_reason, "/later" in site.paths) == ("gone", False)
    full = project.run(starting_with(site.url(), base=Full))
    assert (full.items, full.stop_reason) == ([{"n": 0}, {"n": 1}], "full")


def test_a_start_that_stops_does_not_stop_the_resume(project, site, either_store):
    class Stopping(Walker):
        async def start(self):
            yield Request(site.url())
            raise Stop("no more")

    chain(site)
    assert project.run(Stopping, either_store, job="j").stop_reason == "no more"
    assert paths_of(project.run(Stopping, either_store, job="j").items) == ALL


@pytest.mark.parametrize("where", ["on_start", "start"])
def test_a_stop_before_the_first_request_leaves_the_whole_crawl_to_a_resume(project, site, where):
    class Closed(Walker):
        async def on_start(self):
            if self.closed_in == "on_start":
                raise Stop("closed")

        async def start(self):
            if self.closed_in == "start":
                raise Stop("closed")
            yield Request(site.url())

    assert (project.run(Closed(closed_in=where), job="j").stop_reason, site.log) == ("closed", [])
    assert project.run(Closed(closed_in=None), job="j").pages == 1


def test_a_stop_that_leaves_no_work_finishes_the_job(project, site):
    class Last(Walker):
        def parse(self, response):
            raise Stop("that was all")

        async def on_finish(self):
            crawler.count("finished")

    result = project.run(starting_with(site.url(), base=Last))
    assert (result.finished, result.counters) == (True, {"finished": 1})


def test_a_stopped_run_is_compared_and_removes_nothing(project, site, either_store):
    class Listing(Walker):
        def parse(self, response):
            yield {"url": response.url}
            if self.stops:
                raise Stop("early")
            yield {"url": f"{response.url}#second"}
            yield from response.follow_all(css="a")

    def run(stops):
        spider = starting_with(site.url(), base=Listing)(stops=stops)
        result = project.run(spider, either_store, job="j", again=True)
        return result.stop_reason, {kind: n for kind, n in result.changes.items() if n}

    chain(site)
    assert run(False) == (None, {"added": 8})
    assert run(True) == ("early", {"unconfirmed": 7})
    assert run(False) == (None, {})


def test_max_items_counts_from_the_start_of_each_run(project, site, either_store):
    endless(site)
    for total in 3, 6:
        result = project.run(site.url(), either_store, job="j", max_items=3)
        assert (result.item_count, result.stop_reason) == (total, "reached --max-items")


def test_max_time_ends_a_crawl_that_only_waits(project, site):
    site.routes |= {"/": page("/0"), "/0": Reply(429, headers={"Retry-After": "3600"})}

    async def collect():
        spider, config = starting_with(site.url()), {"defaults": QUICK}
        return [item async for item in crawler.crawl(spider, config=config, max_time="1s")]

    assert paths_of(asyncio.run(collect())) == ["/"]


def test_max_time_cancels_a_call_that_never_returns(project, site, monkeypatch):
    class Hung(Walker):
        async def parse(self, response):
            await asyncio.Event().wait()

    for module in "engine.engine", "engine.calls.guard":
        monkeypatch.setattr(f"crawler.{module}.LONG_CALL", 0.1)
    result = project.run(starting_with(site.url(), base=Hung), job="j", max_time=0.5)
    assert (result.finished, result.stop_reason) == (False, "reached --max-time")
    assert project.run(site.url(), job="j").pages == 1


@pytest.mark.parametrize("limit", [{"max_time": "soon"}, {"max_time": 0}, {"max_items": 0}])
def test_a_bad_limit_is_refused(project, site, limit):
    with pytest.raises(crawler.CrawlError, match=r"max.(time|items)"):
        project.run(site.url(), **limit)
    assert not site.log


def test_a_stop_ends_every_process_of_a_fleet(project, site, new_redis):
    endless(site)
    project.configure(store=new_redis().url)
    project.spider(ENDLESS, [site.url()])
    processes = [project.start("run", "spider.py", "--job", "j") for _ in range(2)]
    wait_until(lambda: site.hits and all("job j" in one.log().lower() for one in processes))
    site.routes["*"] = lambda hit: page(f"{hit.path}a", "/stop")
    assert [one.wait(60) for one in processes] == [0, 0]
    assert all("stopped early enough" in one.log() for one in processes)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [([], "enough"), (["--max-items", 5], "--max-items"), (["--max-time", "1s"], "--max-time")],
)
def test_workers_stop_together_and_their_run_is_over(project, site, flags, reason):
    endless(site)
    site.routes["/"] = page(*numbered(2), *([] if flags else ["/stop"]))
    project.spider(ENDLESS, [site.url()])
    outputs = "-o", "items.jsonl", "--again", "--changes", "changes.jsonl"
    ran = project.crawl("run", "spider.py", "--job", "j", "--workers", 2, *outputs, *flags)
    assert (ran.code, reason in ran.err) == (0, True), ran.err
    assert len(project.items()) == len(project.items("changes.jsonl")) == len(site.hits)
