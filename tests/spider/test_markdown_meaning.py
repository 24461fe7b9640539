"""Numbers, formulas, code, lists and tables keep their meaning, in Markdown and in text."""

import pytest
from markdown_it import MarkdownIt

from crawler import Response, Selector

PROSE = "<p>Leaves keep best in a dry tin, away from light and strong smells.</p>"


def both(html):
    response = Response.from_html(f"<body>{html}")
    return response.markdown(main=False), response.visible_text()


def markdown(html):
    return both(html)[0]


def rendered(html):
    return Selector(MarkdownIt("commonmark").enable("table").render(markdown(html)))


def rows(html):
    return [[cell.visible_text() for cell in row.css("th, td")] for row in rendered(html).css("tr")]


def within_main(html):
    return Response.from_html(f"<main><h1>Tea</h1>{PROSE}{html}{PROSE}</main>").markdown()


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10<sup>6</sup> cups", "10^6 cups"),
        ("$19<sup>99</sup>", "$19^99"),
        ("2<sup>n + 1</sup>", "2^(n + 1)"),
        ("10<sup>-3</sup>", "10^-3"),
        ("101<sub>2</sub>", "101_2"),
        ("log<sub>2</sub>8", "log_(2)8"),
        ("x<sub>i</sub>", "x_i"),
        ("2<sup>3<sup>4</sup></sup>", "2^(3^4)"),
        ("H<sub>2</sub>O", "H2O"),
        ("the 1<sup>st</sup> of Brand<sup>®</sup>", "the 1st of Brand®"),
        ("in 1990<sup>[4]</sup>", "in 1990[4]"),
    ],
)
def test_what_is_raised_or_lowered_runs_into_nothing(html, text):
    assert both(html) == (html, text)


def test_raised_digits_are_known_by_style_and_in_code():
    assert both('10<span style="vertical-align: super">6</span>') == ("10<sup>6</sup>", "10^6")
    assert markdown("<code>2<sup>8</sup></code>") == "`2`<sup>`8`</sup>"
    assert markdown("<pre>2<sup>8</sup> - 1</pre>") == "```\n2^8 - 1\n```"


KATEX_BOXES = (
    '<span class="katex-html" aria-hidden="true"><span class="base"><span class="strut" '
    'style="height:1em"></span><span class="mfrac"><span class="vlist"><span><span>2</span></span>'
    '<span><span class="frac-line"></span></span><span><span>1</span></span></span></span></span>'
    "</span>"
)
HALF = "<mfrac><mn>1</mn><mn>2</mn></mfrac>"
SOURCE = r'<annotation encoding="application/x-tex">\frac{1}{2}</annotation>'


@pytest.mark.parametrize(
    "formula",
    [
        f"<math>{HALF}</math>",
        f'<span class="katex"><span class="katex-mathml"><math><semantics>{HALF}{SOURCE}'
        f"</semantics></math></span>{KATEX_BOXES}</span>",
        f'<span class="katex">{KATEX_BOXES}</span>',
        r'<span class="MathJax_Preview">1/2</span><span class="MathJax">12</span>'
        r'<script type="math/tex">\frac{1}{2}</script>',
        f'<mjx-container class="MathJax"><svg></svg><mjx-assistive-mml><math>{HALF}</math>'
        "</mjx-assistive-mml></mjx-container>",
        r'<span class="mwe-math-element"><span style="display: none"><math alttext="\frac{1}{2}">'
        '</math></span><img src="/half.svg" alt="half"></span>',
    ],
)
def test_a_formula_is_written_once_as_tex(formula):
    assert both(f"<p>Use {formula} cup.") == (r"Use $\frac{1}{2}$ cup.",) * 2


