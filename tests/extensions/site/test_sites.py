"""`crawl run URL`: what the site is, its flags, and a login in the start URL."""

import base64
import shlex
import sys

import pytest
from programs import need_browser
from project import Walker, paths_of, starting_with
from sites import Reply, page, redirect

from crawler.extensions.site.spider import SiteSpider
from crawler.model.errors import UsageError
from crawler.spider.markdown import require

LOGIN = "Basic " + base64.b64encode(b"staff:s3/same").decode()
ARTICLE = (
    '<html lang="en"><title>Tea</title><meta name="description" content="On tea">'
    '<nav><a href="/">Menu</a></nav><main><h1>Tea</h1><p>Boil <a href="water">it</a>.</p></main>'
)


def with_login(url):
    return url.replace("//", "//staff:s3%2Fsame@")


def guarded(site, routes):
    def answer(hit):
        is_welcome = hit.headers.get("Authorization") == LOGIN
        return routes.get(hit.path, Reply(404)) if is_welcome else Reply(401)

    site.routes = {"*": answer}


def sitemap(*urls, root="urlset", tag="url"):
    entries = "".join(f"<{tag}><loc>{url}</loc></{tag}>" for url in urls)
    return Reply(body=f"<{root}>{entries}</{root}>", headers={"Content-Type": "text/xml"})


def text(body):
    return Reply(body=body, headers={"Content-Type": "text/plain"})


def scraped(project, spider, **options):
    return list(project.run(spider, **options).items)


def resume_words(ran):
    return shlex.split(ran.err.partition("Resume with: crawl ")[2].splitlines()[0])


def test_the_site_is_where_the_start_url_ends_up_across_a_resume(project, new_site, either_store):
    old, site, other = new_site(), new_site(), new_site()
    old.routes["/"] = redirect(site.url(), 301)
    site.routes["/"] = page("/a", "/out", "/moved", old.url("/old"), other.url())
    site.routes |= {"/a": page("/b"), "/out": redirect(other.url()), "/moved": redirect("/c", 301)}
    project.crawl("run", old.url(), "--job", "j", "--max-pages", 1)
    assert project.crawl("run", "--job", "j", "-o", "items.jsonl", "--workers", 2).code == 0
    assert paths_of(project.items()) == ["/", "/a", "/b", "/c"]
    assert (old.paths, other.log, project.status()["skipped"]["offsite"]) == (["/"], [], 3)


def test_several_start_urls_may_link_to_each_other_and_stand_between_flags(project, new_site):
    one, two, three = new_site(), new_site(), new_site()
    one.routes["/"] = page(two.url("/only"))
    ran = project.crawl("run", one.url(), two.url(), "--job", "j", three.url(), "--max-pages", 1)
    assert resume_words(ran)[1:4] == [one.url(), two.url(), three.url()]
    found = {item["url"] for item in project.crawl("run", "--job", "j", "-o", "-").lines}
    assert found == {one.url(), two.url(), two.url("/only"), three.url()}


def test_a_link_that_is_off_one_site_is_still_followed_on_its_own(project, new_site):
    one, old, two = new_site(), new_site(), new_site()
    one.routes["/"] = page(two.url("/a"))
    old.routes["/"] = redirect(two.url(), 301)
    two.routes["/"] = page("/a", delay=0.2)
    assert paths_of(scraped(project, SiteSpider(one.url(), old.url()))) == ["/", "/", "/a"]


def test_a_refresh_is_followed_as_a_link(project, new_site):
    site, other = new_site(), new_site()
    values = ["0; URL=a", "5,url = 'b'x", "1.5 c", "30", "url=no", f"0;url={other.url()}"]
    tags = "".join(f'<meta http-equiv="Refresh" content="{value}">' for value in values)
    site.routes["/"] = Reply(body=tags, headers={"Refresh": '0; url="/d"'})
    assert paths_of(scraped(project, SiteSpider(site.url()))) == ["/", "/a", "/b", "/c", "/d"]
    assert other.log == []


def test_patterns_bind_links_and_redirects_but_not_the_start_url(project, site):
    site.routes["/"] = redirect("/home?print=1")
    links = "/guide/a", "/guide/a?print=1", "/blog", "/guide/gone", "/guide/denied"
    site.routes["/home?print=1"] = page(*links)
    site.routes["/guide/gone"] = redirect("/news", 301)
    site.routes["/guide/denied"] = redirect("/guide/b?print=1", 301)
    ran = project.crawl("run", site.url(), "--allow", "/guide/", "--deny", "print=1", "-o", "-")
    assert paths_of(ran.lines) == ["/guide/a", "/home?print=1"]
    assert not {"/blog", "/guide/a?print=1", "/guide/b?print=1"} & set(site.paths)
    assert "--allow or --deny: 4" in ran.err


