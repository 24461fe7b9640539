"""What a call does outside the job counts only if the call is committed."""

import asyncio
import random
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from sites import HANG, Reply, numbered, page, wait_until

from crawler import CrawlError, Request, Retry, Spider, Stop
from crawler.engine.journal.undo import changes, undo
from crawler.model.credentials import is_login

RUN = ("run", "spider.py", "--job", "j", "-o", "items.jsonl")


def posts(site):
    return [hit.body.decode() for hit in site.hits if hit.method == "POST"]


def kill_when(project, condition, *words):
    process = project.start(*RUN, *words)
    wait_until(lambda: condition() or process.poll() is not None)
    process.kill()
    process.wait()


@pytest.mark.parametrize(("safe", "times", "letters"), [("None", 1, ["unsafe"]), ("True", 2, [])])
def test_a_killed_callbacks_inline_post_is_repeated_only_if_it_is_safe(
    project, site, safe, times, letters
):
    site.routes["/vote"] = lambda hit: HANG if hit.visit == 1 else page()
    project.spider(
        f"""
        async def parse(self, response):
            await self.fetch(Request(response.urljoin("/vote"), form={{"a": 1}}, idempotent={safe}))
        """,
        [site.url()],
    )
    kill_when(project, lambda: posts(site))
    project.crawl(*RUN)
    assert (len(posts(site)), [one["reason"] for one in project.letters()]) == (times, letters)


def test_retry_after_an_inline_post_is_unsafe(project, site):
    class Own(Spider):
        async def start(self):
            yield Request(site.url(), errback=self.failed)

        async def parse(self, response):
            await self.fetch(Request(site.url("/vote"), form={"a": 1}))
            raise Retry

        def failed(self, failure):
            yield {"reason": failure.reason}

    with pytest.raises(CrawlError, match="A request of its callback may have been acted on"):
        project.run(Own, output="items.jsonl")
    assert (project.items(), posts(site)) == ([{"reason": "unsafe"}], ["a=1"])


def test_an_errback_that_has_posted_does_not_run_again(project, site):
    site.routes |= {"/": Reply(404), "/tell": HANG}
    project.spider(
        f"""
        async def start(self):
            yield Request({site.url()!r}, errback=self.failed)
        async def failed(self, failure):
            await self.fetch(Request({site.url("/tell")!r}, form={{"a": 1}}))
        """
    )
    kill_when(project, lambda: posts(site))
    project.crawl(*RUN)
    assert (posts(site), [one["reason"] for one in project.letters()]) == (["a=1"], ["unsafe"])


@pytest.mark.parametrize("uses_state", [False, True])
def test_a_resumed_start_repeats_no_form_and_loses_none(project, site, uses_state):
    project.spider(
        f"""
        async def start(self):
            for n in range(self.state.get("next", 0) if {uses_state} else 0, 6):
                if n == 2 and not os.path.exists("resumed"):
                    await asyncio.sleep(99)
                if {uses_state}:
                    self.state["next"] = n + 1
                yield Request({site.url("/order")!r}, form={{"n": n, "t": os.urandom(4).hex()}})
        def parse(self, response):
            yield {{}}
        """
    )
    kill_when(project, lambda: len(posts(site)) == 2 and project.status()["pages"] == 2)
    project.write("resumed", "")
    project.crawl(*RUN)
    kept = [one["body"] for one in project.letters()]
    assert sorted(body[:3] for body in posts(site) + kept) == [f"n={n}" for n in range(6)]
    assert len(kept) == 2 * uses_state


def test_a_resumed_start_logs_in_again_but_repeats_no_other_inline_post(project, site):
    project.spider(
        f"""
        async def start(self):
            await self.fetch(Request({site.url("/in")!r}, form={{"password": "x"}}))
            try:
                await self.fetch(Request({site.url("/order")!r}, form={{"n": 1}}))
            except Failure as failure:
                yield {{"reason": failure.reason}}
            else:
                await asyncio.sleep(99)
        """
    )
    kill_when(project, lambda: len(posts(site)) == 2)
    project.crawl(*RUN)
    assert posts(site) == ["password=x", "n=1", "password=x"]
    assert project.items() == [{"reason": "unsafe"}]


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/in", "csrfmiddlewaretoken=1&username=a&password=b&next=%2F", True),
        ("/wp-login.php", "log=a&pwd=b&testcookie=1", True),
        ("/doku.php", "sectok=&id=start&do=login&u=a&p=b", True),
        ("/Default.aspx", "__VIEWSTATE=1&txtUser=a&txtPass=b&lang=en&btnGo=Log+In", True),
        ("/oauth/token", "grant_type=client_credentials&audience=api", True),
        ("/api", '{"client_id": "a", "client_secret": "b"}', True),
        ("/book", "passes=2&email=a", False),
        ("/order?bypass=1", "p=2", False),
        ("/order", '{"api_secret": "a", "sku": 7}', False),
        ("/sms", "user=a&password=b&to=555&text=hello", False),
        ("/auth/register", "email=a&password=b", False),
        ("/admin/auth/user/add/", "username=a&password1=b&password2=b", False),
        ("/account", "old_password=a&new_password=b", False),
        ("/login", "email=a", False),
    ],
)
def test_a_password_alone_makes_no_login(path, body, expected):
    request = Request(f"http://a.example{path}", method="POST", body=body.encode())
    assert is_login(request) is expected


