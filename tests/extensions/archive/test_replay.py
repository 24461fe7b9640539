"""`--replay` gives what the live run gave, and asks no site."""

import gzip
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import need, need_browser
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page, redirect
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawler import Request, Response, Retry, SiteSpider
from crawler.model.errors import CrawlError, UsageError

NAME = "site.warc.gz"
SLOW = {"defaults": {"rate": 0.001, "retry": {"base_delay": 500, "max_delay": 900}}}


def titles(result):
    return sorted(item["title"] for item in result.items)


@pytest.fixture
def both(project, site):
    """Runs a spider live and from its archive, which must agree."""

    def run(spider, replayed=None):
        live = project.run(spider, archive=NAME)
        asked = len(site.log)
        again = project.run(replayed or spider, SLOW, replay=NAME)
        assert len(site.log) == asked
        assert sorted(again.items, key=str) == sorted(live.items, key=str)
        assert (again.dead_letters, again.skipped) == (live.dead_letters, live.skipped)
        return again

    return run


def test_each_request_ends_as_it_did(both, site):
    site.routes |= {
        "/robots.txt": Reply(body="User-agent: *\nDisallow: /closed"),
        "/": page("/old", "/flaky", "/gone", "/down", "/refused", "/closed"),
        "/old": redirect("/new", 301),
        "/flaky": lambda hit: Reply(500) if hit.visit == 1 else page(),
        "/gone": Reply(404),
        "/down": Reply(500),
        "/refused": Reply(403),
    }
    result = both(site.url())
    assert paths_of(result.items) == ["/", "/flaky", "/new"]
    assert result.dead_letters == {"terminal": 1, "exhausted": 1, "forbidden": 1}
    assert result.skipped == {"robots": 1}


def test_a_request_that_the_archive_lacks_is_a_letter_that_a_live_run_can_fetch(project, site):
    project.run(site.url(), archive=NAME)
    spider = starting_with(site.url(), Request(site.url("/new"), delay=900))
    result = project.run(spider, replay=NAME, job="j")
    assert (result.dead_letters, site.paths) == ({"not_archived": 1}, ["/"])
    project.crawl("dlq", "replay", "--reason", "not_archived", "-y")
    assert paths_of(project.run(spider, job="j").items) == ["/", "/new"]


def test_requests_are_told_apart_by_body_session_header_and_masked_value(both, project, site):
    site.routes["*"] = lambda hit: page(title=f"answer {len(site.log)}")
    requests = [
        *(Request(site.url(), method="POST", body=f"q={n}".encode()) for n in (1, 2)),
        *(Request(site.url(), method="POST", body=f"token={n}".encode()) for n in (1, 2)),
        *(Request(site.url(f"/?session={n}")) for n in (1, 2)),
        *(Request(site.url(), session=name) for name in "ab"),
        *(Request(site.url(), headers={"Accept-Language": n}, dont_filter=True) for n in "xy"),
    ]

    class Telling(Walker):
        def parse(self, response):
            asked = response.request
            yield {"asked": str([asked.url, asked.body, asked.session, asked.headers])} | {
                "title": response.css("title::text").get()
            }

    assert len(both(starting_with(*requests, base=Telling)).items) == 10
    others = [
        Request(site.url(), method="POST", body=b"q=3"),
        Request(site.url("/?session=3")),
        Request(site.url(), session="c"),
    ]
    result = project.run(starting_with(requests[0], *others), replay=NAME)
    assert result.dead_letters == {"not_archived": 3}


@pytest.mark.parametrize("in_on_start", [False, True])
def test_a_login_replays_with_another_password(both, site, in_on_start):
    form = '<form method="post" action="/in"><input type="password" name="p"></form>'
    site.routes |= {
        "/": lambda hit: page(title="inside") if "Cookie" in hit.headers else Reply(body=form),
        "/in": redirect("/", **{"Set-Cookie": "sid=1234"}),
    }

    class Member(Walker):
        password = "right"

        async def on_start(self):
            if in_on_start:
                await self.fetch(self.log_in(await self.fetch(site.url())))
                assert "inside" in (await self.fetch(site.url())).text

        async def start(self):
            yield Request(site.url(), callback=self.parse if in_on_start else self.log_in)

        def log_in(self, response):
            return response.form({"p": self.password})

    assert titles(both(Member, type("Guest", (Member,), {"password": "none"}))) == ["inside"]


def test_searches_whose_results_are_at_one_url(both, site):
    searches = []

    def search(hit):
        searches.append(hit.body.decode())
        return redirect("/results")

    site.routes |= {"/search": search, "/results": lambda hit: page(title=searches[-1])}

    class Searches(Walker):
        async def start(self):
            for word in "owl", "elk":
                found = await self.fetch(
                    Request(site.url("/search"), method="POST", body=word.encode())
                )
                yield {"word": word, "title": found.css("title::text").get()}

    assert titles(both(Searches)) == ["elk", "owl"]