def test_a_job_keeps_its_flags_and_a_new_deny_covers_its_queue(project, site):
    site.routes |= {"/": page("/a", "/trap", "/x-y"), "/a": page("/b", "/c-y")}
    ran = project.crawl("run", site.url(), "--job", "j", "--deny=-y", "--max-pages", 1)
    assert "--deny=-y" in resume_words(ran)
    project.crawl("run", "--job", "j", "--allow", "/[abc]")
    assert site.paths == ["/", "/a", "/b"]
    assert "replaces the job's patterns" in project.crawl("run", "--job", "j", "--deny", "z").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["URL", "--allow", "*.html"], "--allow '*.html' is not a regular expression"),
        (["URL", "--deny", ""], "--deny has an empty pattern"),
        (["URL", "books"], "books is not a valid URL"),
        (["spider.py", "URL"], "one spider, or several URLs"),
        (["spider.py", "--sitemap"], "--sitemap is for `crawl run URL`"),
        (["http://staff:s3/same@127.0.0.1/"], "http://***@127.0.0.1/ is not a valid URL"),
        (["staff:s3same@127.0.0.1"], "***@127.0.0.1 is not a valid URL"),
    ],
)
def test_a_mistake_is_a_usage_error_before_any_request(project, site, words, message):
    project.spider("")
    ran = project.crawl("run", *(site.url() if word == "URL" else word for word in words))
    assert (ran.code, message in ran.err, "same" in ran.err, site.log) == (2, True, False, [])


def test_sitemaps_on_any_host_add_pages_of_the_site_at_depth_0(project, new_site):
    old, site, files = new_site(), new_site(), new_site()
    old.routes["/"] = redirect(site.url(), 301)
    site.routes["/robots.txt"] = text(f"Sitemap: {files.url('/index.xml')}")
    maps = files.url("/index.xml"), site.url("/map.xml")
    files.routes["/index.xml"] = sitemap(*maps, root="sitemapindex", tag="sitemap")
    site.routes["/map.xml"] = sitemap(site.url("/a"), site.url("/no"), files.url("/b"))
    site.routes["/"] = page("/linked")
    spider = SiteSpider(old.url(), deny=["no", "xml"], sitemap=True)
    assert paths_of(scraped(project, spider, max_depth=0)) == ["/", "/a"]


def test_a_sitemap_that_a_page_links_to_is_read_all_the_same(project, site):
    site.routes |= {"/": page("/sitemap.xml"), "/sitemap.xml": sitemap(site.url("/a"))}
    scraped(project, SiteSpider(site.url()), cache="replay")
    for _ in range(2):
        site.log.clear()
        found = scraped(project, SiteSpider(site.url(), sitemap=True), cache="replay")
        assert paths_of(found) == ["/", "/a"]
    assert site.log == []


def test_sitemaps_are_read_when_the_start_page_is_missing(project, site):
    site.routes |= {"/": Reply(404), "/sitemap.xml": sitemap(site.url("/a"))}
    assert paths_of(scraped(project, SiteSpider(site.url(), sitemap=True))) == ["/a"]


@pytest.mark.parametrize("answer", [Reply(404), page()])
def test_a_site_without_a_sitemap_gets_a_warning_and_no_letter(project, site, answer):
    site.routes["/sitemap.xml"] = answer
    ran = project.crawl("run", site.url(), "--sitemap")
    assert ("has no sitemap" in ran.err, "dead letter" in ran.err) == (True, False)


def test_markdown_and_the_stated_metadata_reach_workers_and_changes(project, site):
    site.routes |= {"/": Reply(body=ARTICLE), "/sitemap.xml": sitemap(site.url("/a"))}
    again = "--job", "j", "--again", "--changes", "changes.jsonl"
    flags = "--markdown", "--sitemap", "--deny", "water", "--workers", 2
    project.crawl("run", site.url(), *flags, *again, "-o", "items.jsonl")
    assert paths_of(project.items()) == ["/", "/a"]
    item = project.items()[0]
    assert item["markdown"].strip() == f"# Tea\n\nBoil [it]({site.url('/water')})."
    assert (item["description"], item["language"], "date" in item) == ("On tea", "en", False)
    site.routes["/"] = Reply(body=ARTICLE.replace("Boil", "Heat"))
    project.crawl("run", *again)
    (change,) = project.items("changes.jsonl")
    assert (change["change"], set(change["before"])) == ("changed", {"text", "markdown"})


