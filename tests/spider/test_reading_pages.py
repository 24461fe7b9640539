"""A page's type, encoding and base, and the limits on what it may cost."""

import time

import psutil
import pytest
from multidict import CIMultiDict
from project import TreeWalker, Walker, starting_with
from sites import Reply

from crawler import Response
from crawler.model.errors import TooLarge
from crawler.spider.content_type import content_type, sniffed_type
from crawler.spider.selector import watchdog

FONTS = "".join(f"<p><font id={n}>x" for n in range(2500))


@pytest.mark.parametrize(
    ("values", "kind", "charset"),
    [
        (["Text/HTML ; Charset=GBK"], "text/html", "GBK"),
        (["text/plain;charset=gbk, text/html"], "text/html", None),
        (["text/html;charset=gbk;a=b", "text/html;x=y"], "text/html", "gbk"),
        (["text/html;charset=gbk", "x/x", "text/html;x=y"], "text/html", None),
        (["text/html", "cannot-parse", "*/*", ""], "text/html", None),
        (["text/html,charset=gbk"], "text/html", None),
        (["text/html charset=gbk"], "text/html", None),
        (['text/html;a=",x/x;charset=big5";charset="g\\bk";charset=koi8-r'], "text/html", "gbk"),
        (["text/html", "application/pdf"], "application/pdf", None),
        (["*/*;charset=gbk"], "", None),
        (["unknown/unknown"], "", None),
        ([], "", None),
    ],
)
def test_content_type_is_read_as_browsers_read_it(values, kind, charset):
    headers = CIMultiDict(("content-type", value) for value in values)
    assert content_type(headers) == (kind, charset)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"\n<!DOCTYPE html>", "text/html"),
        (b"<P>tea", "text/html"),
        (b"<price>3", "text/plain"),
        (b"<?xml version", "text/xml"),
        (b"%PDF-1.7", "application/pdf"),
        (b"PK\3\4<html>", "application/octet-stream"),
    ],
)
def test_a_body_without_a_type_is_known_by_its_first_bytes(body, kind):
    assert sniffed_type(body) == kind


@pytest.mark.parametrize(
    ("header", "meta", "encoding"),
    [
        ("", """<meta http-equiv=content-type content="text/html; charset='koi8-u'">""", "koi8-u"),
        ("", """<META CONTENT='a; CHARSET = "koi8-u"' HTTP-EQUIV=Content-Type>""", "koi8-u"),
        ("", """<meta name=hint content="charset='koi8-u'">""", "utf-8"),
        ("", """<!-- <meta http-equiv=content-type content="charset='koi8-u'"> -->""", "utf-8"),
        (";charset=cp866, text/html;charset=cp1251", "<meta charset=koi8-u>", "cp1251"),
        (";charset=caf\udce9", "<meta charset=koi8-u>", "koi8-u"),
    ],
)
def test_the_encoding_is_the_one_that_a_browser_takes(header, meta, encoding):
    html, headers = f"{meta}<title>чай</title>", {"Content-Type": f"text/html{header}"}
    response = Response("https://a.example/", headers=headers, body=html.encode(encoding))
    assert (response.encoding, response.text) == (encoding, html)


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/html"}])
@pytest.mark.parametrize(
    ("markup", "path"),
    [
        ("<base target=top><BASE href=/shop/><base href=/other/>", "/shop/cups"),
        ("<!-- <base href=/a/> --><template><base href=/b/></template>", "/cups"),
        ("<svg><base href=/a/></svg>", "/cups"),
    ],
)
def test_the_first_base_counts_wherever_it_is(headers, markup, path):
    body = f"<body><p>{'tea ' * 20_000}{markup}".encode()
    response = Response("https://a.example/", headers=headers, body=body)
    assert response.urljoin("cups") == f"https://a.example{path}"


def attributes(count, value=""):
    return "<p " + " ".join(f"a{n}{value}" for n in range(count)) + ">"


COSTLY = {
    "unclosed fonts": (lambda: FONTS, "MB of memory"),
    "one long tag": (lambda: f"<p><b title={'x' * 100_000}>" + "<p>x" * 10_000, "MB of memory"),
    "attributes": (lambda: attributes(20_001), "20,000 attributes"),
    "attributes that hold a bracket": (lambda: attributes(20_001, "='>'"), "20,000 attributes"),
    "links": (lambda: "<a href=/>x</a>" * 10**6, "1,500,000 tags"),
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_costly_page_is_a_letter_that_names_the_limit(project, site, case):
    class NeedsTheTree(Walker):
        def parse(self, response):
            return {"paragraphs": len(response.css("p"))}

    make, limit = COSTLY[case]
    site.routes["/costly"] = Reply(body=make())
    result = project.run(starting_with(site.url("/costly"), site.url(), base=NeedsTheTree))
    assert (result.item_count, result.dead_letters) == (1, {"too_large": 1})
    assert limit in project.letters()[0]["explanation"]


def test_a_callback_that_needs_no_tree_gets_a_costly_page_whole(project, site):
    class Sizes(Walker):
        def parse(self, response):
            return {"fonts": response.text.count("<font")}

    site.routes["/"] = Reply(body=FONTS)
    assert project.run(starting_with(site.url(), base=Sizes)).items == [{"fonts": 2500}]


def test_refused_pages_do_not_add_up():
    before, kept = psutil.Process().memory_info().rss, []
    for _ in range(4):
        kept.append(response := Response.from_html(FONTS))
        with pytest.raises(TooLarge):
            response.css("p")
    assert psutil.Process().memory_info().rss - before < 50 * 2**20


def test_xpath_has_the_same_limits(monkeypatch):
    monkeypatch.setattr(watchdog, "_SECONDS", 0)
    with pytest.raises(TooLarge, match="s of CPU"):
        Response.from_html(attributes(5000) * 100).xpath("//p")


def test_a_larger_max_body_raises_the_limits(project, site, monkeypatch):
    monkeypatch.setattr(watchdog, "_MAX_TAGS", 20_000)
    site.routes["/"] = Reply(body="<br>" * 30_000)
    spider = starting_with(site.url(), site.url("/a"), base=TreeWalker)
    assert project.run(spider).dead_letters == {"too_large": 1}
    assert project.run(site.url(), {"defaults": {"max_body": "64MB"}}).item_count == 1


def test_large_and_sloppy_pages_are_parsed_whole():
    words = "if (a<b && c) " + "word " * 50_000
    start = f"<script>{words}</script><!-- <p {words} --><img src='{'A' * 200_000}'>"
    rows = "<tr><td><font size=2><b>tea<td>cup" * 20_000
    response = Response.from_html(f"{start}{'<div>' * 2000}<table>{rows}</table><h1>end")
    assert (len(response.css("tr")), response.css("h1::text").get()) == (20_000, "end")


def test_a_quick_parse_is_not_refused_for_what_other_threads_use(monkeypatch):
    monkeypatch.setattr(watchdog._Parse, "check", lambda parse: parse._end("its share"))
    markup, seen = b"x" * 5000, []

    def parser(data):
        while not seen and data == markup:
            time.sleep(0.01)
        monkeypatch.undo()
        seen.append(data)
        return data

    assert watchdog.parse_within_limits(parser, markup) == b"x" * 5000
    assert seen[0].isspace()