def test_a_formula_keeps_its_root_and_the_signs_that_markdown_would_take():
    root = "<math><msqrt><msup><mi>x</mi><mn>2</mn></msup></msqrt></math>"
    assert both(root) == (r"$\sqrt{x^{2}}$",) * 2
    assert markdown(r'<script type="math/tex">a*b*\{c\}</script>') == r"$`a*b*\{c\}`$"
    displayed = '<script type="math/tex; mode=display">a_1</script>'
    assert both(displayed) == ("```math\na_1\n```", "$$a_1$$")


@pytest.mark.parametrize(
    "html",
    [
        '<pre><span class="linenos">1</span>if a:\n<span class="linenos">2</span>  80\n</pre>',
        '<pre><span style="display:flex"><span style="user-select:none">1</span>if a:\n</span>'
        '<span style="display:flex"><span style="user-select:none">2</span>  80\n</span></pre>',
        '<pre><span class="line">if a:</span><span class="line">  80</span></pre>',
        '<pre><span class="line">if a:</span>\n<span class="line">  80</span></pre>',
        "<pre><div>if a:<br></div><div>  80<br></div><button>Copy</button></pre>",
        "<table><tr><td><pre>1\n2</pre><td><pre>if a:\n  80</pre></table>",
    ],
)
def test_code_has_its_lines_without_their_numbers(html):
    assert both(html) == ("```\nif a:\n  80\n```", "if a: 80")


def test_code_keeps_its_blank_lines_and_what_only_resembles_a_line_number():
    html = '<pre><span class="line">a</span>\n<span class="line"></span>\n<span class="line">b'
    assert markdown(html) == "```\na\n\nb\n```"
    assert markdown('<pre><span class="ln">ln</span> <span class="mi">2</span>') == "```\nln 2\n```"


@pytest.mark.parametrize(
    ("html", "numbers"),
    [
        ("<ol start=4><li>a<li>b</ol>", [4, 5]),
        ("<ol reversed><li>a<li>b<li>c</ol>", [3, 2, 1]),
        ("<ol><li>a<li value=7>b<li>c</ol>", [1, 7, 8]),
        ("<ol><li>a<li><li>c</ol>", [1, 3]),
        ("<ol><li>a</ol><ol><li>b</ol>", [1, 1]),
        ("<ul><li>a<ol start=2><li>b</ol></ul>", [2]),
    ],
)
def test_items_keep_their_numbers(html, numbers):
    lists = [(int(ol.attrib.get("start", 1)), len(ol.css("li"))) for ol in rendered(html).css("ol")]
    assert [start + n for start, count in lists for n in range(count)] == numbers


def test_items_keep_their_letters():
    assert markdown('<ol type="a" start="26"><li>x<li>y</ol>') == "- z. x\n- aa. y"
    assert markdown('<ol style="list-style: upper-roman" start="4"><li>x</ol>') == "- IV. x"


@pytest.mark.parametrize(
    "body",
    [
        '<th class="sr-only"></th><th>Tea<th>Price<tr><td><td>Sencha<td>5',
        '<th>Icon<th>Tea<th>Price<tr><td aria-hidden="true">*<td>Sencha<td>5',
        "<th>Key<th>Tea<th>Price<tr><td hidden>9<td>Sencha<td>5",
        "<th>Tea<th>Price<tr><td hidden>9<td>Sencha<td>5",
        '<th style="display:none">Key<th>Tea<th>Price<tr><td hidden>9<td>Sencha<td>5',
        '<th>A<th>Tea<th>Price<tr><td style="visibility:hidden">9<td>Sencha<td>5',
        f"<th>A<th>Tea<th>Price<tr><td rowspan=80>N<td>a<td>1{'<tr><td>Sencha<td>5' * 79}",
        "<th>A<th>Tea<th>Price<tr><td rowspan=0>N<td>a<td>1<tr><td>Sencha<td>5",
        "<th>Tea<th>Price<tr><td rowspan=9>a<td>1<tbody><tr><td>Sencha<td>5",
        "<th>Tea<th>Price<tr><td colspan=100>Green<tr><td>Sencha<td>5",
        "<td><b>Tea</b><td><b>Price</b><tr><td>Sencha<td>5",
    ],
)
def test_values_stay_under_their_headings(body):
    head, *_, last = rows(f"<table><tr>{body}</table>")
    assert dict(zip(head, last, strict=True)).items() >= {"Tea": "Sencha", "Price": "5"}.items()