def test_a_missing_extra_is_named_before_any_request(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    require.cache_clear()
    with pytest.raises(UsageError, match="the extra `markdown`"):
        SiteSpider(site.url(), markdown=True)


def test_a_login_serves_its_origin_alone_and_is_shown_nowhere(project, new_site):
    site, other = new_site(), new_site()
    routes = {
        "/robots.txt": text("User-agent: *\nDisallow: /closed"),
        "/sitemap.xml": sitemap(site.url("/listed")),
        "/": page(site.url("/a"), "/closed", "/missing", "/away"),
        "/a": Reply(body=ARTICLE),
        "/listed": page(),
        "/away": redirect(other.url("/b")),
    }
    guarded(site, routes)
    flags = "--job", "j", "--sitemap", "--markdown", "-v", "--max-pages", 1
    runs = [project.crawl("run", with_login(site.url()), other.url(), *flags)]
    runs.append(project.crawl(*resume_words(runs[0]), "-v", "-o", "-"))
    assert paths_of(runs[1].lines) == ["/", "/", "/a", "/b", "/listed"]
    assert ("/closed" in site.paths, 401 in [hit.status for hit in site.log]) == (False, False)
    assert not any("Authorization" in hit.headers for hit in other.log)
    for command in "status --json", "jobs --json", "dlq show 1 --json", "report -o -":
        runs.append(project.crawl(*command.split()))
    shown = "".join(ran.out + ran.err for ran in runs)
    assert [ran.code for ran in runs] == [0] * 6
    assert not any(secret in shown for secret in ("s3%2F", "s3/same", "staff", LOGIN[6:]))


def test_the_cache_does_not_give_a_logins_pages_to_a_run_without_it(project, site):
    site.routes["/"] = lambda hit: page(title="Authorization" in hit.headers)
    urls = with_login(site.url()), site.url(), with_login(site.url())
    titles = [scraped(project, SiteSpider(url), cache="replay")[0]["title"] for url in urls]
    assert (titles, site.paths) == (["True", "False", "True"], ["/", "/"])


def test_a_job_whose_urls_hold_the_login_resumes_with_each_page_once(project, site):
    class Released(starting_with(with_login(site.url()), base=Walker)):
        name = "127.0.0.1"

    guarded(site, {"/": page("/a"), "/a": page("/", site.url(), site.url("/b")), "/b": page("a")})
    project.run(Released, job="j", max_pages=1)
    items = project.crawl("run", with_login(site.url()), "--job", "j", "-o", "-").lines
    assert [item["url"] for item in items[1:]] == [site.url("/a"), site.url("/b")]
    assert site.paths == ["/", "/a", "/b"]


def test_a_rendered_page_has_the_login_for_its_own_origin(project, new_site):
    need_browser()
    old, site, other = new_site(), new_site(), new_site()
    script = "fetch('/data').then(r => r.text()).then(t => document.body.innerHTML = t)"
    body = f"<body><script src={other.url('/x.js')}></script><script>{script}</script>"
    guarded(site, {"/": Reply(body=body), "/data": text("<h1>Loaded</h1>")})
    old.routes["/"] = Reply(body=f"<script>location = '{other.url()}'</script>")
    ran = project.crawl("run", with_login(site.url()), old.url(), "--render", "--markdown", "-o-")
    found = {item["url"]: item["markdown"].strip() for item in ran.lines}
    assert (found.keys(), found[site.url()]) == ({site.url(), other.url()}, "# Loaded")
    assert "/x.js" in other.paths
    assert not any("Authorization" in hit.headers for hit in other.log)


@pytest.mark.parametrize("flags", [[], ["--sitemap"]])
@pytest.mark.parametrize(
    ("routes", "reason"),
    [
        ({"/robots.txt": text("User-agent: *\nDisallow: /$")}, "robots.txt does not allow"),
        ({"/": text("plain")}, "the start URLs are not HTML"),
    ],
)
def test_a_run_with_no_items_says_why(project, site, routes, reason, flags):
    site.routes |= routes
    assert f"Nothing was scraped: {reason}" in project.crawl("run", site.url(), *flags).err


def test_a_page_has_depth_0_if_a_sitemap_lists_it_after_a_link_has_led_to_it(project, site):
    site.routes |= {"/": page("/a"), "/a": page("/b"), "/b": page("/c")}
    site.routes["/sitemap.xml"] = sitemap(site.url("/a"))
    found = scraped(project, SiteSpider(site.url(), sitemap=True), max_depth=1)
    assert paths_of(found) == ["/", "/a", "/b"]
