"""What `--archive` writes, as warcio and fastwarc read it."""

import asyncio
import base64
import gzip
import hashlib
import os
import random
import resource
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from programs import need_browser
from project import Walker, paths_of, starting_with
from sites import DROP, Reply, numbered, page, redirect, wait_until
from warcio.archiveiterator import ArchiveIterator

from crawler import Download, Request
from crawler.extensions.archive import secrets
from crawler.extensions.archive.batches import Batches
from crawler.extensions.archive.records import Record
from crawler.extensions.archive.writing import ArchiveFile
from crawler.model.errors import CrawlError, UsageError

NAME = "site.warc.gz"
WALK = """
def parse(self, response):
    yield {"url": response.url}
    yield from response.follow_all(css="a")
"""


def records(kind="response", name=NAME):
    """Each with its `body` as it is stored. It raises if a digest is wrong or the file is torn."""
    gzip.decompress(Path(name).read_bytes())
    found = []
    with Path(name).open("rb") as file:
        for record in ArchiveIterator(file, check_digests="raise"):
            record.body, record.url = (
                record.raw_stream.read(),
                record.rec_headers["WARC-Target-URI"],
            )
            found += [record] if record.rec_type == kind else []
    return found


def statuses():
    return [(one.url.split("/", 3)[3], one.http_headers.get_statuscode()) for one in records()]


def test_every_exchange_is_recorded(project, site):
    site.routes |= {
        "/": page("/old", "/flaky"),
        "/old": Reply(301, "It has moved", {"Location": "/new"}),
        "/flaky": lambda hit: [DROP, Reply(500, "Oops"), page()][hit.visit - 1],
    }
    post = Request(site.url("/search"), method="POST", body=b"q=owl")
    project.run(starting_with(site.url(), post), archive=NAME)
    assert sorted(statuses()) == [
        *[("", "200"), ("flaky", "200"), ("flaky", "500"), ("new", "200"), ("old", "301")],
        *[("robots.txt", "404"), ("search", "200")],
    ]
    assert {b"It has moved", b"Oops"} < {one.body for one in records()}
    assert not any(one.rec_headers["WARC-Truncated"] for one in records())
    assert len(records("request")) == len(site.log)
    assert b"q=owl" in [one.body for one in records("request")]
    assert {one.rec_headers.protocol for one in records()} == {"WARC/1.1"}


def test_a_body_is_kept_as_it_came_apart_from_its_chunks(project, site):
    packed = gzip.compress(b"<title>packed</title>")
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n"
    head += b"Content-Length: 5\r\n\r\n"
    site.routes["/"] = head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)
    project.run(site.url(), archive=NAME)
    record = records()[-1]
    assert (record.body, record.http_headers["Transfer-Encoding"]) == (packed, None)
    assert project.run(site.url(), replay=NAME).items[0]["title"] == "packed"


@pytest.mark.parametrize("size", [0, 1, 65_535, 65_536, 200_000])
def test_a_record_that_is_not_compressed_is_gzip_all_the_same(size):
    body = random.Random(size).randbytes(size)
    members = (Record("", b"head", [body], flag).member() for flag in (True, False))
    plain, packed = (gzip.compress(b"")[:10] + b"".join(member) for member in members)
    assert gzip.decompress(plain) == gzip.decompress(packed)
    assert b"sha1:" + base64.b32encode(hashlib.sha1(body).digest()) in gzip.decompress(plain)


def test_a_body_that_was_cut_off_is_marked(project, site):
    cut = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf"
    site.routes["/"] = lambda hit: cut if hit.visit == 1 else page()
    project.run(site.url(), archive=NAME)
    assert [one.rec_headers["WARC-Truncated"] for one in records()] == [None, "disconnect", None]


