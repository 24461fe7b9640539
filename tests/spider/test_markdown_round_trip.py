"""A CommonMark parser turns the Markdown back into the text that was kept."""

import random
from html import escape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from programs import need

from crawler import Response, Selector

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = [
    *"*_`~\\[]()<>!&#|-+=:.\"'$^€é字。 \n\t\xa0",
    *("a", "word", " and ", "7", "1. ", "2) ", "- ", "* ", "# ", "> ", "---", "===", "```", "~~~"),
    *("**", "__", "__init__", "2*3*4", "[1]: /url", "[a](b)", "![", "&copy;", "&#35;", "<b>"),
    *("<a@b.example>", "<!--", "| - |", ":-:", "    ", "]:", "\\|", "[x] "),
]
INLINE = ["b", "i", "em", "strong", "code", "span", "del", "sup", "sub", 'a href="/a(b"', "a"]
BLOCKS = ["p", "div", "h2", "blockquote", "b", 'a href="/card"']


def inline(rng, depth):
    parts = []
    for _ in range(rng.randint(0, 4)):
        kind = rng.random()
        if kind < 0.35 and depth:
            tag = rng.choice(INLINE)
            parts.append(f"<{tag}>{inline(rng, depth - 1)}</{tag.split()[0]}>")
        elif kind < 0.42:
            parts.append("<br>")
        elif kind < 0.45:
            parts.append(f'<img src="/i.png" alt="{escape(rng.choice(TEXTS))}">')
        else:
            parts.append(escape(rng.choice(TEXTS)))
    return "".join(parts)


def blocks(rng, depth):
    return "".join(block(rng, depth) for _ in range(rng.randint(1, 3)))


def block(rng, depth):
    kind = rng.random() if depth else 1
    if kind < 0.2:
        tag = rng.choice(["ul", "ol", "ol start=7", "ol reversed"])
        items = "".join(f"<li>{blocks(rng, depth - 1)}</li>" for _ in range(rng.randint(1, 3)))
        return f"<{tag}>{items}</{tag[:2]}>"
    if kind < 0.3:
        rows = ("".join(f"<{c}>{inline(rng, 2)}" for _ in range(2)) for c in ("th", "td", "td"))
        return f"<table><tr>{'<tr>'.join(rows)}</table>"
    if kind < 0.38:
        return f"<pre>{escape(''.join(rng.choices(TEXTS, k=6)))}</pre>"
    if kind < 0.4:
        return "<hr>"
    if kind < 0.7:
        tag = rng.choice(BLOCKS)
        inside = inline(rng, 3) if tag in ("p", "h2") else blocks(rng, depth - 1)
        return f"<{tag}>{inside}</{tag.split()[0]}>"
    return inline(rng, 3)


def words(page):
    """Also what is raised or struck out. Selectors know nothing of the Markdown's rules."""

    def letters(query):
        return "".join("".join(page.css(query).getall()).split())

    plain = Selector(page.css("body").get().replace("sup>", "u>").replace("sub>", "u>"))
    marked = [letters(f"{tag} *::text") for tag in ("sup", "sub", "del")]
    return plain.visible_text(), marked, len(page.css("img"))


def rendered(markdown):
    return Response.from_html(f"<body>{PARSER.render(markdown)}")


@pytest.mark.parametrize("seed", range(10))
def test_random_html_reads_the_same_after_its_markdown_is_rendered(seed):
    rng = random.Random(seed)
    for _ in range(150):
        page = Response.from_html(f"<body>{blocks(rng, 3)}")
        markdown = page.markdown(main=False)
        assert words(rendered(markdown)) == words(page), (page.text, markdown)


@pytest.mark.parametrize(
    ("folder", "content", "every"),
    [
        ("python3.11/html/library", "[role=main]", 25),
        ("postgresql-doc-15/html", "body > div:not(.navheader, .navfooter)", 40),
    ],
)
def test_each_block_of_a_real_manual_reads_the_same(folder, content, every):
    files = sorted(Path("/usr/share/doc", folder).glob("*.html"))[::every]
    need(bool(files), f"the manual /usr/share/doc/{folder}")
    for file in files:
        page = Response.from_html(file.read_text().replace("¶", ""))
        read = "".join(rendered(page.markdown()).visible_text().split())
        query = f"{content} :is(p, dt, pre, td, th, h1, h2, h3):not(:has(p, pre, div))"
        texts = ["".join(one.visible_text().split()) for one in page.css(query)]
        assert texts
        assert [text for text in texts if text not in read] == [], file