@pytest.mark.parametrize("is_inline", [True, False])
def test_a_cursor_that_the_site_keeps(both, site, is_inline):
    site.routes["/next"] = lambda hit: page(title=f"n{hit.visit}" if hit.visit < 4 else "end")

    class Cursor(Walker):
        start_urls = [site.url()]

        async def parse(self, response):
            if not is_inline:
                yield response.follow("/next", self.more, dont_filter=True)
            while is_inline and "end" not in (part := await self.fetch(site.url("/next"))).text:
                yield {"title": part.css("title::text").get()}

        def more(self, response):
            if "end" not in response.text:
                yield {"title": response.css("title::text").get()}
                yield response.follow("/next", self.more, dont_filter=True)

    assert titles(both(Cursor)) == ["n1", "n2", "n3"]


def test_a_header_that_on_request_sets_chooses_the_answer(both, site):
    site.routes["/"] = lambda hit: page(title=hit.headers["Accept-Language"])

    class Languages(Walker):
        async def start(self):
            self.left = ["de", "fr"]
            for _ in range(2):
                yield Request(site.url(), dont_filter=True)

        async def on_request(self, request):
            request.headers["Accept-Language"] = self.left.pop()

    assert titles(both(Languages)) == ["de", "fr"]


def test_a_short_value_under_a_credentials_name_chooses_the_page(both, project, site):
    site.routes["*"] = lambda hit: page(title=hit.path)
    paths = ["/?card_no=25", "/?card_no=26", "/?credential=MD", "/?credential=RN"]
    assert titles(both(starting_with(*map(site.url, [*paths, "/?signature=" + "a" * 20]))))
    others = starting_with(site.url("/?card_no=27"), site.url("/?signature=" + "b" * 20))
    result = project.run(others, replay=NAME)
    assert (len(result.items), result.dead_letters) == (1, {"not_archived": 1})


def test_the_views_that_the_site_spider_gave_up_are_not_missing(project, site):
    site.routes["/"] = page(*numbered(40))
    view = "<meta name=robots content=noindex><title>About it</title><h1>A list of changes</h1>"
    for path in numbered(40):
        text = f"<title>{path}</title><p>{f'This is all about {path}. ' * 9}</p>"
        site.routes[path] = Reply(body=f"{text}<a href='{path}?do=info'>More</a>")
        site.routes[f"{path}?do=info"] = Reply(body=view)
    spider = type("Wiki", (SiteSpider,), {"start_urls": [site.url()]})
    live = project.run(spider, {"defaults": {"concurrency": 1}}, archive=NAME)
    assert 0 < sum("do=" in path for path in site.paths) < 20
    again = project.run(spider, replay=NAME)
    assert (paths_of(again.items), again.dead_letters) == (paths_of(live.items), {})
    assert project.crawl("run", site.url(), "--every-link", "--replay", NAME).code == 0
    assert "not_archived" in project.crawl("dlq", "list").out


def test_a_passwords_name_means_nothing_in_another_form(both, site):
    site.routes["/"] = Reply(
        body='<form action="/in" method="post"><input type="password" name="p"></form>'
    )
    site.routes["/list"] = lambda hit: page(title=hit.body.decode())

    class Paging(Walker):
        async def start(self):
            await self.fetch((await self.fetch(site.url())).form({"p": "x"}))
            for number in 1, 2:
                yield Request(site.url("/list"), form={"p": number})

    assert titles(both(Paging)) == ["p=1", "p=2"]


def test_the_spiders_hooks_run(both, site):
    site.routes |= {"/?lang=en": page("/own", "/wall", "/odd"), "/wall?lang=en": page(title="no")}
    site.routes["/odd?lang=en"] = page(status=418)

    class Hooked(Walker):
        async def on_request(self, request):
            if request.url.endswith("/own"):
                return Response(request.url, body=b"<title>own</title>")
            request.url += "?lang=en"
            return request

        def is_blocked(self, response):
            return b">no<" in response.body

        async def on_response(self, response):
            response.status = 200

    result = both(starting_with(site.url(), base=Hooked))
    assert (titles(result), result.dead_letters) == (["own", "page", "page"], {"forbidden": 1})


def test_a_retry_waits_for_nothing_and_sends_nothing(both, project, site):
    class Picky(Walker):
        def parse(self, response):
            if response.url.endswith("/bad"):
                raise Retry("no", pause_domain=True)
            yield from super().parse(response)

    site.routes["/"] = page("/bad")
    assert both(starting_with(site.url(), base=Picky)).dead_letters == {"exhausted": 1}

    class Inline(Walker):
        seen = 0

        async def start(self):
            yield {"title": (await self.fetch(site.url())).css("title::text").get()}

        async def on_response(self, response):
            self.seen += 1
            if self.seen == 1:
                raise Retry("once more")

    site.log.clear()
    assert (titles(project.run(Inline, replay=NAME)), site.log) == (["page"], [])