def test_no_secret_is_written(project, site):
    form = (
        '<form method="post" action="/in"><input name="u"><input type="password" name="p"></form>'
    )
    site.routes |= {
        "/": Reply(body=form, headers={"Set-Cookie": "basket=hush1; Path=/"}),
        "/api?key=hush2&page=2": redirect("/api/?key=hush2&page=2"),
        "/api/?key=hush2&page=2": page("/next"),
    }

    class Secretive(Walker):
        async def start(self):
            yield Request(site.url().replace("//", "//me:hush3@"), callback=self.log_in)
            yield Request(site.url("/api?key=hush2&page=2"), headers={"X-Api-Key": "hush4"})

        def log_in(self, response):
            yield response.form({"u": "ada", "p": "hush5"})

    config = {"defaults": {"headers": {"Authorization": "hush6"}, "cookies": {"a": "hush7"}}}
    live = project.run(Secretive, config, archive=NAME)
    written = gzip.decompress(Path(NAME).read_bytes())
    assert b"hush" not in written
    assert b"u=ada&p=***" in written
    assert b"basket=***; Path=/" in written
    assert paths_of(project.run(Secretive, replay=NAME).items) == paths_of(live.items)
    assert len(live.items) == 3


@pytest.mark.parametrize(
    "form",
    [
        "<FORM METHOD=POST ACTION=/in><INPUT TYPE=PASSWORD NAME=p></FORM>",
        "<form method=post action=/in><input oninput='a => b' type=password name=p></form>",
        "<form method=post action=/in id=f></form><form></form><input form=f type=password name=p>",
        "<form method=post><input type=password name=p><button formaction=/in>Go</button></form>",
        "<base href=/b/><form method=post action=in><input type=password name=p></form>",
        "<form method=post action=/moved><input type=password name=p></form>",
    ],
)
def test_a_password_is_masked_however_its_form_is_written(project, site, form):
    site.routes |= {"/": Reply(body=form), "/moved": redirect("/in", 307)}

    class Member(Walker):
        async def start(self):
            yield (await self.fetch(site.url())).form({"p": "hush"})

    project.run(Member, archive=NAME)
    assert (site.log[-1].body, records("request")[-1].body) == (b"p=hush", b"p=***")


@pytest.mark.parametrize(("action", "kept"), [("login", b"p=***"), ("search", b"p=2")])
def test_a_login_is_masked_though_its_form_was_never_fetched(project, site, action, kept):
    site.routes["/"] = page()

    class Member(Walker):
        async def start(self):
            yield Request(site.url(), form={"do": action, "u": "ada", "p": "2"})

    live = project.run(Member, archive=NAME)
    assert records("request")[-1].body.endswith(kept)
    assert project.run(Member, replay=NAME).items == live.items != []


@pytest.mark.parametrize("workers", [None, 2])
def test_a_password_in_a_url_is_masked_wherever_it_goes_and_replays(project, site, workers):
    form = "<form action=/in><input name=u><input type=password name=p></form>"
    site.routes |= {
        "/": Reply(body=f'{form}<a href="/in?p=2"></a><a href="/in?p=3"></a>'),
        "/in?u=ada&p=hush+1": redirect("/home?u=ada&p=hush+1"),
        "*": lambda hit: page("/next", title=hit.path.replace("hush", "")),
    }
    source = """
    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
        if response.css("form"):
            yield response.form({"u": "ada", "p": "%s"})
    """

    def items(password, *flags):
        project.spider(textwrap.dedent(source % password), [site.url()])
        flags += ("--workers", workers) if workers else ()
        assert project.crawl("run", "spider.py", "-o", "items.jsonl", *flags).code == 0
        return sorted(project.items(), key=str)

    live = items("hush 1", "--archive", NAME)
    written = gzip.decompress(Path(NAME).read_bytes())
    assert b"hush" not in written
    assert b"Location: /home?u=ada&p=***" in written
    assert {site.url("/in?p=2"), site.url("/in?p=3")} < {one.url for one in records()}
    assert len(live) == 5
    assert str(items("other", "--replay", NAME)) == str(live).replace("hush+1", "other")


