"""A download is whole, is the file that was published, and has its name to itself."""

import gzip
import random
import re
from pathlib import Path

import pytest
from project import starting_with
from sites import HANG, Reply, wait_until

from crawler import CrawlError, Download, Retry, Spider

DATA = random.Random(1).randbytes(700_000)
PACKED = gzip.compress(b"leaf\n" * 5000, mtime=0)


def files():
    return {path.name: path.read_bytes() for path in Path("downloads").rglob("*") if path.is_file()}


def dropping(data=lambda hit: DATA, piece=100_000, validator=("ETag", '"v1"'), checks=True):
    """A server with ranges, whose connections each end after one piece."""

    def answer(hit):
        whole, (name, value) = data(hit), validator(hit) if callable(validator) else validator
        is_same = hit.headers.get("If-Range") == value or not checks
        asked = re.search(r"\d+", hit.headers.get("Range", ""))
        first = int(asked[0]) if asked and is_same else 0
        headers = {name: value, "Content-Type": "a/b", "Content-Length": len(whole) - first}
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(whole) - 1}/{len(whole)}"
        return Reply(206 if first else 200, whole[first : first + piece], headers).encode()

    return answer


@pytest.mark.parametrize(
    "validator", [("ETag", '"v1"'), ("Last-Modified", "Mon, 02 Mar 2026 10:00:00 GMT")]
)
def test_a_cut_off_download_goes_on_for_as_long_as_it_gains(project, site, validator):
    site.routes["/f"] = dropping(validator=validator)
    result = project.run(starting_with(Download(site.url("/f"), path="f")))
    assert (files(), len(site.hits), result.items[0]["size"]) == ({"f": DATA}, 8, len(DATA))


@pytest.mark.parametrize("checks", [True, False], ids=["If-Range", "ignored If-Range"])
def test_a_file_that_has_changed_meanwhile_starts_again(project, site, checks):
    site.routes["/f"] = dropping(
        lambda hit: DATA if hit.visit == 1 else DATA[::-1],
        400_000,
        lambda hit: ("ETag", f'"{hit.visit == 1}"'),
        checks,
    )
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert files() == {"f": DATA[::-1]}


def edited(at):
    return DATA[:at] + b"edited" + DATA[at + 6 :]


@pytest.mark.parametrize(
    ("later", "validator"),
    [
        (edited(9), lambda hit: ("X-None", "-") if "Range" in hit.headers else ("ETag", '"v1"')),
        (edited(9) + b"more", ("ETag", '"v1"')),
        (DATA[::-1], ("ETag", '"v1"')),
    ],
    ids=["the rest has no validator", "another size", "other bytes"],
)
def test_two_versions_are_not_joined_where_if_range_does_not_tell(project, site, later, validator):
    cut = dropping(piece=400_000, validator=validator)
    whole = dropping(lambda hit: later, 10**6, validator, checks=False)
    site.routes["/f"] = lambda hit: cut(hit) if hit.visit == 1 else whole(hit)
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert files() == {"f": later}


@pytest.mark.parametrize(("to", "saved"), [("/v2", edited(9)), ("/v1?sig=2", DATA)], ids=len)
def test_a_redirect_to_another_name_is_another_file(project, site, to, saved):
    site.routes["/f"] = lambda hit: Reply(302, headers={"Location": to if hit.visit > 1 else "/v1"})
    site.routes["/v1"] = dropping(piece=400_000)
    site.routes[to] = dropping(lambda hit: saved, 10**6 if to == "/v2" else 400_000)
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert files() == {"f": saved}


@pytest.mark.parametrize(("second", "resumes"), [("00", False), ("01", True)])
def test_a_date_tells_no_version_within_its_own_second(project, site, second, resumes):
    headers = {"Last-Modified": "Mon, 02 Mar 2026 10:00:00 GMT", "Content-Length": len(DATA)}
    headers["Date"] = f"Mon, 02 Mar 2026 10:00:{second} GMT"
    site.routes["/f"] = lambda hit: Reply(200, DATA[: hit.visit * 400_000], headers).encode()
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert (files(), "Range" in site.hits[1].headers) == ({"f": DATA}, resumes)


@pytest.mark.parametrize(
    "validator",
    [lambda hit: ("ETag", f'"{hit.visit}"'), lambda hit: ("ETag" if hit.visit % 2 else "X", '"1"')],
    ids=["always new", "every other time"],
)
def test_a_download_that_keeps_starting_again_is_given_up(project, site, validator):
    never_whole = dropping(validator=validator, checks=False)
    site.routes["/f"] = lambda hit: never_whole(hit) if hit.visit < 15 else Reply(404)
    result = project.run(starting_with(site.url(), Download(site.url("/f"), path="f")))
    assert (result.dead_letters, files()) == ({"exhausted": 1}, {})


