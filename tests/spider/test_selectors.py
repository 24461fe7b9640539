import copy
from pathlib import Path

import parsel
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import need

from crawler import Response, Selector

MANUAL = Path("/usr/share/doc/python3.11/html")
QUERIES = [
    "title::text",
    "h1::text",
    "h1 ::text",
    "h2 *::text",
    "a::attr(href)",
    "div.body p::text",
    "div.body > section > p ::text",
    "dl ::attr(id)",
    "h1::text, h2::text",
    "h2::text, h3 a::attr(href)",
    "li::text",
    'a:contains("module")::attr(href)',
    'p:contains("Changed in") ::text',
    "dt:first-child + dd > p:nth-child(2)::text",
    "a[href^='#']::attr(title), a.headerlink::attr(title)",
    "span:not(.pre)::attr(class)",
    "nothing::text",
]


@pytest.mark.parametrize("name", ["index", "library/json", "tutorial/classes", "library/pathlib"])
def test_real_pages_give_the_same_answers_as_parsel(name):
    need(MANUAL.is_dir(), "python3.11-doc")
    html = (MANUAL / f"{name}.html").read_text()
    ours, theirs = Response.from_html(html), parsel.Selector(html)
    for query in QUERIES:
        assert ours.css(query).get() == theirs.css(query).get(), query
        assert ours.css(query).getall() == theirs.css(query).getall(), query
        assert ours.css("dl, li").css(query).getall() == theirs.css("dl, li").css(query).getall(), (
            query
        )
    for ask in (
        lambda page: page.xpath("//h2/text() | //a[has-class('headerlink')]/@href").getall(),
        lambda page: page.css("dt").xpath("following-sibling::dd[1]/p[1]//text()").getall(),
        lambda page: page.xpath("//dl").css("dt::attr(id)").re(r"(\w+)\.(\w+)"),
        lambda page: page.xpath("count(//a[@class=$kind])", kind="headerlink").get(),
        lambda page: page.css("p::text").re_first(r"\d+", "none"),
        lambda page: dict(page.css("link").attrib),
    ):
        assert ask(ours) == ask(theirs)


TAGS = st.sampled_from(["div", "span", "b", "section"])
TREES = st.recursive(
    st.sampled_from(["one", "two &amp; é", " three ", "<!-- note -->"]),
    lambda inner: st.builds(
        "<{0}{1}>{2}</{0}>".format,
        TAGS,
        st.sampled_from(["", ' class="x"', ' class="x y" title=""', ' title="t"']),
        st.lists(inner, max_size=4).map("".join),
    ),
    max_leaves=25,
)
COMPOUNDS = st.builds(
    "{}{}".format,
    TAGS,
    st.sampled_from(["", "", ".x", "[title]", ":first-child", ":not(.y)", ':contains("two")']),
)
SELECTORS = st.builds(
    "{}{}".format,
    COMPOUNDS
    | st.builds("{}{}{}".format, COMPOUNDS, st.sampled_from([" ", " > ", " + ", " ~ "]), COMPOUNDS),
    st.sampled_from(["::text", " ::text", "::attr(title)", " ::attr(class)"]),
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(TREES, min_size=1, max_size=4), st.lists(SELECTORS, min_size=1, max_size=2), TAGS)
def test_any_selector_on_any_tree_agrees_with_parsel(trees, selectors, scope):
    html, query = f"<html><body><div>{''.join(trees)}</div></body></html>", ", ".join(selectors)
    ours, theirs = Response.from_html(html), parsel.Selector(html)
    assert ours.css(query).get() == theirs.css(query).get()
    assert ours.css(query).getall() == theirs.css(query).getall()
    assert ours.css(scope).css(query).getall() == theirs.css(scope).css(query).getall()


TESTS = st.sampled_from(
    ["", "", "", "[1]", "[last()]", "[@title]", "[@class='x']", "[contains(@class, 'y')]", "[b]",
    "[@class][2]", "[2][@class]", "[position() > 1]", "[count(*)]", "[count(*) = 1]", "[b[1]]",
    "[not(@title) and @class]", "[text()='one']", "[@title='][' or @class]", "[has-class('x')]",
    "[contains(@class, '')]", "[starts-with(@class, 'x ')]", "[@title='']",
    "[string-length(@title)]", "[(@title='t') + 1]"]
)  # fmt: skip
STEPS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["//", "//", "//", "/", "/following-sibling::", "/ancestor::", "/../"]),
    TAGS | st.just("*"),
    TESTS,
)
PATHS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "."]),
    st.lists(STEPS, min_size=1, max_size=2).map("".join),
    st.sampled_from(["/text()", "//text()", "/text()[last()]", "/@class", "//@title", "/@*", ""]),
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(TREES, min_size=2, max_size=5), st.lists(PATHS, min_size=5, max_size=5))
def test_any_path_on_any_tree_agrees_with_parsel(trees, paths):
    html = f"<html><body><div>{''.join(trees)}</div></body></html>"
    ours, theirs = Response.from_html(html), parsel.Selector(html)
    for path in paths:
        assert ours.xpath(path).get() == theirs.xpath(path).get()
        assert ours.xpath(path).getall() == theirs.xpath(path).getall()
        assert ours.xpath("//b").xpath(path).getall() == theirs.xpath("//b").xpath(path).getall()


@pytest.mark.parametrize(
    ("html", "path", "first"),
    [
        ("<b><b>inner</b>outer</b>", "//b/text()", "inner"),
        ("<b></b><b>second</b>", "//b/text()", "second"),
        ("<svg><text x=1>a</text></svg>", "//svg/text[@x]", '<text x="1">a</text>'),
        ("<b title=''></b><b title=t></b>", "//b/@title", ""),
    ],
)
def test_get_gives_the_first_result_though_the_first_match_has_none(html, path, first):
    assert Response.from_html(html).xpath(path).get() == first


