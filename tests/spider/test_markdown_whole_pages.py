"""Long pages keep all of their own content, and nothing around it."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from programs import need
from selectolax.lexbor import LexborHTMLParser

from crawler import Response, Selector
from crawler.spider.markdown.article import cut_to_article

STORY = [
    f"In week {week} the ferry left the island late again, and the crew blamed the tide, the fog "
    f"and an engine that was older than most of its {week}00 passengers."
    for week in range(1, 11)
]
PARAGRAPHS = [f"<p>{text}</p>" for text in STORY]
LINKS = "".join(f'<li><a href="/{n}">Elsewhere, another story number {n}</a>' for n in range(6))
ASIDES = {
    "top": f'<div class="masthead"><ul>{LINKS}</ul></div>',
    "consent": '<div id="cookie-notice"><p>Elsewhere we use cookies, as you may know.</p></div>',
    "share": '<div class="share-buttons"><a href="/s">Share elsewhere</a></div>',
    "related": f'<div class="related-posts"><h3>Read elsewhere</h3><ul>{LINKS}</ul></div>',
    "comments": '<div class="comments">'
    + "<div class='comment'><p>Elsewhere the boats are on time, and cheaper too.</p></div>" * 4
    + "</div>",
    "bottom": '<div class="site-footer"><p>All rights are reserved, here and elsewhere.</p></div>',
}
BODIES = {
    "line breaks for paragraphs": f'<div class="text">{"<br><br>".join(STORY)}</div>',
    "a box for each paragraph": "".join(f"<div><div>{one}</div></div>" for one in PARAGRAPHS),
    "teasers in the middle": "<article>"
    + "".join([*PARAGRAPHS[:5], ASIDES["related"], *PARAGRAPHS[5:]])
    + "</article>",
    "a table for layout": f"<table><tr><td><ul>{LINKS}</ul><td>{''.join(PARAGRAPHS)}</table>",
}


def news(layout):
    html = "{consent}{top}<div><h1>Late again</h1>{share}{body}{related}{comments}</div>{bottom}"
    return Response.from_html(html.format(body=BODIES[layout], **ASIDES)).markdown()


@pytest.mark.parametrize("layout", BODIES)
def test_a_news_page_without_metadata_keeps_its_whole_story(layout):
    assert re.findall(r"In week .*? passengers\.", news(layout)) == STORY


@pytest.mark.parametrize("layout", BODIES)
def test_a_story_loses_all_that_surrounds_it(layout):
    assert news(layout) == "\n\n".join(["# Late again", *STORY])


@pytest.mark.parametrize("name", ["json", "re", "struct"])
def test_a_real_manual_keeps_every_heading_table_and_line_of_code(name):
    file = Path(f"/usr/share/doc/python3.11/html/library/{name}.html")
    need(file.exists(), f"the manual {file}")
    response = Response.from_html(file.read_bytes())
    before = response.css("[role=main]")[0]
    after = Selector(MarkdownIt().enable("table").render(response.markdown()))

    def headings(part):
        return [one.visible_text().rstrip("¶ ") for one in part.css("h1, h2, h3, h4")]

    def code(part):
        blocks = [one.xpath("string()").get() for one in part.css("pre")]
        return [line.strip() for block in blocks for line in block.splitlines() if line.strip()]

    assert headings(after) == headings(before)
    assert code(after) == code(before)
    assert len(after.css("table")) >= len(before.css("table thead")) > 0


def post(body):
    head = '<meta property="og:type" content="article"><title>Late again</title>'
    page = f"{head}<main><h1>Late again</h1><div>{body}</div>{ASIDES['comments']}</main>"
    return Response.from_html(page).markdown()


@pytest.mark.parametrize(
    "middle",
    [
        "<p>Kept.</p>",
        '<p><a href="/a">Kept, though all of it is a link to another page</a></p>',
        '<h2>Sources</h2><ul><li><a href="/a">Kept as the first of the sources</a></ul>',
        '<div class="note"><b>Kept</b></div>',
        '<figure><img src="a.png"><figcaption>Kept</figcaption></figure>',
    ],
)
def test_nothing_is_pruned_from_between_an_articles_paragraphs(middle):
    text = post("".join([*PARAGRAPHS[:5], middle, *PARAGRAPHS[5:]]))
    assert "Kept" in text
    assert "boats" not in text


def test_a_generated_document_keeps_its_last_sections():
    last = '<h2 id="see-also">See also</h2><ul><li><a href="/a">The timetable of the ferry</a></ul>'
    text = post("".join(PARAGRAPHS) + last)
    assert text.endswith("## See also\n\n- [The timetable of the ferry](https://example.com/a)")


@pytest.mark.parametrize(("name", "is_kept"), [("part", True), ("reply", False)])
def test_a_story_goes_on_in_the_boxes_that_are_like_its_first(name, is_kept):
    first, rest = "".join(PARAGRAPHS[:6]), "".join(PARAGRAPHS[6:])
    page = f'<article><div class="part">{first}</div><div class="{name}">{rest}</div></article>'
    found = "".join("".join(STORY[:6]).split())
    kept = cut_to_article(LexborHTMLParser(page).body, found)
    assert (STORY[-1] in kept.text()) is is_kept
