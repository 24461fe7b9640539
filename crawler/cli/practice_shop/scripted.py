"""The practice shop's scripted section: empty pages that a script fills from JSON calls.

No other page links to it, so a crawl of the plain shop never needs a browser.
"""

from __future__ import annotations

from aiohttp import web

from crawler.cli.practice_shop import pages

_LISTS = {"": "New books", "endless": "An endless list", "more": "A list with a button"}

# Ten books are taller than a window, so the end of the list starts out of sight.
_SHELL = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<style>article {{ min-height: 20vh }}</style></head>
<body><div id="app" data-list="{kind}"></div><script src="/app/shop.js"></script></body></html>
"""

_SCRIPT = """const app = document.getElementById("app");
const add = (parent, tag, properties) =>
  parent.appendChild(Object.assign(document.createElement(tag), properties));

add(app, "h1", {textContent: document.title});
const list = add(app, "main");
let next = "/app/books.json?page=1";

async function loadPage() {
  const page = await (await fetch(next)).json();
  for (const book of page.books) {
    const card = add(list, "article", {className: "book"});
    add(card, "a", {href: `/books/${book.id}`, textContent: book.title});
    add(card, "p", {className: "price", textContent: `€${book.price}`});
  }
  next = page.next;
}

function loadOnScroll() {
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    await loadPage();
    if (next) observer.observe(list.lastChild);
  });
  observer.observe(list.lastChild);
}

function loadOnClick() {
  const button = add(app, "button", {className: "more", textContent: "Load more"});
  button.onclick = async () => {
    button.disabled = true;
    await loadPage();
    button.disabled = false;
    if (!next) button.remove();
  };
}

loadPage().then({endless: loadOnScroll, more: loadOnClick}[app.dataset.list]);
"""


def routes() -> list[web.RouteDef]:
    return [
        web.get("/app/shop.js", _script),
        web.get("/app/books.json", _books),
        web.get(f"/app/{{kind:{'|'.join(_LISTS)}}}", _shell),
    ]


async def _shell(request: web.Request) -> web.Response:
    kind = request.match_info["kind"]
    return web.Response(text=_SHELL.format(title=_LISTS[kind], kind=kind), content_type="text/html")


async def _script(_: web.Request) -> web.Response:
    headers = {"Cache-Control": "max-age=3600"}
    return web.Response(text=_SCRIPT, content_type="text/javascript", headers=headers)


async def _books(request: web.Request) -> web.Response:
    if not (text := request.query.get("page", "1")).isdecimal():
        raise web.HTTPBadRequest
    following = f"/app/books.json?page={int(text) + 1}" if int(text) < pages.PAGES else None
    return web.json_response({"books": pages.on_page(int(text)), "next": following})