@pytest.mark.parametrize(
    ("form", "kept"),
    [
        ("<form action=/in><input type=password name=p></form>", "***"),
        ("<form action=/in><input type=password name=p><input name=u disabled></form>", "***"),
        ("<form method=post action=/in><input type=password name=p><input formmethod=get>", "***"),
        ("<form method=post action=/in><input type=password name=p></form>", "2"),
        ("<form action=/other><input type=password name=p></form>", "2"),
        ("<form action=/in><input name=p></form><input type=password name=q>", "2"),
    ],
)
def test_a_parameter_is_a_password_only_if_a_form_sends_it_there(project, site, form, kept):
    site.routes["/"] = Reply(body=f'{form}<a href="/in?p=2"></a>')
    project.run(starting_with(site.url()), archive=NAME)
    assert records()[-1].url == site.url(f"/in?p={kept}")


def test_a_resumed_job_still_knows_the_password_fields(project, site):
    form = "<form action=/in><input type=password name=p></form>"
    site.routes["/"] = Reply(body=f'{form}<a href="/a"></a>')
    site.routes["/a"] = page("/b")
    site.routes["/b"] = page("/in?p=hush")
    project.run(starting_with(site.url()), archive=NAME, job="j", max_pages=1)
    project.run(starting_with(site.url()), job="j")
    assert records()[-1].url == site.url("/in?p=***")


def test_a_password_field_named_like_a_token_replays(project, site):
    site.routes["/"] = Reply(body="<form method=post action=/in><input type=password name=pin>")

    class Member(Walker):
        async def start(self):
            yield (await self.fetch(site.url())).form({"pin": "1234"})

    assert project.run(Member, archive=NAME).items == project.run(Member, replay=NAME).items != []


def resource_record():
    return [Record("WARC-Type: resource\r\nWARC-Target-URI: a:b\r\n", b"head")]


async def test_no_exchange_waits_for_a_commit_while_another_may_be_writing(tmp_path):
    file = ArchiveFile(path := tmp_path / NAME, "j", "id", 0)
    assert not Batches(file, is_shared=True).hold(resource_record, 4)
    batches = Batches(file, is_shared=False)
    assert batches.hold(resource_record, 4)
    assert not records("resource", path)
    large = asyncio.create_task(batches.write(resource_record(), 2**21))
    await asyncio.sleep(0)
    assert not batches.hold(resource_record, 4)
    await large
    assert len(records("resource", path)) == 2
    assert batches.hold(resource_record, 4)
    await file.close()


def test_no_item_is_committed_whose_page_could_not_be_written(project, site, monkeypatch):
    def write(file, data):
        if b"/p/" in gzip.decompress(data):
            raise OSError(28, "No space left on device")
        return real(file, data)

    site.routes |= {"/": page("/p/1", "/p/2"), "*": page()}
    real = ArchiveFile._write
    monkeypatch.setattr(ArchiveFile, "_write", write)
    with pytest.raises(CrawlError, match="No space left"):
        project.run(starting_with(site.url()), archive=NAME, job="j")
    assert project.status("--job", "j")["items"] == 0
    monkeypatch.setattr(ArchiveFile, "_write", real)
    items = project.run(starting_with(site.url()), job="j").items
    assert len({item["url"] for item in items} & {one.url for one in records()}) == 3


def test_the_password_of_a_form_that_a_script_made_is_masked(project, site):
    need_browser()
    site.routes["/"] = Reply(
        body="""<form method=post action=/in>Log in</form><script>document.forms[0].append(
        Object.assign(document.createElement("input"), {type: "password", name: "p"}))</script>"""
    )

    class Member(Walker):
        async def start(self):
            yield (await self.fetch(Request(site.url(), render=True))).form({"p": "hush"})

    project.run(Member, archive=NAME)
    assert (site.log[-1].body, records("request")[-1].body) == (b"p=hush", b"p=***")