@pytest.mark.parametrize(
    ("base", "encoding", "url"),
    [
        ("", "utf-8", "https://example.com/x"),
        ("<BASE href=/a/>", "utf-8", "https://example.com/a/x"),
        ("<base href=/a/>", "utf-16", "https://example.com/a/x"),
    ],
)
def test_following_an_xpath_parses_the_page_again_only_for_a_base(base, encoding, url):
    page = Response.from_html(f"{base}<a href=x>".encode(encoding))
    assert [request.url for request in page.follow_all(xpath="//a")] == [url]
    assert ("_html" in vars(page)) == bool(base)


@pytest.mark.parametrize("padding", [0, 200_000])
@pytest.mark.parametrize("css", ["a", "a[href]", "body a"])
def test_short_and_long_pages_give_the_same_links(css, padding):
    links = '<A HREF="x#1"><a href=#top><a name=n><svg><a href=y></a></svg><a href><a href=x>'
    page = Response.from_html(f"{links}<template><a href=z></template>{' ' * padding}")
    paths = [
        request.url.removeprefix("https://example.com") for request in page.follow_all(css=css)
    ]
    assert paths == ["/x", "/y", "/"]


def test_a_selection_behaves_as_a_list():
    found = Response.from_html("<p>a</p><p>b</p>").css("p::text")
    assert Selector(text="<p>a</p><p>b</p>").xpath("//p/text()").getall() == ["a", "b"]
    assert (len(found), found[1:].get(), copy.copy(found).getall()) == (2, "b", ["a", "b"])
    assert (found + found).getall() == ["a", "b", "a", "b"]
    assert found[2:].get(default="none") == "none"


@pytest.mark.parametrize(
    ("method", "query"),
    [("css", "a[::text"), ("css", ""), ("xpath", "//a["), ("xpath", "//no/a[@@]/@b")],
)
def test_a_bad_selector_is_named(method, query):
    with pytest.raises(ValueError, match="bad") as error:
        getattr(Response.from_html("<a>"), method)(query)
    assert repr(query) in str(error.value)


def test_json_ld_is_flattened_and_bad_blocks_are_left():
    blocks = '{"@graph": [{"a": 1}]}', "{oops", '//<![CDATA[\n[{"b": 2}]\n//]]>'
    html = "".join(f'<script type="application/ld+json">{block}</script>' for block in blocks)
    assert Response.from_html(html).json_ld() == [{"a": 1}, {"b": 2}]


def test_xml_keeps_its_case_and_needs_no_namespaces():
    body = b'<feed xmlns="urn:x"><link>a</link><pubDate><![CDATA[b]]></pubDate></feed>'
    feed = Response(
        "https://a.example/", headers={"Content-Type": "application/atom+xml"}, body=body
    )
    assert (feed.css("link::text").get(), feed.xpath("//pubDate/text()").get()) == ("a", "b")


@pytest.mark.parametrize("head", ["", "<img src=pixel>"])
def test_links_resolve_against_the_base_element(head):
    page = Response.from_html(
        f'<head>{head}<base href="/shop/"></head><a href="x#1"></a><a href="x#2"></a><a>'
    )
    assert [request.url for request in page.follow_all(css="a")] == ["https://example.com/shop/x"]


def test_a_form_is_sent_as_a_browser_would_send_it():
    html = """<form><input name=q></form>
    <form method=post action=login><input type=hidden name=csrf value="a b"><input name=user>
    <input type=checkbox name=keep checked><input type=checkbox name=no><input name=off disabled>
    <select name=lang><option>en<option value=fr selected>French</select>
    <button name=do value=in>In</button><button name=do value=up>Up</button></form>"""
    page = Response.from_html(html)
    request = page.form({"user": "é"}, click="up")
    assert (request.method, request.url) == ("POST", "https://example.com/login")
    assert request.body == b"csrf=a+b&keep=on&lang=fr&do=up&user=%C3%A9"
    assert page.form({"q": "x"}).url == "https://example.com/?q=x"


@pytest.mark.parametrize(
    "html",
    [
        "<table><form method=post><input type=hidden name=t value=T><tr><td>{}</form></table>",
        "<div><form method=post></div><input type=hidden name=t value=T>{}</form>",
    ],
)
def test_a_misplaced_form_keeps_its_fields(html):
    boxes = "<input type=checkbox name=a value=1><input type=checkbox name=b checked>"
    page = Response.from_html(html.format(boxes) + "<input name=after value=x>")
    assert page.form({"a": True, "b": False}).body == b"t=T&a=1"
    assert page.form(method="GET").url == "https://example.com/?t=T&b=on"


def test_a_flaw_in_xml_spoils_no_url():
    body = b"<?xml version='1.0'?><a><b>x&y=1\x01</b><b>p&amp;q</b><b><![CDATA[r&s]]></b></a>"
    found = Response("https://a.example/", body=body).css("b::text").getall()
    assert found == ["x&y=1", "p&q", "r&s"]


def test_html_inside_json_does_not_set_its_encoding():
    body = '["<meta charset=latin1>", "é"]'.encode()
    assert Response("https://a.example/", body=body).json()[1] == "é"


def test_follow_all_gives_each_other_page_once():
    page = Response.from_html('<a href="#top"></a><a href="b#1"></a><a href="b"></a><a></a><p>')
    assert [request.url for request in page.follow_all(css="body a")] == ["https://example.com/b"]
    assert len(list(page.follow_all(css="a", dont_filter=True))) == 3
