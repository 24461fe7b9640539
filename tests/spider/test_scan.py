"""A scan answers as the tree does, or not at all."""

import gzip
import os
import random
import zlib
from html.entities import html5
from pathlib import Path

import programs
import pytest

from crawler import Request, Response
from crawler.model.errors import TooLarge
from crawler.spider.selector import scan, scan_css, scan_xpath
from crawler.spider.selector.tags import find_tags

MANUALS = Path("/usr/share/doc/python3.11/html"), Path("/usr/share/doc/postgresql-doc-15/html")
# More pages to compare, as .html or .html.gz, and more rounds of made-up ones.
MORE_PAGES, ROUNDS = os.environ.get("SCAN_PAGES"), int(os.environ.get("SCAN_ROUNDS", "1"))

FIELDS = ["title::text", "meta[name=a]::attr(content)", 'meta[property="og:title"]::attr(content)']
LINKS = ["a", "a[href]", "a::attr(href)", "a[href^='/1']", 'a[href$=".html"]::attr(href)']
PATHS = [
    "//*/text()",
    "//*/@id",
    "//a/@href",
    "//title/text()",
    "/html/body/*/@id",
    "//div//text()",
    "//p//@id",
    "//table/tr/td/text()",
    "//*[2]/@id",
    "//li[last()]/text()",
    "//p/following-sibling::*/@id",
    "//*[contains(@class, 'a') and @id]/text()",
    "//*[contains(text(), '1')]/following-sibling::p/text()",
    "//input/@checked",
]


@pytest.fixture(autouse=True)
def no_habits():
    scan._habit_of.cache_clear()


def page_of(body, callback=None, charset="utf-8"):
    url = "https://example.com/a/"
    body = body.encode(charset) if isinstance(body, str) else body
    headers = {"Content-Type": f"text/html; charset={charset}"}
    return Response(url, headers=headers, body=body, request=Request(url, callback))


def by_css(page):
    links = [[one.url for one in page.follow_all(css=css)] for css in LINKS]
    ranked = [one.url for one in page.follow_all(css="a", priority=1)]
    return [page.css(css).getall() for css in FIELDS], links, ranked, page.urljoin("x")


def is_scanned_alike(body, read, tree):
    """Fails if the answers differ, and says whether they came without the tree."""
    scanned, parsed = page_of(body), page_of(body)
    getattr(parsed, tree)
    assert read(scanned) == read(parsed), body
    if tree in vars(scanned):
        scan._habit_of.cache_clear()  # or the next pages would not be scanned
    return tree not in vars(scanned)


def css_is_scanned(body):
    return is_scanned_alike(body, by_css, "_html")


def xpath_is_scanned(body, paths=PATHS):
    def read(page):
        return {path: page.xpath(path).getall() for path in paths}

    return is_scanned_alike(body, read, "_xpath_selector")


