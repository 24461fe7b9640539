import pytest

from crawler import Response
from crawler.spider.markdown.metadata import page_metadata


def stated(html):
    return page_metadata(Response.from_html(html, "https://example.com/a/b"))


def test_a_page_gives_its_description_language_canonical_url_and_date():
    assert stated(
        """<html lang="de"><meta NAME="Description" content=" Two\n lines ">
        <link rel="Canonical" href="../c"><meta property="article:published_time"
        content="2024-05-06T07:08:09Z">"""
    ) == {
        "description": "Two lines",
        "language": "de",
        "canonical": "https://example.com/c",
        "date": "2024-05-06T07:08:09Z",
    }


@pytest.mark.parametrize(
    "html",
    [
        "",
        '<html lang><meta name="description" content><link rel="canonical" href="">',
        '<link rel="canonical" href="javascript:go()">',
        '<script type="application/ld+json">{"datePublished": {"a": 1}}</script>',
        '<article><time datetime="2020-01-01"></time></article><article></article>',
    ],
)
def test_what_a_page_does_not_state_is_left_out(html):
    assert stated(html) == {}


@pytest.mark.parametrize(
    "html",
    [
        '<script type="application/ld+json">{"@graph": [{"datePublished": "2024-05-06"}]}</script>',
        '<time itemprop="datePublished" datetime="2024-05-06">May</time>',
        '<article><time datetime="2024-05-06">May</time></article>',
        '<meta name="DC.Date" content="2024-05-06">',
    ],
)
def test_a_date_is_found_in_each_of_its_usual_places(html):
    assert stated(html) == {"date": "2024-05-06"}


def test_the_language_can_come_from_a_header():
    response = Response("https://example.com/", headers={"content-language": "fr"}, body=b"<p>a")
    assert page_metadata(response) == {"language": "fr"}
