import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from programs import need

from crawler import Response, Selector

URL = "https://example.com/guide/page"
MENU = "".join(f'<li><a href="/{n}">Department number {n}</a></li>' for n in range(8))
SENTENCE = "The council met on day {} to talk about the harbour, and agreed that the wall is old. "
STORY = "".join(f"<p>{SENTENCE.format(n)}{SENTENCE.format(n + 50)}</p>" for n in range(8))
ARTICLE = '<meta property="og:type" content="article">'


def markdown(html, **options):
    return Response.from_html(html, URL).markdown(**options)


def test_headings_lists_tables_code_and_links_are_kept():
    assert markdown(
        """<nav><a href="/">Home</a></nav><main><h1>Title<a href="#t">¶</a></h1>
        <ol><li><a href="next#part" title="tip">Next</a><li><img src="/a.png" alt="A"></ol>
        <table><tr><th>a<th>b<tr><td>1<td>x|y</table>
        <div class="highlight-python"><pre><a href="/if">if</a> a &lt;b:<br>    pass</pre></div>
        </main><footer>Imprint</footer>"""
    ) == (
        "# Title\n\n1. [Next](https://example.com/guide/next#part)\n"
        "2. ![A](https://example.com/a.png)\n\n| a | b |\n| --- | --- |\n| 1 | x\\|y |\n\n"
        "```python\nif a <b:\n    pass\n```"
    )


@pytest.mark.parametrize(
    "boilerplate",
    [
        "<nav>Noise</nav>",
        "<header>Noise</header>",
        "<aside>Noise</aside>",
        '<div role="contentinfo">Noise</div>',
        '<div class="cookie-banner">Noise</div>',
        '<div id="siteFooter">Noise</div>',
        '<ul class="side-menu"><li><a href="/a">Noise</a></ul>',
        '<table><tr><th>Noise of the book<tr><td><a accesskey="n" href="b">On</a></table>',
        '<div><a href="/a">Noise</a> <a href="/b">More</a></div>',
        '<table><tr><td><a accesskey="p" href="a">Back</a><td>Noise of the chapter'
        '<td><a accesskey="n" href="b">On</a></table>',
    ],
)
def test_boilerplate_is_left_out_unless_all_is_asked_for(boilerplate):
    html = f"{boilerplate}<div><h1>Title</h1><p>{SENTENCE}</p></div>{boilerplate}"
    assert markdown(html) == f"# Title\n\n{SENTENCE.strip()}"
    assert markdown(html, main=False).count("Noise") == 2


@pytest.mark.parametrize(
    "content",
    [
        '<section id="cookie-consent"><h2>Kept</h2></section>',
        '<ul class="menu"><li>Kept soup, 4 euros</ul>',
        '<aside role="note">Kept as a footnote</aside>',
        '<p>Kept, and then read <a rel="next" href="b">on</a>.</p>',
        "<details><summary>More</summary>Kept</details>",
        '<div role="tabpanel" hidden>Kept</div>',
        '<div class="hidden md:block">Kept</div>',
        '<span aria-hidden="true">Kept</span>',
        "<style>@media print {.a {display: none}}</style><p class=a>Kept</p>",
        "<style>.a {display: none} .a.on {display: block}</style><p class='a on'>Kept</p>",
        "<style>.a {display: none} .on {display: block}</style><p class='a on'>Kept</p>",
        "<form><p>Kept</p></form>",
    ],
)
def test_content_that_resembles_boilerplate_is_kept(content):
    assert "Kept" in markdown(f"<main><h1>Title</h1><p>{SENTENCE}</p>{content}</main>")


@pytest.mark.parametrize("main", [True, False])
@pytest.mark.parametrize(
    "hidden",
    [
        "<p hidden>Secret</p>",
        '<p style="color: red; DISPLAY : none">Secret</p>',
        '<p style="visibility:hidden">Secret</p>',
        '<div aria-hidden="true">Secret</div>',
        '<span class="sr-only">Secret</span>',
        "<style>/* a */ .b, .c {display: none}</style><p class=c>Secret</p>",
        "<style>.b {display: flex} .c {display: none}</style><p class='b c'>Secret</p>",
        "<style>.c {display: none !important} .b {display: flex}</style><p class='b c'>Secret</p>",
        "<style>#c {display: none} .b {display: flex}</style><p id=c class=b>Secret</p>",
        '<div aria-hidden="true"><h1>Secret</h1></div><div role="dialog"></div>',
        "<dialog>Secret</dialog><template>Secret</template><noscript>Secret</noscript>",
        "<script>Secret</script><!-- Secret -->",
    ],
)
def test_what_a_reader_cannot_see_is_left_out(hidden, main):
    assert markdown(f"<p>Shown</p>{hidden}", main=main) == "Shown"