def test_a_secret_within_a_parameter_is_masked(project, site):
    site.routes["/api?api_key=hush"] = redirect("/gate?next=%2Fapi%3Fapi_key%3Dhush")
    site.routes["*"] = page(title="found")
    spider = starting_with(site.url("/api?api_key=hush"), site.url('/q?v={"api_key":"hush"}'))
    project.run(spider, archive=NAME)
    assert b"hush" not in gzip.decompress(Path(NAME).read_bytes())
    assert len(project.run(spider, replay=NAME).items) == 2


@pytest.mark.parametrize(
    ("body", "masked"),
    [
        (b"user=a&user%5Bpassword%5D=x+y&n=1", b"user=a&user%5Bpassword%5D=***&n=1"),
        (b'{"a": {"password":"x\\"y"}, "pin": 12}', b'{"a": {"password":"***"}, "pin": "***"}'),
        (b'{"query":"{in(password: \\"x\\")}"}', b'{"query":"{in(password: \\"***\\")}"}'),
        (b"d=%7B%22pwd%22%3A%22x%22%7D", b"d=%7B%22pwd%22%3A%22%2A%2A%2A%22%7D"),
        (b"<a><s:Password t='1'>x</s:Password></a>", b"<a><s:Password t='1'>***</s:Password></a>"),
        (
            b'--b\r\nA: b; name="pw"\r\n\r\nx\r\n--b\r\nA: b; name="f"\r\n\r\n\xff\r\n--b--',
            b'--b\r\nA: b; name="pw"\r\n\r\n***\r\n--b\r\nA: b; name="f"\r\n\r\n\xff\r\n--b--',
        ),
        (b"pageToken=7&author=x&passage=3", b"pageToken=7&author=x&passage=3"),
        (bytes(range(256)), bytes(range(256))),
    ],
)
def test_masking_changes_only_the_secrets_of_a_body(body, masked):
    assert secrets.mask_body(body, secrets.may_be_secret) == masked


@pytest.mark.parametrize("workers", [(), ("--workers", 2)])
def test_after_kills_the_file_is_sound_and_has_the_page_of_every_item(project, new_site, workers):
    hosts, chance = ["127.0.0.1", "127.0.0.2"], random.Random(len(workers))
    site = new_site(*hosts)
    site.routes["/"] = page(*numbered(60))
    site.routes["*"] = lambda hit: page(title=chance.randbytes(20_000).hex(), delay=0.02)
    project.spider(WALK, [site.url(host=host) for host in hosts])
    words = "run", "spider.py", "--job", "j", "-o", "items.jsonl", *workers
    for _ in range(2):
        enough = len(site.hits) + chance.randint(5, 40)
        process = project.start(*words, "--archive", NAME)
        wait_until(lambda: len(site.hits) > enough or process.poll() is not None)  # noqa: B023
        process.kill()
        process.wait()
    assert project.crawl(*words).code == 0  # the job knows its archive
    assert len(project.items()) == 122
    assert {item["url"] for item in project.items()} <= {one.url for one in records()}
    check = [sys.executable, "-m", "fastwarc.cli", "check", "--verify-payloads", NAME]
    assert b"verified successfully" in subprocess.run(check, capture_output=True).stdout