def test_a_cell_that_spans_is_in_each_of_its_places():
    assert rows(
        """<table><tr><th rowspan=2>Tea<th colspan=2>2024<tr><th>May<th>June
        <tr><td rowspan=2>Green<td>1<td>2<tr><td colspan=2>none</table>"""
    ) == [["Tea", "2024 May", "2024 June"], ["Green", "1", "2"], ["Green", "none", "none"]]


@pytest.mark.parametrize("tag", ["td", "th"])
def test_a_first_row_of_values_is_no_heading(tag):
    html = f"<table><tr><{tag}>Weight<td>1 kg<tr><{tag}>Colour<td>red</table>"
    assert rows(html) == [["", ""], ["Weight", "1 kg"], ["Colour", "red"]]


@pytest.mark.parametrize(
    "icon",
    [
        '<svg aria-hidden="true"></svg><span class="sr-only">Yes</span>',
        '<svg role="img" aria-label="Yes"></svg>',
        "<svg><title>Yes</title></svg>",
        '<i class="tick" title="Yes"></i>',
        '<img alt="Yes" src="data:image/gif;base64,AA">',
    ],
)
def test_an_icon_that_fills_a_cell_gives_its_label(icon):
    html = f"<table><tr><th>Plan<th>Milk<tr><td>Free<td>{icon}</table>"
    assert rows(html)[1] == ["Free", "Yes"]
    assert both(html)[1] == "Plan Milk Free Yes"
    assert "Yes" not in markdown(html.replace("Free<td>", "Free<td>Extra "))


def scrambled(address, key):
    return bytes([key, *(byte ^ key for byte in address.encode())]).hex()


@pytest.mark.parametrize("key", [0x1F, 0xC4])
def test_a_scrambled_address_reads_the_same_under_any_key(key):
    code, path = scrambled("zoë@tea.example", key), "/cdn-cgi/l/email-protection"
    hidden = f'class="__cf_email__" data-cfemail="{code}">[email&#160;protected]'
    assert both(f'<a href="{path}" {hidden}</a>') == ("zoë@tea.example",) * 2
    assert both(f'<a href="{path}#{code}"><span {hidden}</span></a>') == (
        "[zoë@tea.example](mailto:zoë@tea.example)",
        "zoë@tea.example",
    )
    assert markdown(f'<pre>ssh <a href="{path}" {hidden}</a></pre>') == (
        "```\nssh zoë@tea.example\n```"
    )


def test_an_address_that_cannot_be_unscrambled_stays_as_the_page_shows_it():
    html = '<a href="/cdn-cgi/l/email-protection#zz"><span data-cfemail="7">Mail</span></a>'
    assert both(html) == ("Mail", "Mail")


@pytest.mark.parametrize("hiding", ["hidden", 'aria-hidden="true"', 'style="display:none"'])
@pytest.mark.parametrize("control", ['aria-controls="a"', 'aria-expanded="false"'])
def test_what_a_reader_can_open_is_content(hiding, control):
    html = f'<h3><button {control}>Why?</button></h3><p id="a" {hiding}>So.</p><p hidden>No</p>'
    assert both(html) == ("### Why?\n\nSo.", "Why? So.")


def test_a_dialog_is_no_content_though_a_button_opens_it():
    html = '<button aria-controls="a">Join</button><div id="a" role="dialog" hidden>Now</div>'
    assert both(html) == ("Join", "Join")


