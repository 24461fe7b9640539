"""A dead letter of any reason can be replayed, and its request is then as the spider made it."""

import re

import pytest
from programs import need_browser
from project import ROOT
from sites import Reply, page, redirect

from crawler import UrlListSpider
from crawler.store.batch import Row

RUN = ("run", "spider.py", "--job", "j", "-o", "items.jsonl", "--max-time", 30)
BODY = b"password=hunter2&raw=\x00\xff"
META = {"token": "hunter2", "trail": [1, True, {"é": None}]}
SPIDER = """
    async def start(self):
        yield Request(HOME)

    def parse(self, response):
        if response.url != HOME:
            raise ValueError("the callback was lost")
        yield {"url": HOME}
        for url, options in REQUESTS.items():
            yield Request(url, self.arrived, meta=META, cb_kwargs={"url": url}, **options)

    def arrived(self, response, url):
        if not os.path.exists("mended"):
            if url.endswith("/poison"):
                os._exit(9)
            if url.endswith("/callback_error"):
                raise ValueError("a new layout")
            if url.endswith("/unreadable"):
                response.markdown()
            if url.endswith("/invalid_item"):
                yield {"url": object()}
            return
        yield {"url": url, "meta": {name: response.meta.get(name) for name in META}}
"""
PUT = {"method": "PUT", "body": BODY}
POST = {"method": "POST", "body": BODY}
GET = {"method": "GET", "body": b""}
# The reason, with a request and an answer that lead to it.
FAILURES = {
    "exhausted": (PUT, Reply(500)),
    "terminal": (POST, Reply(404)),
    "forbidden": (PUT, Reply(403)),
    "unsafe": (POST, Reply(500)),
    "too_large": (POST, Reply(body="x" * 20_000)),
    "redirect_loop": (PUT, redirect("/redirect_loop", 307)),
    "callback_error": (POST, page()),
    "invalid_item": (POST, page()),
    "unreadable": (GET, Reply(body="%PDF-1.4", headers={"Content-Type": "application/pdf"})),
}


@pytest.fixture
def job(project, site, either_store):
    return Job(project, site, either_store)


class Job:
    def __init__(self, project, site, config):
        self.project, self.site = project, site
        retry = {"max_attempts": 2}
        project.configure(**config, defaults={"max_body": "10KB", "retry": retry})

    def ask_for(self, requests):
        self.requests = requests
        self.project.spider(SPIDER)
        with (self.project.folder / "spider.py").open("a", encoding="utf-8") as file:
            file.write(f"\nHOME, META, REQUESTS = {(self.site.url(), META, requests)!r}\n")

    def run(self):
        return self.project.crawl(*RUN)

    def reasons(self):
        return {letter["url"]: letter["reason"] for letter in self.project.letters()}

    def replay(self):
        ran = self.project.crawl("dlq", "replay", "--all", "--yes")
        assert f"Queued {len(self.requests)} request" in ran.err

    def check_that_a_replay_is_whole(self, *other_sites):
        """Once the sites and the spider are mended, each request is sent and handled once."""
        sites = self.site, *other_sites
        self.project.write("mended", "")
        for site in sites:
            site.routes = {"/robots.txt": Reply(404), "*": page()}
            site.log.clear()
        self.replay()
        ran = self.run()
        assert (ran.code, self.reasons()) == (0, {}), ran.err
        assert sorted(
            (site.url(hit.path), hit.method, hit.body) for site in sites for hit in site.hits
        ) == sorted((url, one["method"], one["body"]) for url, one in self.requests.items())
        home, *items = self.project.items()
        assert home == {"url": self.site.url()}
        assert sorted(items, key=lambda item: item["url"]) == [
            {"url": url, "meta": META} for url in sorted(self.requests)
        ]


def test_every_reason_in_the_manual_is_replayed_here():
    page = (ROOT / "docs/failures.md").read_text(encoding="utf-8")
    section = page.split("## Dead letters")[1].split("\n#")[0]
    documented = set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))
    with_their_feature = {"not_archived"}  # in extensions/archive/test_replay.py
    assert documented - with_their_feature == {
        *FAILURES,
        "diverted",
        "host_down",
        "poison",
        "render",
    }


def test_requests_that_failed_at_the_site_or_in_the_spider(job, site):
    site.routes |= {f"/{reason}": answer for reason, (_, answer) in FAILURES.items()}
    job.ask_for({site.url(f"/{reason}"): options for reason, (options, _) in FAILURES.items()})
    job.run()
    assert job.reasons() == {site.url(f"/{reason}"): reason for reason in FAILURES}
    job.check_that_a_replay_is_whole()


def test_requests_that_were_diverted_to_a_login(job, site):
    paths = "/a", "/b", "/c"
    site.routes |= dict.fromkeys(paths, redirect("/login"))
    job.ask_for({site.url(path): GET for path in paths})
    job.run()
    assert job.reasons() == dict.fromkeys(job.requests, "diverted")
    job.check_that_a_replay_is_whole()


def test_a_request_to_a_host_that_was_given_up(job, new_site):
    down = new_site("127.0.0.2")
    down.refuse()
    job.ask_for({down.url("/order"): POST})
    job.run()
    assert job.reasons() == {down.url("/order"): "host_down"}
    down.listen()
    job.check_that_a_replay_is_whole(down)


def test_a_request_that_crashed_the_process(job, site):
    job.ask_for({site.url("/poison"): PUT})
    assert any(job.run().code != 9 for _ in range(7))
    assert job.reasons() == {site.url("/poison"): "poison"}
    job.check_that_a_replay_is_whole()


def test_a_page_that_failed_in_the_browser(job, site):
    need_browser()
    site.routes |= {"/app": Reply(body="<script>fetch('/api')</script>"), "/api": Reply(500)}
    job.ask_for({site.url("/app"): GET | {"render": True}})
    job.run()
    assert job.reasons() == {site.url("/app"): "render"}
    job.check_that_a_replay_is_whole()


def test_an_invalid_url_becomes_the_same_letter_again_and_the_job_ends(job):
    job.ask_for({"http://": POST})
    job.run()
    (before,) = job.project.letters()
    assert (before["reason"], before["method"]) == ("terminal", "POST")
    job.replay()
    ran = job.project.crawl(*RUN, "--max-time", 2)
    letters = job.project.letters()
    assert len(letters) == 1, ran.err
    for name in "reason", "url", "callback", "meta", "cb_kwargs", "method", "body":
        assert letters[0][name] == before[name]
    assert job.project.status()["queued"] == 0


def test_a_job_that_an_earlier_replay_has_wedged_recovers(project, site, either_store):
    project.run(site.url(), either_store, job="j")
    data = '{"spec":{"url":"shop.example"},"lost_trust":true,"replayed_at":1.0}'
    project.queue("j", Row("", 0, 0, data), either_store["store"])
    result = project.run(site.url(), either_store, job="j")
    assert (result.finished, result.dead_letters) == (True, {"terminal": 1})


@pytest.mark.parametrize("row", ["shop/a?sid=1", "a;b", "/?", "ftp://h/?sid=1", "http://?"])
def test_a_row_that_is_no_url_ends_neither_a_crawl_nor_its_next_run(project, site, row):
    project.write("urls.txt", f"{site.url()}\n{row}\n")
    config = {"domains": {"127.0.0.1": {"ignore_params": ["sid"]}}}
    for _ in range(2):
        result = project.run(UrlListSpider(file="urls.txt"), config, job="j", again=True)
        assert sorted(item["outcome"] for item in result.items) == ["ok", "terminal"]
    assert not any(result.changes.values())