def real_pages():
    programs.need(all(folder.exists() for folder in MANUALS), "python3.11-doc or postgresql-doc-15")
    files = [file for folder in MANUALS for file in sorted(folder.rglob("*.html"))]
    files = [file for file in files if file.stat().st_size < 100_000 * ROUNDS]
    yield from (file.read_bytes() for file in files[:: max(1, 40 // ROUNDS)])
    for file in sorted(Path(MORE_PAGES).iterdir()) if MORE_PAGES else ():
        yield gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


@pytest.mark.parametrize("is_scanned", [css_is_scanned, xpath_is_scanned])
def test_real_pages_are_mostly_scanned_and_always_alike(is_scanned):
    scanned = list(map(is_scanned, real_pages()))
    print(sum(scanned), "of", len(scanned))
    assert sum(scanned) > len(scanned) / 2


TAGS = {
    "formatting": "a a a b i font nobr p p div span li ul h1 button form select option",
    "tables": "a a table table tr tr td td th tbody caption col colgroup b div meta body html head",
    "text": "a a title script style textarea iframe noscript noframes xmp plaintext p meta base",
    "foreign": "a a svg svg g path title style desc math foreignobject p div span template",
    "frames": "a p html head body frameset frame title meta base input br img wbr source object",
}
BITS = [
    *" \n\x0b\x0c\0\ufeff\xa0é<>&'\"",
    *["\r\n", "&amp;", "&copy=", "&#0;", "<!--", "-->", "<!--c-->", "<?x>", "</>", "</ ", "]]>"],
    *["<![CDATA[", "<!doctype html>", "</td></tr>", "<tr><td>", "</tr></table>", "<table><tr><td>"],
]
ODD_ATTRIBUTES = [
    " checked",
    ' x="<a href=/q>"',
    " x='></table>'",
    ' x=a"b',
    ' ="',
    " x = '/>'",
    "/",
]
ODD_HREFS = ['"#x"', "''", '" #x"', '"?a&copy=1&amp;b"', '"x.html#y"', "'\r\n/1é'", "http://["]


def misnested(chance, names):
    def piece(n):
        kind, name = chance.random(), chance.choice(names)
        name = name.upper() if chance.random() < 0.1 else name
        if kind < 0.5:
            href = chance.choice(ODD_HREFS) if chance.random() < 0.15 else f"/{n}"
            odd = chance.choice(ODD_ATTRIBUTES) if chance.random() < 0.1 else ""
            end = " />" if chance.random() < 0.05 else ">"
            return f"<{name} href={href} name=a content={n} class='a b' id=i{n}{odd}{end}"
        return f"</{name}>" if kind < 0.75 else f"t{n}" if kind < 0.85 else chance.choice(BITS)

    pieces = [piece(n) for n in range(chance.randint(1, 14))]
    if chance.random() < 0.5:  # whole parts, which a stray piece then spoils
        for part in chance.choices(WHOLE_PARTS, k=2):
            place = chance.randint(0, len(pieces))
            pieces[place:place] = part
        pieces = [
            one
            for one in pieces
            if any(one in part for part in WHOLE_PARTS) or chance.random() < 0.3
        ]
    body = "".join(pieces).encode()
    return body[: chance.randint(0, len(body))] if chance.random() < 0.1 else body


WHOLE_PARTS = [
    ["<table>", "<tr>", "<td>", "<a href=/c>", "</td>", "<td>", "</td>", "</tr>", "</table>"],
    ["<table><tr><td>", "x", "</td></tr></table>", "<a href=/d>"],
    ["<svg>", "<g>", "<title>s</title>", "</g>", "<style>", "</style>", "</svg>"],
    ["<title>", "a &amp; b", "</title>"],
    ["<script>", "'<a href=/s>'", "</script>"],
]


@pytest.mark.parametrize("kind", TAGS)
@pytest.mark.parametrize("is_scanned", [css_is_scanned, xpath_is_scanned])
def test_misnested_markup_is_scanned_alike_or_not_at_all(is_scanned, kind):
    chance = random.Random(zlib.crc32(kind.encode()))
    scanned = [is_scanned(misnested(chance, TAGS[kind].split())) for _ in range(250 * ROUNDS)]
    assert sum(scanned) > len(scanned) / 10


SCRAPS = [
    *['<svg viewBox="<a>">', '<path d="M0"/>', '<svg><use href="#i" /></svg>', "<path/></svg>"],
    *"<>/=\"' \n\x0c-!?&a",
    *["<a", "<p", "</p", "</a>", " href=", ' href="/', ' id="', '">', "/>", "&amp;", "#", "é"],
    *["<!--", "-->", "--!>", "<!", "<script", "</script", "<style", "</STYLE", "<textarea>"],
    *["</textarea>", "<iframe>", "</iframe>", "<title>", "</title>", "<select>", "<noscript>"],
    *[
        "<svg>",
        "</svg>",
        "<g>",
        "<table>",
        "</table>",
        "<tr><td>",
        "</td>",
        "<base",
        "<meta name=a",
    ],
]


def test_scraps_of_tags_are_scanned_alike_or_not_at_all():
    chance = random.Random(7)

    def piece(n):
        whole = [f'<a href="/{n}">', f'<a class="b" href="{n}.html" id="c">', f" content={n}", ">"]
        return chance.choice(whole if chance.random() < 0.4 else SCRAPS)

    pages = ("".join(map(piece, range(chance.randint(2, 16)))) for _ in range(1500 * ROUNDS))
    scanned = list(map(css_is_scanned, pages))
    assert sum(scanned) > len(scanned) / 4


def test_any_path_that_a_scan_takes_is_answered_alike():
    chance, names, taken = random.Random(1), ["p", "div", "a", "b", "*", "body", "html"], 0
    tests = ["@id", "@class='a b'", "contains(@id, '1')", "starts-with(@href, '/1')", "@checked"]
    tests += ["text()='t1'", "contains(text(), 't')", "starts-with(text(), 't')", "@name='A'"]

    def step():
        joined = chance.choice([" and ", " or "]).join(chance.sample(tests, 2))
        mixed = "{} or {} and {}".format(*chance.sample(tests, 3))
        predicates = ["1", "2", "last()", joined, mixed, *chance.sample(tests, 3)]
        picked = chance.sample(predicates, chance.choice([0, 0, 0, 1, 1, 1, 2]))
        return chance.choice(names) + "".join(f"[{one}]" for one in picked)

    def markup():
        return b"".join(misnested(chance, ["p", "div", "a", "b"]) for _ in range(12))

    pages = [markup().replace(b"\0", b"") + b"<br>" for _ in range(5 * ROUNDS)]
    for _ in range(300 * ROUNDS):
        axes = chance.choices(["/", "//", "/following-sibling::"], k=chance.randint(0, 2))
        path = "".join(axis + step() for axis in [chance.choice(["//", "//", "//", "/"]), *axes])
        path += chance.choice(["/", "//"]) + chance.choice(["text()", "@id"])
        scan._habit_of.cache_clear()
        taken += scan_xpath.can_scan(path) and all(
            xpath_is_scanned(one, [path]) for one in chance.sample(pages, 5)
        )
    assert taken > 50


@pytest.mark.parametrize(
    "html",
    [
        "<template><a href=/1></template>",
        "<frameset><a href=/1>",
        "<script><!-- <script></script><a href=/1></script>",
        "<!-- <a href=/1>",
        '<a href="/1><a href=/2>',
        "<svg><style><a href=/1></style></svg>",
        "<svg><![CDATA[><a href=/1>]]></svg>",
        "<math><title><a href=/1></title></math>",
        "<p><table><tr><td><a href=/1></a></td></tr><a href=/2></table>",
        "<p><table><tr><td><a href=/1></a></tbody><a href=/2></table>",
        "<p><table><tr><td></body><a href=/1></a></td><a href=/2></table>",
        "<p><table /><tr><td><a href=/1></a></td><a href=/2></table>",
        "<p><table><tr><td><base href=/1/></td><base href=/2/></table>",
        "<p><table><tr><td><a href=/1></a></td></col><a href=/2></table>",
        "<title>cut off ",
        "<title/>still open</title>",
        "<a href=/1\0>",
        "<tr><td><a href=/1>",
    ],
)
def test_markup_that_a_browser_reads_otherwise_gets_its_tree(html):
    assert not css_is_scanned(html)


@pytest.mark.parametrize(
    "html",
    [
        "<p><a href=/1>open<p>again<b><a href=/2></b>",
        "<script>'<a href=/1>'</script><!-- <a href=/2> --><p title='<a href=/3>'><a href=/4>",
        "<a href=/1><svg viewBox='0 0 8 8'><title>Icon</title><path d='M0'/></svg></a>",
        "<p><table>\n<tr class=a><td><a href=/1></a></td>\n<td><a href=/2></td></tr></table>",
        "<base href=/b/><a href=1><a href='#top'>",
        "<script/><a href=/1></script><script><!-- <a href=/2> --></script>",
        '<a id="x"></a><a\n href="?a&amp;b" title="y" ><br/><a href="">',
        '<a href="?a&copy=1&#64;"><a href="/\r\n1">',
        '<table><tr><td>x</td>stray</tr></table><a href="/1">',
    ],
)
def test_usual_markup_needs_no_tree(html):
    assert css_is_scanned(html)


@pytest.mark.parametrize("name", ["source", "track", "wbr", "embed", "keygen", "bgsound"])
def test_an_element_that_only_lxml_leaves_open_gets_its_tree(name):
    assert not xpath_is_scanned(f"<body><{name} id=1><p id=2>")
    assert not xpath_is_scanned(f"<body><{name.upper()} id=1><p id=2>")
    assert xpath_is_scanned(f"<body><{name} id='1'/><p id=2>")


@pytest.mark.parametrize(
    "path",
    ["//p", "//b/../@id", "(//p)[1]/text()", "//p[contains(@id, '')]/text()", "//p[@id][1]/text()"],
)
def test_a_path_that_a_scan_lacks_is_answered_by_the_tree(path):
    page = page_of("<p id=1>x<b>")
    assert page.xpath(path) and "_xpath_selector" in vars(page)


@pytest.mark.parametrize("charset", ["cp1251", "utf-16", "utf-8-sig"])
def test_a_scan_reads_the_pages_own_encoding(charset):
    page = page_of("<title>чай</title><a href='?q=я'>", charset=charset)
    assert page.css("title::text").get() == page.xpath("//title/text()").get() == "чай"
    query = "%FF" if charset == "cp1251" else "%D1%8F"
    assert [one.url for one in page.follow_all(css="a")] == [f"{page.url}?q={query}"]
    assert not vars(page).keys() & {"_html", "_xpath_selector"}


def test_bytes_that_are_no_utf_8_are_read_alike():
    body = b"<title>\xff\xe2\x82 \xf0\x9f</title><a href='/\xed\xa0\x80\xc0'>\xe2"
    assert css_is_scanned(body) and xpath_is_scanned(body)
    assert css_is_scanned(body.replace(b"'", b'"') + b'<a href="/\xe2\x82"><a href="\xac">')


@pytest.mark.parametrize("is_scanned", [css_is_scanned, xpath_is_scanned])
def test_only_an_entity_of_two_characters_needs_the_tree(is_scanned):
    def page(text):
        return f'<title>{text}</title><meta name=a content="{text}"><a href="?{text}">'

    assert is_scanned(page(" ".join(f"&{name}" for name, to in html5.items() if len(to) == 1)))
    assert not any(is_scanned(page(f"&{name}")) for name, to in html5.items() if len(to) > 1)


@pytest.fixture
def scans(monkeypatch):
    """The queries of each pass."""
    made, plan_for, find_tags = [], scan.plan_for, scan_css.find_tags

    class Counted:
        def __init__(self, queries):
            self.queries = queries

        def extract(self, *given):
            if self.queries[0].startswith("/"):
                made.append(self.queries)
            return plan_for(self.queries).extract(*given)

    monkeypatch.setattr(scan, "plan_for", lambda queries: plan_for(queries) and Counted(queries))
    monkeypatch.setattr(scan_css, "find_tags", lambda page: made.append("CSS") or find_tags(page))
    return made


def test_from_its_second_page_a_callback_needs_one_pass(scans):
    for _ in range(2):
        scans.clear()
        page = page_of("<h1>a</h1><p>b")
        assert (page.xpath("//h1/text()").get(), page.xpath("//p/text()").get()) == ("a", "b")
    assert scans == [("//h1/text()", "//p/text()")]


def test_a_callback_that_needs_the_tree_is_seldom_scanned_for_and_others_still_are(scans):
    def listing():
        pass

    for _ in range(100):
        page = page_of("<title>a</title><p class=b>c")
        assert (page.css("title::text").get(), page.css(".b::text").get()) == ("a", "c")
    assert len(scans) == 2
    assert page_of("<title>a</title>", listing).css("title::text").get() == "a"
    assert len(scans) == 3


def test_paths_that_are_made_up_for_each_page_do_not_pile_up(scans):
    for n in range(100):
        assert page_of(f"<p id={n}>x").xpath(f"//p[@id='{n}']/text()").get() == "x"
    assert max(map(len, scans)) == 24


def test_a_page_with_very_many_tags_is_not_scanned(scans):
    assert len(page_of("<p>x" * 8001).xpath("//p/text()")) == 8001
    assert not scans


@pytest.mark.parametrize(
    "piece", ["<p", '<p a="', "<!--", "<script>", "<svg><g>", "<title>", "<a ", "<table><a>", "<"]
)
def test_markup_that_never_closes_is_read_once(piece):
    """At the square of its size, this would not end."""
    found = find_tags(piece.encode() * 300_000)
    assert found is None or not any(found.hrefs)


def test_xpath_never_answers_from_a_tree_that_lacks_the_end_of_the_page():
    assert page_of("<font>" * 2000 + "<p>end").xpath("//p").get() == "<p>end</p>"
    deep = page_of("</stray>" * 200 + "<font>" * 2100 + "<p>end")
    assert deep.xpath("//p/text()").get() == deep.css("p::text").get() == "end"
    with pytest.raises(TooLarge, match="too deeply"):
        deep.xpath("//p")
