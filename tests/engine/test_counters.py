import asyncio

import pytest
from project import Walker, starting_with
from pydantic import BaseModel
from sites import numbered, page, redirect

from crawler import Request, Response, Retry, count
from crawler.engine.calls.counters import MOST_COUNTERS
from crawler.output.observe.metrics import render
from crawler.store.catalog import open_job


class Counting(Walker):
    def parse(self, response):
        count("pages")
        yield from super().parse(response)


def test_counting_outside_a_crawl_does_nothing():
    assert len(list(Counting().parse(Response.from_html("<title>t</title>")))) == 1


@pytest.mark.parametrize(
    "given", [("",), (1,), ("n" * 101,), ("n", -1), ("n", 0.5), ("n", "1"), ("n", 10**13)]
)
def test_a_bad_name_or_amount_is_refused(given):
    with pytest.raises(ValueError, match="count"):
        count(*given)


def test_all_of_a_spiders_code_can_count(project, site, either_store):
    class Everywhere(Counting):
        pipelines = (lambda item: count("piped", 10**12) or item,)

        async def start(self):
            count("start")
            yield Request(site.url())
            count("start")

        async def on_start(self):
            async def later():
                count("background")

            count("on_start")
            self.task = asyncio.create_task(later())

        async def on_response(self, response):
            count("answers")
            if len(site.hits) == 1:
                raise Retry()

    site.routes["/"] = page(*numbered(2))
    expected = {"pages": 3, "piped": 3 * 10**12, "start": 2, "answers": 4}
    counters = project.run(Everywhere, either_store).counters
    assert counters == expected | {"on_start": 1, "background": 1}


def test_failed_calls_and_dropped_duplicates_count_nothing(project, site, either_store):
    class Racing(Walker):
        async def parse(self, response):
            if not response.depth:
                return response.follow_all(css="a")
            count("pages")
            if response.url.endswith("/bad"):
                raise KeyError
            await asyncio.sleep(0.2)  # both redirects are in their callbacks before either commits
            return {"url": response.url}

    site.routes |= {"/a": redirect("/end", 301), "/b": redirect("/end", 301)}
    site.routes["/"] = page("/a", "/b", "/bad")
    result = project.run(starting_with(site.url(), base=Racing), either_store)
    assert (result.item_count, result.counters) == (1, {"pages": 1})


def test_counters_are_exact_across_a_kill(project, site, either_store):
    site.routes["/"] = page(*numbered(30))
    body = """
        async def on_response(self, response):
            count("answers")

        async def parse(self, response):
            count("pages")
            if response.url.endswith("/15") and not os.path.exists("killed"):
                open("killed", "w").close()
                await asyncio.sleep(0.3)
                os._exit(9)
            return response.follow_all(css="a")
    """
    project.spider(body, [site.url()])
    assert project.crawl("run", "spider.py", "--job", "j").code == 9
    assert project.crawl("run", "--job", "j").code == 0
    assert project.status()["counters"] == {"answers": 31, "pages": 31}


def test_a_replay_for_an_invalid_item_counts_only_that_item(project, site):
    class Price(BaseModel):
        n: int

    class Prices(Walker):
        item_model = Price
        pipelines = (lambda item: count("valid") or item,)

        def parse(self, response):
            count("pages")
            yield from ({"n": n} for n in (1, self.second, 3))
            count("pages")

    spider = starting_with(site.url(), base=Prices)
    assert project.run(spider(second="x"), job="j").counters == {"pages": 2, "valid": 2}
    project.crawl("dlq", "replay", "--all")
    assert project.run(spider(second=2), job="j").counters == {"pages": 2, "valid": 3}


def test_the_number_of_counters_is_bounded_over_resumes(project, site):
    class Many(Walker):
        def parse(self, response):
            for number in range(MOST_COUNTERS):
                count(f"{response.depth} {number}")
            return response.follow_all(css="a")

    site.routes["/"] = page("/0")
    project.run(starting_with(site.url(), base=Many), job="j", max_pages=1)
    assert len(project.run(starting_with(site.url(), base=Many), job="j").counters) == MOST_COUNTERS
    assert "one counter too many" in project.letters()[0]["explanation"]


def test_counters_and_the_reason_are_shown_as_text(project, site):
    body = r"""
        def parse(self, response):
            count('<b>"x"\n\x1b[2J', 1234)
            raise Stop("<script>")
    """
    project.spider(body, [site.url()])
    for text in project.crawl("run", "spider.py").err, project.crawl("status").out:
        assert '<b>"x"\\n\\x1b[2J: 1,234' in text and "stopped early <script>" in text
    report = project.crawl("report", "-o", "-").out
    assert "&lt;b&gt;&quot;x" in report and "early: &lt;script&gt;" in report

    async def metrics():
        async with open_job(".crawl", None) as store:
            return (await render(store)).decode()

    assert r'crawler_spider_counter_total{name="<b>\"x\"\\n\\x1b[2J"} 1234' in asyncio.run(
        metrics()
    )
