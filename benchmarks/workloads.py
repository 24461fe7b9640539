"""Writes the sites that nginx serves into ./site. Each function gives the paths to start from."""

import random
from collections.abc import Iterable
from pathlib import Path

import needs

_ROOT = Path("site")

CSS_FIELDS = {
    "name": "main h1::text",
    "about": "meta[name=description]::attr(content)",
    "brand": "span.brand::text",
    "price": "p.price::text",
    "stock": ".stock::text",
    "photo": "#photo::attr(src)",
    "spec": "table.specs tr:nth-child(3) td::text",
    "review": "#reviews .review p::text",
}
XPATH_FIELDS = {
    "name": "//main/h1/text()",
    "about": "//meta[@name='description']/@content",
    "brand": "//span[@class='brand']/text()",
    "price": "//p[contains(@class, 'price')]/text()",
    "stock": "//*[@class='stock']/text()",
    "photo": "//img[@id='photo']/@src",
    "spec": "//th[text()='Property 2']/following-sibling::td/text()",
    "review": "//section[@id='reviews']//div[@class='review']/p/text()",
}

_PROPERTIES = "".join(
    f'<tr class="row"><th>Property {n}</th><td><span>{"value " * 12}</span></td></tr>'
    for n in range(85)
)


def docs() -> list[str]:
    _ROOT.mkdir()
    names = {package.partition("-")[0]: folder for package, folder in needs.manuals().items()}
    for name, folder in names.items():
        (_ROOT / name).symlink_to(folder)
    return [f"/{name}/index.html" for name in names]


def shop(pages: int) -> list[str]:
    chance = random.Random(1)
    _write(_shop_page(n, range(25), _related(n, pages, 10, chance)) for n in range(pages))
    return ["/0.html"]


def small_shop(pages: int) -> list[str]:
    """The pages of `shop`, with all 40 links to the same few."""
    links = [n % pages for n in range(40)]
    _write(_shop_page(n, links[:25], links[25:]) for n in range(pages))
    (_ROOT / "robots.txt").write_text("User-agent: *\nDisallow: /cart\nDisallow: /search\n")
    return ["/0.html"]


def backlog(pages: int) -> list[str]:
    _write(
        f"<!doctype html><title>List {n}</title>"
        + "".join(f'<a href="/item/{n}/{k}">item</a>' for k in range(1000))
        for n in range(pages)
    )
    return [f"/{n}.html" for n in range(pages)]


def catalog(pages: int) -> list[str]:
    chance = random.Random(2)
    words = [f"{chance.getrandbits(24):x}" for _ in range(2000)]
    menu = "".join(
        f'<li class="nav-item level-{n % 3}"><a class="nav-link" href="/{n}.html" '
        f'data-track="m{n}"><svg viewBox="0 0 8 8"><path d="M0 0h8v8z"/></svg>'
        f"<span>Shelf {n}</span></a></li>"
        for n in range(80)
    )
    script = f"<script>window.state={{{','.join(f'k{w}:1' for w in words[:1500])}}}</script>"

    def page(n: int) -> str:
        cards = "".join(
            f'<div class="card"><a href="{r}.html"><img src="/i/{r}.jpg" alt="">'
            f"<h3>Item {r}</h3></a></div>"
            for r in _related(n, pages, 7, chance)
        )
        reviews = "".join(
            f'<div class="review"><b class="who">Buyer {k}</b>'
            f"<p>{' '.join(chance.sample(words, 60))}</p></div>"
            for k in range(50)
        )
        specs = "".join(
            f"<tr><th>Property {k}</th><td>{words[(n + k) % 2000]}</td></tr>" for k in range(30)
        )
        return (
            f"<!doctype html><html><head><title>Item {n}</title>"
            f'<meta name="description" content="About {n}">{script}</head>'
            f"<body><nav><ul>{menu}</ul></nav><main><h1>Item {n}</h1>"
            f'<span class="brand">Maker {n % 40}</span><p class="price">{n % 90}.50</p>'
            f'<p class="stock">{n % 7} left</p><img id="photo" src="/i/{n}.jpg">'
            f'<table class="specs">{specs}</table><section id="reviews">{reviews}</section></main>'
            f"<aside>{cards}</aside></body></html>"
        )

    _write(map(page, range(pages)))
    return ["/0.html"]


def _related(n: int, pages: int, at_random: int, chance: random.Random) -> list[int]:
    """The first five make a tree, so that every page is reached."""
    return [(n * 5 + k) % pages for k in range(1, 6)] + chance.sample(range(pages), at_random)


def _shop_page(n: int, categories: Iterable[int], related: Iterable[int]) -> str:
    menu = "".join(f'<li><a href="/{c}.html">Category {c}</a></li>' for c in categories)
    cards = "".join(f'<div class="card"><a href="{r}.html">Item {r}</a></div>' for r in related)
    return (
        f"<!doctype html><html><head><title>Item {n}</title></head><body>"
        f"<nav><ul>{menu}</ul></nav><table>{_PROPERTIES}</table>{cards}</body></html>"
    )


def _write(pages: Iterable[str]) -> None:
    _ROOT.mkdir()
    for n, html in enumerate(pages):
        (_ROOT / f"{n}.html").write_text(html)