def test_of_several_files_the_latest_answer_counts(project, site):
    site.routes["*"] = lambda hit: page(title=f"{hit.path} {hit.visit}")
    project.run(starting_with(site.url("/a"), site.url("/b")), archive="2.warc.gz")
    project.run(site.url("/a"), archive="1.warc.gz")
    spider = starting_with(site.url("/a"), site.url("/b"))
    for files in ["1.warc.gz", "2.warc.gz"], "*.warc.gz":
        assert titles(project.run(spider, replay=files)) == ["/a 2", "/b 1"]


def test_workers_markdown_again_and_the_shell(project, site):
    site.routes["/"] = page(*numbered(20))
    site.routes["*"] = lambda hit: Reply(body=f"<title>{hit.path}</title><p>On {hit.path}.</p>")
    words = "run", site.url(), "--markdown", "-o", "-"
    live = project.crawl(*words, "--archive", NAME).lines
    site.log.clear()
    Path("config.yaml").unlink()
    ran = project.crawl(*words, "--replay", NAME, "--workers", 2, "--job", "j", "--again")
    assert (sorted(ran.lines, key=str), len(live)) == (sorted(live, key=str), 21)
    ran = project.crawl(*words[:3], "--replay", NAME, "--job", "j", "--again", "--changes", "-")
    assert (ran.code, ran.lines) == (0, [])
    typed = "print(response.css('p::text').get())\n"
    assert "On /3." in project.crawl("shell", site.url("/3"), "--replay", NAME, input=typed).out
    assert site.log == []


def test_a_scrapy_spider(project, site):
    site.routes |= {"/": page("/a", "/old"), "/old": redirect("/new", 301)}
    project.write(
        "theirs.py",
        f"""
        import scrapy

        class Theirs(scrapy.Spider):
            name, start_urls = "theirs", [{site.url()!r}]

            def parse(self, response):
                yield {{"url": response.url, "from": str(response.request.headers.get("Referer"))}}
                yield from response.follow_all(css="a")
        """,
    )
    live = project.crawl("run", "theirs.py", "-o", "-", "--archive", NAME).lines
    site.log.clear()
    replayed = project.crawl("run", "theirs.py", "-o", "-", "--replay", NAME).lines
    assert (sorted(replayed, key=str), len(live), site.log) == (sorted(live, key=str), 3, [])


def test_a_rendered_page_is_whole_or_a_letter(project, site):
    need_browser()
    script = "fetch('/name?_=' + Date.now()).then(r => r.text()).then(t => document.title = t)"
    site.routes |= {
        "/": Reply(body="Text<script src='/app.js'></script>"),
        "/other": Reply(body="<script src='/other.js'></script>"),
        "/app.js": Reply(body=script, headers={"Content-Type": "text/javascript"}),
        "*": Reply(body="drawn"),
    }
    project.run(starting_with(Request(site.url(), render=True), site.url("/other")), archive=NAME)
    site.log.clear()
    spider = starting_with(*(Request(site.url(path), render=True) for path in ("/", "/other")))
    result = project.run(spider, {"defaults": {"retry": {"max_attempts": 1}}}, replay=NAME)
    assert (titles(result), result.dead_letters, site.log) == (["drawn"], {"render": 1}, [])


@pytest.mark.parametrize("flags", [[], ["--no-warc-compression"]])
def test_what_wget_wrote_with_its_revisits(project, site, flags):
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n8\r\n<title>c\r\n0\r\n\r\n"
    site.routes |= {"/": page("/old", "/chunks", "/é b"), "/old": redirect("/new", 301)}
    site.routes["/chunks"] = chunked
    wget = [need(shutil.which("wget"), "wget"), "-q", "-r", "--no-proxy", site.url(), *flags]
    subprocess.run([*wget, "--warc-file=1", "--warc-cdx"], check=True)
    subprocess.run([*wget, "--warc-file=2", "--warc-dedup=1.cdx"], check=True)
    live = project.run(site.url()).items
    assert sorted(project.run(site.url(), replay="?.warc*").items, key=str) == sorted(live, key=str)
    with pytest.raises(CrawlError):
        project.run(site.url(), replay="2.warc*")
    assert "earlier copy" in project.letters()[0]["explanation"]