@pytest.mark.parametrize(
    "beside",
    [
        '<div><div role="dialog"><h2>Cookies</h2><button>Accept</button></div></div>',
        '<a href="#main">Skip</a><nav>Home</nav><p role="alert">Offline</p>',
    ],
)
def test_a_page_is_kept_though_it_is_hidden_behind_a_dialog_or_beside_a_menu(beside):
    closed = '<div class="modal" hidden><h2>Secret</h2></div>'
    page = "<h1>Tea</h1><p>Kept</p><div hidden><h2>Secret</h2></div>"
    text = markdown(f'<div aria-hidden="true">{page}</div>{beside}{closed}', main=False)
    assert text.startswith("# Tea\n\nKept") and "Secret" not in text


def test_an_article_loses_its_surroundings_and_keeps_its_title_code_and_tables():
    text = markdown(
        f"""{ARTICLE}<title>Harbour - News</title><ul>{MENU}</ul><h1>Harbour</h1>
        <div><div class="entry-content">{STORY}<h2>Costs</h2><pre>a = 1\n  b = 2</pre>
        <table><tr><th>Year<th>Sum<tr><td>2020<td>5</table><ul>{MENU}</ul></div>
        <div id="comments"><h2>Replies</h2><p>I never liked that wall, said a reader.</p></div>"""
    )
    assert text.startswith("# Harbour\n\nThe council met on day 0")
    assert text.endswith(
        "## Costs\n\n```\na = 1\n  b = 2\n```\n\n| Year | Sum |\n| --- | --- |\n| 2020 | 5 |"
    )


@pytest.mark.parametrize("head", ["", ARTICLE])
@pytest.mark.parametrize("teaser", ["", SENTENCE * 2])
def test_a_listing_keeps_every_entry(head, teaser):
    cards = "".join(
        f"""<article class="card"><a href="/b/{n}"><h3>The collected works, volume {n}</h3></a>
        <p>{teaser.format(n, n)}</p><div class="card-footer">£{n}.50</div></article>"""
        for n in range(12)
    )
    text = markdown(f"{head}<ul>{MENU}</ul><div><h1>Books</h1><div>{cards}</div></div>")
    assert "Department" not in text
    for n in range(12):
        assert f"### [The collected works, volume {n}](https://example.com/b/{n})" in text
        assert f"£{n}.50" in text


@pytest.mark.parametrize("head", ["", ARTICLE])
def test_a_product_keeps_its_price_and_details_beside_a_long_description(head):
    text = markdown(
        f"""{head}<nav>{MENU}</nav><div><h1>Kettle</h1><b class="price">£20</b><p>In stock</p></div>
        <div>{STORY}</div><table><tr><td>Weight<td>1 kg<tr><td>Colour<td>red</table>"""
    )
    assert all(part in text for part in ("# Kettle", "£20", "In stock", "day 7", "| Colour | red"))


@pytest.mark.parametrize(
    "html",
    [
        '<nav><a href="/a">Words</a></nav>',
        "<main></main><div>Words</div>",
        "<footer>Words</footer>",
        '<body style="display:none">Words',
        "<div hidden><h1>Words</h1></div>",
        "<noscript><h1>Words</h1></noscript>",
        f"{ARTICLE}Words",
    ],
)
def test_a_page_with_content_never_gives_nothing(html):
    assert "Words" in markdown(html)


def test_a_table_for_layout_becomes_blocks():
    html = "<table><tr><td><h2>Title</h2>one<td>two<table><tr><th>a<th>b<tr><td>1<td>2</table>"
    assert markdown(html) == "## Title\n\none\n\ntwo\n\n| a | b |\n| --- | --- |\n| 1 | 2 |"


def test_the_paragraphs_of_a_cell_stay_apart():
    assert "| a<br>b |" in markdown("<table><tr><th>f<tr><td><p>a</p><p>b</p></table>")


def test_code_in_a_cell_follows_its_row():
    html = "<table><thead><tr><th>f</thead><tr><td>a<pre>1\n 2</pre><tr><td>b</table>"
    assert markdown(html) == "| f |\n| --- |\n| a |\n\n```\n1\n 2\n```\n\n| f |\n| --- |\n| b |"


def test_a_card_that_is_one_link_keeps_its_heading():
    text = markdown('<a href="/a"><h2>Name</h2><p>About</p></a>')
    assert text == "## [Name](https://example.com/a)\n\nAbout"


