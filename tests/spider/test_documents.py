"""Sitemaps, XML, fragments, forms and JSON, as sites really send them."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import Reply

from crawler import (
    CrawlError,
    CrawlSpider,
    Response,
    Selector,
    SitemapSpider,
    Spider,
    UrlListSpider,
)
from crawler.spider.sitemap_file import read_sitemap

seeded = settings(derandomize=True, deadline=None, max_examples=200)

URL, WRITTEN = "http://a.example/é?a=1&b=2", "http://a.example/é?a=1&amp;b=2"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
ENTRY = f"<url><loc>{WRITTEN}</loc></url>"
RSS = f"""<rss xmlns:a="urn:a"><channel><link>/home</link><image><url>/logo</url></image><item>
<a:link rel="self" href="/no"/><link>{WRITTEN}</link>
<pubDate>Sun, 15 Mar 2026 08:00:00 GMT</pubDate>
</item></channel></rss>"""
ATOM = f"""<feed xmlns="http://www.w3.org/2005/Atom"><link href="/home"/><entry><link rel="edit"
href="/no"/><link href="{WRITTEN}"/><updated>2026-03-15T08:00:00+00:00</updated></entry></feed>"""


def urlset(before=""):
    return f'{DECLARATION}<urlset xmlns="urn:map">{before}{ENTRY}</urlset>'


def locations(body):
    return [entry["loc"] for entry in read_sitemap(body).entries]


def response(body, kind):
    return Response("http://a.example/", body=body, headers={"Content-Type": kind})


@pytest.mark.parametrize(
    "text",
    [
        *(
            junk + urlset()
            for junk in ("<!-- x -->", "\n", "Notice: x", "<br><b>Warning</b>: <br>")
        ),
        "<b>Warning</b>" + urlset().removeprefix(DECLARATION),
        urlset() + "<script>1</script> cached",
        *map(
            urlset,
            ["<a>&nbsp; & \x0b &#0; &#xD800;</a>", "<a>1 < 2 ]]></a>", "</b>", "<a><br></a>" * 300],
        ),
        *map(urlset, ["<a b=c b='<' d/>", "<x:a/>", "<a:1/>", "<a>&nbsp;</a>", DECLARATION]),
    ],
    ids=lambda text: text.replace(DECLARATION, "")[:40],
)
def test_a_flaw_in_xml_costs_no_text(text):
    assert locations(text.encode()) == [URL]
    page = response(text.encode(), "text/xml")
    assert page.xpath("/urlset/url/loc/text()").getall() == page.css("loc::text").getall() == [URL]


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1"])
@pytest.mark.parametrize("junk", ["", "junk"])
def test_a_sitemap_is_read_in_its_encoding(encoding, junk):
    assert locations((junk + urlset().replace("UTF-8", encoding)).encode(encoding)) == [URL]


def test_gzip_members_are_joined_and_what_follows_them_is_left():
    body = urlset().encode()
    assert locations(gzip.compress(body[:60]) + gzip.compress(body[60:]) + b"<!-- x -->") == [URL]
    with pytest.raises(ValueError, match="cut off"):
        read_sitemap(gzip.compress(body)[:-20])
    with pytest.raises(ValueError, match="50 MB"):
        read_sitemap(gzip.compress(bytes(2**20)) * 5000)


@pytest.mark.parametrize("feed", [RSS, ATOM, f"junk{RSS}", f"junk{ATOM}"], ids=range(4))
def test_a_feed_is_a_sitemap(feed):
    (entry,) = read_sitemap(feed.encode()).entries
    assert (entry["loc"], entry["lastmod"]) == (URL, "2026-03-15T08:00:00+00:00")


def test_a_cut_sitemap_gives_only_whole_entries_and_says_so():
    body = urlset(ENTRY).encode()
    for length in range(body.index(b"<url>"), len(body) + 1):
        sitemap = read_sitemap(body[:length])
        assert sitemap.entries == [{"loc": URL}] * body[:length].count(b"</url>")
        assert sitemap.is_whole == (length == len(body))


@pytest.mark.parametrize(
    ("limits", "paths"), [({}, ["/map", "/a"]), ({"max_body": "1MB"}, ["/map"])]
)
def test_a_sitemap_of_40_mb_is_read_unless_max_body_is_set(project, site, limits, paths):
    class Mapped(SitemapSpider):
        sitemap_urls = [site.url("/map"), site.url("/small")]

        def parse(self, response):
            yield {}

    padding = f"<url><note>{'x' * 10_000}</note></url>" * 4000
    site.routes["/map"] = Reply(body=f"<urlset>{padding}<url><loc>/a</loc></url></urlset>")
    site.routes["/small"] = Reply(body="<urlset/>")
    project.run(Mapped, {"defaults": limits})
    assert [path for path in site.paths if path != "/small"] == paths


PAGE = """<tr><td><base href="/b/"><a href="x">é</a><form action="/f" accept-charset="latin1">
<select name=s><option>1</select><input name=q><button>Go</button></form></td></tr><meta
charset="utf-8"><script type="application/ld+json">{"@graph": [{}]}</script>"""
FLAWS = rb"< > </ & &# &#xD800; <!-- <![CDATA[ ]]> <?xml <!DOCTYPE : \" ' <td> <col> <a:b>".split()


@st.composite
def mangled(draw, *texts):
    body = draw(st.sampled_from(texts)).encode()
    for _ in range(draw(st.integers(0, 4))):
        at, lost = draw(st.integers(0, len(body))), draw(st.sampled_from([0, 0, 1, 7, 1000]))
        body = body[:at] + draw(st.sampled_from(FLAWS) | st.binary(max_size=3)) + body[at + lost :]
    return body


@seeded
@given(mangled(urlset(ENTRY), RSS, ATOM), st.booleans(), st.integers(0, 400))
def test_a_mangled_sitemap_gives_entries_or_says_what_is_wrong(body, is_packed, length):
    try:
        found = locations(gzip.compress(body)[:length] if is_packed else body)
    except ValueError as error:
        found = [str(error)]
        assert "sitemap" in found[0]
    assert all(url and isinstance(url, str) for url in found)


@seeded
@given(mangled(PAGE, f"<p>{PAGE}", urlset(), ATOM), st.sampled_from(["text/html", "text/xml", ""]))
def test_a_mangled_page_can_be_read_in_every_way(body, kind):
    page = response(body, kind)
    texts = [page.text, page.visible_text(), Selector(page.text).get()]
    texts += page.css("*").getall() + page.xpath("//@*|//text()").getall()
    texts += page.css("a").xpath("..").getall() + [r.url for r in page.follow_all(css="a")]
    assert all(isinstance(text, str) for text in texts)
    assert all(isinstance(found, dict) for found in page.json_ld())
    try:
        outcome = page.form().method
    except ValueError as error:
        outcome = str(error)
    assert outcome in ("GET", "the page has no form")


@pytest.mark.parametrize(
    "html",
    [
        "<tr><td>1</td></tr><tr><td>2</td></tr>",
        "<td>1</td><th>2</th>",
        "<thead><tr><th>1</th></tr></thead><tbody><tr><td>2</td></tr></tbody>",
        "<caption>1</caption>",
        "<col><col>",
        "<tr><td><table><tbody><tr><td>1</td></tr></tbody></table></td></tr><p>2</p>",
        "<option>1</option>",
        "<li>1</li>",
    ],
)
def test_a_fragment_keeps_its_elements(html):
    assert Selector(html).css("body").get() == f"<body>{html}</body>"
    assert Response.from_html(html).css("body").get() == f"<body>{html}</body>"
    nested = Selector(f"<div title='<td>'>{html}</div>")
    assert "".join(nested.xpath("//div/*").getall()) == html


def test_a_frame_needs_no_frameset():
    assert Selector('<frame src="a">').css("frame::attr(src)").get() == "a"


def test_a_form_without_the_given_fields_is_warned_of_without_values(caplog):
    page = Response.from_html(
        '<form action="/logout?key=hunter1"><input name=csrf value=hunter2></form>'
        '<form id=login action="/in"><input name=pw></form>'
    )
    page.form()
    page.form({"pw": "hunter3", "extra": "1"})
    assert not caplog.text
    page.form({"password": "hunter3"})
    assert "['password']" in caplog.text
    assert "'/logout'> with ['csrf']; <form id='login' action='/in'> with ['pw']" in caplog.text
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(
    ("accepted", "sent"),
    [
        ("", "%E9"),
        ("UTF-8", "%C3%A9"),
        ("nonsense, utf-16", "%C3%A9"),
        ("koi8-r utf-8", "%26%23233%3B"),
        ("hex idna", "%E9"),
    ],
)
def test_a_form_is_sent_in_the_charset_that_it_accepts(accepted, sent):
    html = f'<meta charset=latin1><form accept-charset="{accepted}"><input name=q></form>'
    assert Response.from_html(html.encode()).form({"q": "é"}).url.endswith(f"?q={sent}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json_is_read_wherever_text_is(encoding):
    page = response('{"name": "café crème"}'.encode(encoding), "application/json")
    assert page.json() == {"name": "café crème"}


@pytest.mark.parametrize("ready", [CrawlSpider, SitemapSpider, UrlListSpider])
@pytest.mark.parametrize("base", [object, Spider])
def test_a_mixin_that_comes_first_is_used(ready, base):
    class Parsing(base):
        def parse(self, response):
            return "the mixin's"

    class Mixed(Parsing, ready):
        pass

    class Own(ready, Parsing):
        def parse(self, response):
            return "its own"

    assert (Mixed().parse(None), Own().parse(None)) == ("the mixin's", "its own")


@pytest.mark.parametrize(
    ("ready", "method"),
    [
        (CrawlSpider, "parse"),
        (CrawlSpider, "parse_start_url"),
        (SitemapSpider, "parse"),
        (SitemapSpider, "sitemap_filter"),
        (UrlListSpider, "parse"),
        (UrlListSpider, "failed"),
    ],
)
def test_a_mixin_that_a_default_would_hide_is_refused(ready, method):
    mixin = type("Parsing", (), {method: lambda self, given: None})
    with pytest.raises(CrawlError, match=f"hides Parsing.{method}; put Parsing before"):
        type("Shop", (ready, mixin), {})