async def test_a_file_that_is_cut_at_any_byte_is_mended(project, site):
    project.run(site.url(), archive=NAME, job="j")
    path, whole = Path(NAME), Path(NAME).read_bytes()
    job_id = records("warcinfo")[0].body.split()[-1].decode()
    counts = []
    for size in [*range(30), *range(30, len(whole), 41), len(whole)]:
        path.write_bytes(whole[:size])
        await ArchiveFile(path, "j", job_id, whole_until=size // 2).close()
        assert (len(records("warcinfo")), len(records("request"))) == (1, len(records()))
        counts.append(len(records()))
    assert (counts, set(counts)) == (sorted(counts), {0, 1, 2})


def test_a_file_that_is_not_the_jobs_own_is_never_written_to(project, site):
    project.run(site.url(), archive=NAME, job="first")
    project.write("notes.warc.gz", "my notes")
    before = Path(NAME).read_bytes()
    for options in {}, {"job": "second"}, {"job": "first", "fresh": True}:
        for name in NAME, "notes.warc.gz":
            with pytest.raises(UsageError, match="is there already"):
                project.run(site.url(), archive=name, **options)
    assert project.status("--job", "first")["pages"] == 1
    project.crawl("jobs", "--remove", "first", "-y")
    with pytest.raises(UsageError, match="is there already"):
        project.run(site.url(), archive=NAME, job="first")
    assert (Path(NAME).read_bytes(), Path("notes.warc.gz").read_text()) == (before, "my notes")
    assert len(site.hits) == 1


def test_nothing_is_added_after_bytes_that_are_not_ours(project, site):
    project.run(site.url(), archive=NAME, job="j")
    Path(NAME).write_bytes(before := Path(NAME).read_bytes() + b"junk")
    with pytest.raises(CrawlError, match="is damaged at byte"):
        project.run(site.url(), archive=NAME, job="j")
    assert Path(NAME).read_bytes() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"archive": "site.zip"}, "ends in .warc.gz"),
        ({"archive": NAME, "cache": "replay"}, "would lack the pages"),
        ({"archive": NAME, "replay": Path(__file__).parents[3] / "examples/shop.warc.gz"}, "each"),
    ],
)
def test_options_that_cannot_work_are_refused(project, site, options, words):
    with pytest.raises(UsageError, match=words):
        project.run(site.url(), **options)


def test_a_full_disk_ends_the_run_with_a_sound_file(project, site):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 2**20, 3 * 2**20))

    site.routes |= {"/": page(*numbered(10)), "*": lambda hit: Reply(body=os.urandom(500_000))}
    project.spider(WALK, [site.url()])
    words = "run", "spider.py", "--job", "j", "--archive", NAME, "-o", "items.jsonl"
    ran = project.crawl(*words, preexec_fn=limit_files)
    assert (ran.code, f"cannot write {NAME}" in ran.err) == (1, True)
    assert 2 < len(records()) < 12
    assert project.crawl(*words).code == 0
    assert len({item["url"] for item in project.items()} & {one.url for one in records()}) == 11


def test_a_download_that_was_cut_off_is_recorded_whole_and_replays(project, site):
    data = random.Random(1).randbytes(12 * 2**20)
    half = len(data) // 2

    def serve(hit):
        if hit.visit == 1:
            head = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n' % len(data)
            return head + data[:half]
        extent = f"bytes {half}-{len(data) - 1}/{len(data)}"
        return Reply(206, data[half:], {"ETag": '"1"', "Content-Range": extent})

    site.routes["/big.bin"] = serve
    spider = starting_with(Download(site.url("/big.bin")))
    path = Path(project.run(spider, archive=NAME).items[0]["path"])
    assert [one.body for one in records()[1:]] == [data[:half], data[half:], data]
    path.unlink()
    assert project.run(spider, replay=NAME).items[0]["size"] == len(data)
    assert (path.read_bytes(), len(site.hits)) == (data, 2)


def test_each_run_of_a_job_that_repeats_has_the_archive_that_it_names(project, site):
    project.run(site.url(), job="j", again=True, archive="{job}-1.warc.gz")
    project.run(site.url(), job="j", again=True)
    assert [one.url for one in records(name="j-1.warc.gz")].count(site.url()) == 1
    assert len(site.hits) == 2


def test_a_days_second_run_has_a_file_of_its_own_and_a_refusal_leaves_the_job(project, site):
    options = {"job": "j", "again": True, "archive": "{date}.warc.gz"}
    for _ in range(2):
        project.run(site.url(), changes="{date}.jsonl", **options)
    names = [{path.name.split(".")[0] for path in Path().glob(f"*.{e}")} for e in ("gz", "jsonl")]
    assert (names[0], len(names[0])) == (names[1], 2)
    with pytest.raises(UsageError, match="is there already"):
        project.run(site.url(), fresh=True, **options)
    assert project.status()["items"] == 1