@pytest.mark.parametrize(
    "html",
    [
        "<p>&lt;script&gt;go()&lt;/script&gt;",
        "<p>\\&lt;script&gt;",
        "<p>&lt;<span>script</span>&gt;",
        "<p>[a](https://evil.example/)",
        '<a href="/a">&lt;script&gt;</a>',
        "<table><tr><th>&lt;script&gt;<th>b</table>",
        "<pre>```\n&lt;script&gt;</pre>",
        '<a href=" java\nscript:go()">a</a><img src="data:image/png;base64,AA">\x1b[2J',
    ],
)
def test_text_stays_text(html):
    text = markdown(html)
    rendered = MarkdownIt().enable("table").render(text)
    assert text
    assert "<script" not in rendered
    assert 'href="https://evil' not in rendered
    assert not any(part in text for part in ("script:", "data:", "\x1b"))


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("text/html", b"", ""),
        ("text/html", b"<frameset><frame src=a></frameset>", ""),
        ("text/html; charset=latin-1", b"<p>caf\xe9", "café"),
        ("text/markdown", b"# A\n\n<b>\n", "# A\n\n<b>"),
        ("application/json", b'{"a": "<b>"}', '{"a": "<b>"}'),
        ("application/xml", b"<a><b>one</b><c>two</c></a>", "one two"),
        ("", b"\x89PNG\0\0", ""),
        ("", b" <h1>A</h1>", "# A"),
    ],
)
def test_any_answer_gives_a_sensible_result(kind, body, expected):
    assert Response(URL, headers={"Content-Type": kind}, body=body).markdown() == expected


@pytest.mark.parametrize("tag", ["<div>", "<b>", "<ul><li>", "<table><tr><td>", "<blockquote>"])
def test_a_deeply_nested_page_keeps_its_text(tag):
    response = Response.from_html(f"{ARTICLE}<p>top</p>{tag * 3000}<h2>bottom</h2>")
    for text in (response.markdown(), response.css("body").markdown()):
        assert "top" in text
        assert "bottom" in text
        assert len(text) < 10_000


def test_a_table_cannot_blow_up_its_markdown():
    wide = "<th colspan=1000>a" * 500
    assert len(markdown(f"<table><thead><tr>{wide}</thead>{'<tr><td>b' * 500}</table>")) < 10_000


@pytest.mark.parametrize("way", ["css", "xpath"])
def test_a_selection_is_converted_whole_with_the_base_of_its_page(way):
    response = Response.from_html(
        """<base href="/base/"><nav hidden><a href="a">A</a><i hidden>no</i></nav>
        <ul><li>1<li>2</ul><table><tr><th>a<th>b<tr><td>1<td>2</table>""",
        URL,
    )

    def select(tag):
        return response.css(tag) if way == "css" else response.xpath(f"//{tag}")

    assert select("nav")[0].markdown() == "[A](https://example.com/base/a)"
    assert select("li").markdown() == "- 1\n- 2"
    assert select("tr").markdown() == "| a | b |\n| --- | --- |\n| 1 | 2 |"
    assert select("td").markdown() == "1\n\n2"
    assert select("video").markdown() == ""
    assert select("html").markdown().startswith("- 1")


def test_texts_and_markup_without_a_page_are_converted():
    assert Selector('<h2><a href="a">A</a></h2>').markdown() == "## [A](a)"
    assert Selector("<p>&lt;b></p><p>c</p>").css("p::text").markdown() == "\\<b>\n\nc"


def test_the_tree_of_the_response_is_not_changed():
    response = Response.from_html(f"{ARTICLE}<nav>{MENU}</nav><script>a</script>{STORY}")
    before = response.css("html").get()
    assert response.markdown() != response.markdown(main=False)
    assert response.css("nav").markdown()
    assert response.css("html").get() == before


@pytest.mark.parametrize(
    ("path", "title", "menu"),
    [
        ("python3.11/html/library/csv.html", "CSV File Reading and Writing", "Report a Bug"),
        ("postgresql-doc-15/html/tutorial-join.html", "Joins Between Tables", "[Home]"),
        ("postgresql-doc-15/html/tutorial-sql.html", "The SQL Language", "[Home]"),
    ],
)
def test_a_real_manual_keeps_its_code_and_loses_its_menus(path, title, menu):
    file = Path("/usr/share/doc", path)
    need(file.exists(), f"the manual {file}")
    response = Response.from_html(file.read_bytes())
    text = response.markdown()
    assert title in text.partition("\n")[0]
    assert menu not in text
    assert menu in response.markdown(main=False)
    code = "".join(response.css("pre *::text").getall())
    assert {line.strip() for line in code.splitlines()} <= set(map(str.strip, text.splitlines()))


def test_without_the_extra_the_error_names_the_install_command():
    program = (
        "import sys; sys.modules['trafilatura'] = None; import crawler;"
        "crawler.Response.from_html('<p>a').markdown()"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "UsageError" in ran.stderr
    assert "pip install trafilatura pypdfium2 firecrawl-anydoc" in ran.stderr