@pytest.mark.parametrize(
    "html",
    [
        '<div class="tabbed-labels"><label>npm</label><label>yarn</label></div><div>'
        '<div class="tabbed-block">one</div><div class="tabbed-block">two</div></div>',
        '<div role="tablist"><a role="tab">npm</a><a role="tab">yarn</a></div>'
        '<div role="tabpanel">one</div><div role="tabpanel" hidden>two</div>',
    ],
)
def test_each_tab_has_its_label(html):
    assert both(html) == ("npm\n\none\n\nyarn\n\ntwo", "npm yarn one two")


def test_streamed_content_takes_the_place_of_its_placeholder():
    assert both(
        """<p>A</p><!--$?--><template id="B:0"></template>Loading<!--/$--><p>D</p>
        <div hidden id="S:0"><p>B</p><template id="P:1"></template></div>
        <div hidden id="S:1"><p>C</p></div><div hidden id="S:2">No slot</div>"""
    ) == ("A\n\nB\n\nC\n\nD", "A B C D")
    assert both('a<div hidden id="S:0"><template id="B:0"></template></div>') == ("a", "a")


@pytest.mark.parametrize(
    "image",
    [
        '<img src="data:image/gif;base64,AA" data-lazy-src="/a.png">',
        '<img src="/blank.gif" data-original="/a.png" width="1">',
        '<img src="/a.png" data-lazy="true">',
        '<img srcset="/small.png 200w, /a.png 900w">',
        '<picture><source srcset="/a.png"><img></picture>',
    ],
)
def test_an_image_has_its_real_address(image):
    assert markdown(image) == "![](https://example.com/a.png)"


@pytest.mark.parametrize(
    "content",
    [
        '<div class="css-1ad9x2">Kept</div>',
        '<div class="sc-bdAdQx">Kept</div>',
        '<div class="ad">Kept, since it is a whole sentence of the text.</div>',
        '<table class="share-capital"><tr><th>Class<tr><td><a href="/a">Kept</a></table>',
        '<section class="consent"><h2>Forms</h2><p>Kept, as each taster signs a form.</section>',
        '<p class="share-price">Kept 4.50 <a href="/a">chart</a></p>',
        '<ul class="gdpr"><li>Kept<li>Name</ul>',
        '<div class="section-header"><h2><a href="#a">Kept</a></h2></div>',
        '<aside class="footnote"><a href="/a">Kept as the address of a source</a></aside>',
        '<section id="respond"><h2>Kept</h2></section>',
        '<p>Kept <a href="#hash">#</a></p>',
    ],
)
def test_a_name_alone_removes_nothing_of_the_authors(content):
    assert Selector(content).visible_text().split()[-1] in within_main(content)
    assert "Kept" in within_main(content)


@pytest.mark.parametrize(
    "noise",
    [
        '<div class="ad">Buy a kettle</div>',
        '<div class="adSlot">Buy a kettle</div>',
        '<div class="share">Share this: <a href="/s">Mail</a></div>',
        '<div class="newsletter">Get all of our news each Monday. <input type="email"></div>',
        '<span class="mw-editsection">[<a href="/edit">edit</a>]</span>',
        '<div id="respond"><h3>Leave a Reply</h3><form>Your address is not published.</form></div>',
        '<a class="headerlink" href="#a">\uf0c1</a>',
    ],
)
def test_a_name_that_the_content_bears_out_removes_it(noise):
    assert within_main(noise) == within_main("")


def test_a_diagram_keeps_its_labels_and_an_icon_has_none():
    labels = "<style>p {}</style><foreignObject><p>Boil</p></foreignObject><text>Pour</text>"
    assert markdown(f'<svg role="graphics-document document">{labels}</svg>') == "Boil; Pour"
    assert markdown(f"<svg>{labels}</svg>") == ""


def test_a_comment_keeps_its_author_and_time():
    header = '<div class="comment-header"><a href="/ann">ann</a> wrote <a href="#c">{}</a></div>'
    assert "ann" in within_main(header.format('<time datetime="2026-03-01">1 March</time>'))
    assert "ann" not in within_main(header.format("Quote and reply"))