def test_a_change_inside_a_large_value_is_undone(project, site):
    class Own(Spider):
        start_urls = [site.url()]

        async def on_start(self):
            self.state["seen"] = {"books": [f"book {n}" for n in range(10_000)]}

        async def parse(self, response):
            if response.url == site.url():
                yield response.follow("/new")  # by then the state is saved, and its size is known
            elif "new" not in self.state["seen"]["books"]:
                self.state["seen"]["books"].append("new")
                if site.paths.count("/new") == 1:
                    raise Retry
                yield {"book": "new"}

    site.routes["/new"] = page()
    assert project.run(Own).items == [{"book": "new"}]


@pytest.mark.parametrize("error", [Retry, ValueError])
def test_the_state_of_a_call_that_is_not_kept_is_undone(project, site, error):
    class Own(Spider):
        start_urls = [site.url(path) for path in numbered(3)]

        async def parse(self, response):
            self.state.setdefault("seen", []).append(response.url[-1])
            self.state["count"] = self.state.get("count", 0) + 1
            await asyncio.sleep(0.1)
            if response.url.endswith("/1") and site.paths.count("/1") == 1:
                raise error

    project.run(spider := Own())
    seen = ["0", "1", "2"] if error is Retry else ["0", "2"]
    assert (sorted(spider.state["seen"]), spider.state["count"]) == (seen, len(seen))


def test_a_value_that_a_call_holds_across_a_fetch_is_still_watched(project, site):
    class Own(Spider):
        start_urls = [site.url(path) for path in numbered(3)]

        async def parse(self, response):
            seen = self.state.setdefault("seen", [])
            await self.fetch(site.url("/price"))
            seen.append(response.url[-1])
            if response.url.endswith("/1"):
                raise ValueError

    site.routes["/price"] = page(delay=0.05)
    project.run(spider := Own())
    assert sorted(spider.state["seen"]) == ["0", "2"]


def test_the_state_of_a_hook_or_a_stopping_callback_is_kept(project, site):
    class Own(Spider):
        start_urls = [site.url()]

        async def on_response(self, response):
            self.state["tries"] = self.state.get("tries", 0) + 1
            if self.state["tries"] == 1:
                raise Retry

        def parse(self, response):
            self.state["stopped"] = True
            raise Stop("enough")

    project.run(Own, job="j")
    project.run(resumed := Own(), job="j")
    assert resumed.state == {"tries": 2, "stopped": True}


@pytest.mark.parametrize(
    ("before", "after", "now", "undone"),
    [
        ({}, {"a": {"x": 1}}, {"a": {"x": 1, "y": 2}}, {"a": {"y": 2}}),
        ({}, {"a": [1]}, {"a": [1]}, {}),
        ({"a": [1, 2, 3]}, {"a": [1, 3]}, {"a": [1, 3, 4]}, {"a": [1, 2, 3, 4]}),
        ({"a": 5}, {"a": 7}, {"a": 8}, {"a": 6}),
        ({"a": 5}, {"a": 7}, {"a": 1}, {"a": 1}),
        ({"a": "x"}, {"a": "y"}, {"a": "z"}, {"a": "z"}),
        ({"a": 1, "b": 2}, {"a": True}, {"a": True}, {"a": 1, "b": 2}),
    ],
)
def test_undoing_a_change_leaves_those_of_others(before, after, now, undone):
    for change in reversed(list(changes((), before, after))):
        undo(now, change)
    assert now == undone


@pytest.mark.parametrize("seed", range(2))
def test_random_kills_repeat_no_effect_and_lose_none(project, site, seed):
    chance, count = random.Random(seed), 24
    site.routes["*"] = lambda hit: Reply(body=hit.path, delay=chance.uniform(0, 0.05))
    project.spider(
        f"""
        async def start(self):
            for n in range({count}):
                await asyncio.sleep(0.01)
                yield Request(f"{site.url()}page/{{n}}", cb_kwargs={{"n": n}})
                form = {{"start": n, "t": os.urandom(4).hex()}}
                yield Request("{site.url()}order", self.done, form=form, meta={{"n": n}})
        async def parse(self, response, n):
            if n in self.state.setdefault("seen", []):
                return
            self.state["seen"].append(n)
            await self.fetch("{site.url()}price")
            if n % 3 == 0:
                await self.fetch(Request("{site.url()}vote", form={{"vote": n}}))
            yield {{"page": n}}
            yield Download(f"{site.url()}file/{{n}}", path=str(n))
        def done(self, response):
            yield {{"order": response.meta["n"]}}
        """
    )
    for _ in range(3):  # a fourth could make a page poison
        goal = len(site.hits) + chance.randrange(5, 30)
        kill_when(project, lambda goal=goal: len(site.hits) >= goal, "-o", "items.sqlite")
    assert project.crawl(*RUN, "-o", "items.sqlite").code == 0

    assert max(Counter(body.partition("&")[0] for body in posts(site)).values()) == 1
    items, letters = project.items(), project.letters()
    assert {one["reason"] for one in letters} <= {"unsafe"}
    pages = [item["page"] for item in items if "page" in item]
    unsafe_pages = [one["cb_kwargs"]["n"] for one in letters if one["method"] == "GET"]
    orders = [item["order"] for item in items if "order" in item]
    unsafe_orders = [one["meta"]["n"] for one in letters if one["method"] == "POST"]
    assert sorted(pages + unsafe_pages) == sorted(orders + unsafe_orders) == list(range(count))
    assert not any(n % 3 for n in unsafe_pages)
    saved = {path.name: path.read_text() for path in Path("downloads").iterdir()}
    assert saved == {str(n): f"/file/{n}" for n in pages}
    with closing(sqlite3.connect("items.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM items").fetchone() == (len(items),)
    assert len(items) == 2 * len(pages) + len(orders)
