"""The practice shop's stock and markup."""

from __future__ import annotations

import json
from typing import Any

PER_PAGE = 10

_FIRST = ("Silent", "Amber", "Northern", "Paper", "Crooked", "Last")
_SECOND = (
    "Harbour",
    "Orchard",
    "Café",
    "Atlas",
    "Winter",
    "Bridge",
    "Signal",
    "Garden",
    "Tide",
    "Key",
)

BOOKS: list[dict[str, Any]] = [
    {
        "id": number,
        "title": f"The {first} {second}",
        "price": f"{5 + number * 7 % 30}.{number * 37 % 100:02}",
        "stock": number * 5 % 13,
        "published": f"2025-{number % 12 + 1:02}-{number % 28 + 1:02}",
    }
    for number, (first, second) in enumerate(((a, b) for a in _FIRST for b in _SECOND), 1)
]
PAGES = len(BOOKS) // PER_PAGE

LOGIN = """<form action="/search"><input name="q"></form>
<form method="post" action="/login"><input type="hidden" name="csrf" value="{csrf}">
<input name="user"> <input name="password" type="password"> <button>Log in</button></form>
<p>The user is <code>reader</code>, and the password <code>practice</code>.</p>"""


def page(title: str, body: str) -> str:
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '</head>\n<body><nav><a href="/">Catalogue</a> <a href="/account">Account</a></nav>\n'
        f"<h1>{title}</h1>\n{body}\n</body></html>\n"
    )


def on_page(number: int) -> list[dict[str, Any]]:
    return BOOKS[(number - 1) * PER_PAGE : number * PER_PAGE]


def catalogue(number: int, with_broken_link: bool) -> str:
    cards = [_card(f"/books/{book['id']}", book["title"]) for book in on_page(number)]
    if with_broken_link and number == 1:
        cards.append(_card("/books/out-of-print", "Out of Print"))
    if number < PAGES:
        cards.append(f'<a class="next" href="/catalogue/{number + 1}">Next page</a>')
    return page(f"Practice shop, page {number}", "\n".join(cards))


def _card(path: str, title: str) -> str:
    return f'<article class="book"><a href="{path}">{title}</a></article>'


def product(book: dict[str, Any]) -> str:
    offer = {"@type": "Offer", "price": book["price"], "priceCurrency": "EUR"}
    data = {
        "@context": "https://schema.org",
        "@type": "Book",
        "name": book["title"],
        "offers": offer,
    }
    return page(
        book["title"],
        f'<p class="price">€{book["price"]}</p><p class="stock">{book["stock"]} in stock</p>\n'
        f'<time datetime="{book["published"]}">{book["published"]}</time>\n'
        f'<a class="sample" href="/samples/{book["id"]}.txt">Read a sample</a>\n'
        f'<script type="application/ld+json">{json.dumps(data)}</script>',
    )


def account() -> str:
    orders = [f'<a class="order" href="/account/orders/{n}">Order {n}</a>' for n in range(1, 21)]
    return page("Your orders", "\n".join(orders))


def order(number: int) -> str:
    book = BOOKS[number * 3 % len(BOOKS)]
    return page(
        f"Order {number}",
        f'<p class="title">{book["title"]}</p><p class="total">{book["price"]}</p>',
    )


def sitemap(root: str, entry: str, places: list[tuple[str, str]]) -> bytes:
    entries = "".join(
        f"<{entry}><loc>{url}</loc><lastmod>{changed}</lastmod></{entry}>\n"
        for url, changed in places
    )
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return f'<?xml version="1.0"?>\n<{root} xmlns="{namespace}">\n{entries}</{root}>\n'.encode()