def test_a_cut_off_compressed_transfer_is_asked_for_plain_and_resumed(project, site):
    headers = {"Content-Encoding": "gzip", "ETag": 'W/"v1"'}
    cut, plain = Reply(body=gzip.compress(DATA)[:100_000], headers=headers), dropping()
    site.routes["/f"] = lambda hit: cut if "gzip" in hit.headers["Accept-Encoding"] else plain(hit)
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert files() == {"f": DATA}


@pytest.mark.parametrize("header", ["Content-Encoding", "Transfer-Encoding"])
@pytest.mark.parametrize("trailer", [bytes(8), b""], ids=["wrong", "missing"])
def test_a_file_that_fails_its_gzip_checksum_is_fetched_again(project, site, header, trailer):
    head = f"HTTP/1.1 200 OK\r\n{header}: gzip\r\nConnection: close\r\n\r\n".encode()
    damaged, sound = gzip.compress(b"loaf")[:-8] + trailer, PACKED + PACKED + b"\r\n"
    site.routes["/f"] = lambda hit: head + (damaged if hit.visit == 1 else sound)
    project.run(starting_with(Download(site.url("/f"), path="f")))
    assert files() == {"f": b"leaf\n" * 10_000}


def test_without_a_strong_validator_nothing_is_joined_or_left(project, site):
    site.routes["/f"] = dropping(validator=("ETag", 'W/"v1"'))
    result = project.run(starting_with(site.url(), Download(site.url("/f"), path="f")))
    assert (result.dead_letters, files()) == ({"exhausted": 1}, {})
    assert not any("Range" in hit.headers for hit in site.hits)


@pytest.mark.parametrize("then", ["resume", "remove", "fresh"])
def test_a_killed_runs_part_is_used_and_does_not_outlive_its_job(project, site, then):
    first = dropping(piece=400_000)
    site.routes["/f"] = lambda hit: HANG if hit.visit == 2 else first(hit)
    project.spider(f"async def start(self): yield Download({site.url('/f')!r}, path='f')")
    process = project.start("run", "spider.py", "--job", "j")
    wait_until(lambda: len(site.hits) == 2)
    process.kill()
    process.wait()
    if then == "remove":
        project.crawl("jobs", "--remove", "j", "--yes")
    else:
        project.crawl("run", "spider.py", "--job", "j", *["--fresh"] * (then == "fresh"))
        assert ("Range" in site.hits[2].headers) == (then == "resume")
    assert files() == ({} if then == "remove" else {"f": DATA})


@pytest.mark.parametrize(
    ("name", "sent", "saved"),
    [
        ("a.tar.gz", PACKED, PACKED),
        ("a.tgz", gzip.compress(PACKED), PACKED),
        ("a.txt", PACKED, b"leaf\n" * 5000),
    ],
    ids=["labelled", "packed twice", "no gz file"],
)
def test_a_gz_file_is_saved_as_it_was_published(project, site, name, sent, saved):
    site.routes["/f"] = Reply(
        body=sent, headers={"Content-Encoding": "gzip", "Content-Type": "a/b"}
    )
    project.run(starting_with(Download(site.url("/f"), path=name)))
    assert files() == {name: saved}


def test_posts_to_one_url_have_a_file_each(project, site):
    site.routes["/export"] = lambda hit: Reply(body=hit.body)
    project.run(starting_with(*(Download(site.url("/export"), form={"m": n}) for n in range(3))))
    assert sorted(files().values()) == [b"m=0", b"m=1", b"m=2"]


@pytest.mark.parametrize("resumes", [False, True])
def test_no_two_downloads_of_a_job_share_a_file(project, site, either_store, resumes):
    site.routes["*"] = lambda hit: Reply(body=hit.path)
    spider = starting_with(*(Download(site.url(f"/{n}"), path="f") for n in range(3)))
    if resumes:
        project.run(spider, either_store, job="j", max_pages=1)
    result = project.run(spider, either_store, job="j")
    (item,) = result.items
    assert (site.url(files()["f"].decode()), result.dead_letters) == (item["url"], {"terminal": 2})
    assert project.run(starting_with(Download(site.url("/new"), path="f")), either_store).items
    assert files() == {"f": b"/new"}


@pytest.mark.parametrize("by", ["on_response", "is_blocked", "callback"])
def test_a_refused_download_leaves_the_older_file(project, site, by):
    class Own(Spider):
        async def start(self):
            yield Download(site.url("/f"), self.saved, path="f")

        async def on_response(self, response):
            if by == "on_response":
                self.saved(response)

        def is_blocked(self, response):
            return by == "is_blocked"

        def saved(self, response):
            raise Retry(response.path.read_text())

    project.write("downloads/f", "good")
    site.routes["/f"] = Reply(body="quota reached")
    with pytest.raises(CrawlError, match="is_blocked" if by == "is_blocked" else "quota reached"):
        project.run(Own)
    assert files() == {"f": b"good"}
