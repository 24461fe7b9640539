"""The examples and the ready spiders, against the practice shop."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from programs import need_browser
from project import ROOT, environment
from sites import Reply, numbered, page, redirect


@pytest.fixture
def copy(project, shop):
    return lambda name: project.write("own.py", shop.adapt((ROOT / name).read_text()))


@pytest.fixture
def items(project, copy):
    def run(name, *words):
        ran = project.crawl("run", copy(name), "-o", "-", *words)
        assert ran.code == 0, ran.err
        return ran.lines

    return run


@pytest.mark.parametrize(
    ("name", "count", "one"),
    [
        ("examples/pagination.py", 60, {"title": "The Silent Café", "price": "€26.11"}),
        ("examples/json_api.py", 60, {"id": 60, "title": "The Last Key"}),
        ("examples/login.py", 20, {"order": "Order 1", "total": "33.48"}),
        ("examples/expiring_login.py", 20, {"order": "Order 1", "total": "33.48"}),
        ("examples/sitemap.py", 10, {"title": "The Silent Key", "published": "2025-11-11"}),
        ("examples/typed_items.py", 56, {"price": "12.37", "stock": 5, "published": "2025-02-02"}),
        ("spiders/shop.py", 60, {"title": "The Silent Harbour", "price": 12.37, "stock": 5}),
    ],
)
def test_a_spider_gives_its_items(items, name, count, one):
    found = items(name, "-s", "defaults.rate=unlimited")
    assert len(found) == count
    assert any(one.items() <= item.items() for item in found)


@pytest.mark.parametrize(
    ("name", "count", "one"),
    [
        ("examples/page_calls.py", 10, {"title": "The Silent Café", "stock": 2}),
        ("examples/scrolling.py", 60, {"title": "The Last Key", "price": "€5.20"}),
        ("examples/clicking.py", 60, {"title": "The Last Key", "price": "€5.20"}),
    ],
)
def test_a_spider_that_renders_gives_each_item_once(items, name, count, one):
    need_browser()
    found = items(name)
    assert len(found) == len({item["title"] for item in found}) == count
    assert any(one.items() <= item.items() for item in found)


@pytest.fixture
def members(project, site):
    """A shop whose first login ends at its tenth order, with many requests in flight."""
    valid = set()
    orders = "".join(f'<a class="order" href="{path}">x</a>' for path in numbered(30))
    form = '<form method="post" action="/login"><input name="user"><input name="password"></form>'

    def log_in(hit):
        if hit.method == "GET" or b"practice" not in hit.body:
            return Reply(body=form)
        valid.add(ticket := f"ticket={hit.visit}")
        return redirect("/account", 303, **{"Set-Cookie": ticket})

    def private(hit):
        if (hit.path, hit.visit) == ("/10", 1):
            valid.clear()
        if hit.headers.get("Cookie") not in valid:
            return redirect("/login")
        return Reply(body=f"<h1>{hit.path}</h1>{orders}")

    site.routes |= {"/login": log_in, "*": private}
    text = (ROOT / "examples/expiring_login.py").read_text()
    return project.write("own.py", text.replace("http://127.0.0.1:8765", site.url("")))


def test_requests_that_meet_an_expiry_together_log_in_once(project, site, members):
    ran = project.crawl("run", members, "-o", "-", "-s", "defaults.concurrency=16")
    assert sorted(item["order"] for item in ran.lines) == sorted(numbered(30))
    assert sum(hit.status == 302 and hit.path != "/account" for hit in site.hits) > 3
    assert ([hit.method for hit in site.hits].count("POST"), project.letters()) == (2, [])


def test_a_refused_password_ends_the_run_and_loses_nothing(project, site, members):
    ran = project.crawl("run", members, env=environment(SHOP_PASSWORD="wrong"))
    assert (ran.code, "cannot log in" in ran.err, project.status()["queued"]) == (1, True, 1)
    assert [hit.method for hit in site.hits].count("POST") == 1


def test_files(project, items):
    assert len(items("examples/files.py")) == 10
    assert "A sample of" in (project.folder / "downloads/samples/The Silent Café.txt").read_text()


def test_own_sink(items):
    titles = sorted(item["title"] for item in items("examples/own_sink.py"))
    with closing(sqlite3.connect("titles.db")) as db:
        assert sorted(title for (title,) in db.execute("SELECT title FROM titles")) == titles
    assert len(titles) == 60


def test_embedding(copy):
    printed = subprocess.check_output([sys.executable, copy("examples/embedding.py")], text=True)
    assert len(set(printed.splitlines())) == 60


def test_the_sitemap_spider(items, shop):
    found = items("spiders/sitemap.py", "-a", f"url={shop.url}", "-a", "since=2025-12-01")
    assert [item["data"][0]["@type"] for item in found] == ["Book"] * 5


def test_the_url_list_spider(project, items, shop):
    project.write("urls.txt", f"{shop.url}/books/1\n{shop.url}/nowhere\n")
    found = items("spiders/urls.py", "-a", "file=urls.txt")
    assert {item["status"]: item["title"] for item in found} == {
        200: "The Silent Harbour",
        404: None,
    }


def test_the_link_checker(items, new_site):
    site, other = new_site(), new_site()
    site.routes |= {"/": page("/a", other.url(), other.url("/down")), "/gone.png": Reply(404)}
    site.routes["/a"] = Reply(body='<img src="gone.png">')
    other.routes |= {"/": page("/never"), "/down": Reply(500)}
    found = items("spiders/links.py", "-a", f"url={site.url()}")
    assert {(item["url"], item["status"], item["page"]) for item in found} == {
        (site.url("/gone.png"), 404, site.url("/a")),
        (other.url("/down"), 500, site.url()),
    }
    assert "/never" not in other.paths


def test_the_link_checker_reads_past_a_link_that_is_no_url(items, project, site):
    site.routes |= {"/": page("http://[your-server/", "/gone"), "/gone": Reply(404)}
    found = items("spiders/links.py", "-a", f"url={site.url()}", "-a", "external=no")
    assert [item["url"] for item in found] == [site.url("/gone")]
    assert "http://[your-server/" in project.crawl("skipped", "--reason", "invalid").out


def test_the_link_checker_names_every_page_and_reads_media(items, site):
    media = '<img srcset="/a,b.png 1x,/gone.png 2x"><video><source src="/gone.mp4"></video>'
    site.routes |= {"/": page("/gone.png", "/a", "/b", "/paper"), "/b": Reply(body=media)}
    site.routes |= {"/a": page("/c", "/gone.png", delay=0.2), "/c": page("/gone.mp4")}
    site.routes |= dict.fromkeys(["/gone.png", "/gone.mp4"], Reply(404))
    site.routes["/paper"] = Reply(403, headers={"cf-mitigated": "challenge"})
    found = items("spiders/links.py", "-a", f"url={site.url()}")
    wanted = [("/gone.mp4", "/b"), ("/gone.mp4", "/c"), ("/gone.png", "/"), ("/gone.png", "/a")]
    wanted += [("/gone.png", "/b"), ("/paper", "/")]
    assert sorted((item["url"], item["page"], item["checked"]) for item in found) == [
        (site.url(url), site.url(on), url != "/paper") for url, on in wanted
    ]
    assert (site.paths.count("/gone.png"), "/a,b.png" in site.paths) == (1, True)


def test_the_link_checker_names_every_page_after_a_resume_with_workers(project, site):
    names = [f"/{letter}" for letter in "abcd"]
    site.routes |= {name: page("/gone", "/old", "/fine") for name in names}
    site.routes |= {"/": page(*names), "/gone": Reply(404), "/old": redirect("/gone", 301)}
    project.configure(defaults={"concurrency": 1})
    words = "run", ROOT / "spiders/links.py", "-a", f"url={site.url()}", "--job", "j"
    project.crawl(*words, "--max-pages", 3)
    project.crawl(*words, "--workers", 2, "-o", "items.jsonl")
    assert sorted((item["url"], item["page"]) for item in project.items()) == [
        (site.url(url), site.url(name)) for url in ("/gone", "/old") for name in names
    ]

    site.routes["/gone"] = page()
    project.crawl(*words, "--again", "-o", "mended.jsonl")
    assert project.items("mended.jsonl") == []


def test_the_scripted_section_is_empty_without_a_browser_and_not_linked(project, shop):
    (shell,) = project.crawl("run", f"{shop.url}/app/endless", "-o", "-").lines
    assert (shell["title"], shell["text"]) == ("An endless list", "")
    plain = project.crawl("run", shop.url, "-o", "-").lines
    assert len(plain) > 60
    assert not [item for item in plain if "/app/" in item["url"]]