def test_the_habits_of_other_writers(project):
    """Heritrix puts the request second, and Common Crawl has kept headers of undone chunks."""
    writer = WARCWriter(file := io.BytesIO())

    def answer(path, title, *headers, **fields):
        body, head = (
            f"<title>{title}</title>".encode(),
            StatusAndHeaders("200 OK", headers, "HTTP/1.1"),
        )
        url, fields = f"http://127.0.0.1{path}", {f"WARC-{n}": v for n, v in fields.items()}
        return writer.create_warc_record(
            url,
            "response",
            io.BytesIO(body),
            len(body),
            http_headers=head,
            warc_headers_dict=fields,
        )

    def add(url, kind, block, type):
        writer.write_record(
            writer.create_warc_record(url, kind, io.BytesIO(block), len(block), type)
        )

    add("dns:shop.example", "resource", b"127.0.0.1", "text/dns")
    add("http://127.0.0.1/file", "resource", b"<title>file</title>", "text/html")
    writer.write_record(got := answer("/", "got", ("Transfer-Encoding", "chunked")))
    head = StatusAndHeaders("POST / HTTP/1.1", [], is_http_request=True)
    post = writer.create_warc_record(
        "http://127.0.0.1/", "request", io.BytesIO(b"q=1"), 3, http_headers=head
    )
    writer.write_request_response_pair(post, answer("/", "posted"))
    writer.write_record(answer("/cut", "cut", ("Content-Length", "18"), Truncated="length"))
    digest, date = got.rec_headers["WARC-Payload-Digest"], got.rec_headers["WARC-Date"]
    writer.write_record(
        writer.create_revisit_record("http://127.0.0.1/copy", digest, "http://127.0.0.1/", date)
    )
    Path(NAME).write_bytes(file.getvalue())
    urls = [f"http://127.0.0.1/{path}" for path in ("", "file", "cut", "copy")]
    posting = Request(urls[0], method="POST", body=b"q=1")
    result = project.run(starting_with(*urls, posting), replay=NAME)
    assert titles(result) == ["file", "got", "got", "posted"]
    assert result.dead_letters == {"not_archived": 1}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("spoil", "words", "pages"),
    [
        (lambda data: data[:-30], r"record 7, at byte [\d,]+.*: it is cut off", 1),
        (lambda data: data[:-3], r"record 7, at byte [\d,]+ \(http.*/last\): it is cut off", 1),
        (lambda data: flipped(data, len(data) - 6), "record 7.*corrupt", 1),
        (lambda data: data + data[:5], "record 8.*cut off", 2),
        (lambda data: data + b"junk" * 9, "record 8", 2),
        (lambda data: gzip.decompress(data)[:-9], "record 7.*cut off", 1),
        (lambda data: gzip.decompress(data).replace(b">last", b">lost"), "record 7.*digest", 1),
        (lambda data: gzip.compress(gzip.decompress(data))[:-14], "record 7.*cut off", 1),
    ],
)
def test_damage_is_named_and_what_comes_before_it_is_used(project, site, spoil, words, pages):
    site.routes |= {"/": page("/last"), "/last": page(title="last")}
    project.run(site.url(), archive=NAME)
    Path(NAME).write_bytes(spoil(Path(NAME).read_bytes()))
    with pytest.raises(CrawlError, match=f"{NAME} is damaged in {words}"):
        project.run(site.url(), replay=NAME, output="items.jsonl")
    assert len(project.items()) == pages


def test_a_file_that_was_compressed_as_a_whole(project, site):
    site.routes["/"] = page(*numbered(3))
    project.run(site.url(), archive=NAME)
    Path(NAME).write_bytes(gzip.compress(gzip.decompress(Path(NAME).read_bytes())))
    assert len(project.run(site.url(), replay=NAME).items) == 4


@pytest.mark.parametrize(
    "data", [b"", b"<html>", gzip.compress(b"<html>", mtime=0), b"\x1f\x8bno", None]
)
def test_a_file_that_is_not_warc_is_refused(project, site, data):
    if data is not None:
        Path(NAME).write_bytes(data)
    with pytest.raises(UsageError, match="cannot read" if data is None else "is not a WARC file"):
        project.run(site.url(), replay=NAME)


def test_a_new_project_has_a_test_that_passes(project):
    project.crawl("init", "new")
    command = [sys.executable, "-P", "-m", "pytest", "-q"]
    ran = subprocess.run(command, cwd="new", capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran.stdout


def test_a_redirect_that_the_spider_handles_has_its_body(project, site):
    class Moves(Walker):
        handle_httpstatus_list = [302]

        def parse(self, response):
            yield {"body": response.text}

    site.routes["/"] = Reply(302, "gone for lunch", {"Location": "/elsewhere"})
    spider = starting_with(site.url(), base=Moves)
    live = project.run(spider, archive=NAME).items
    assert project.run(spider, replay=NAME).items == live == [{"body": "gone for lunch"}]
