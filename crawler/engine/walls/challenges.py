"""Knows a bot challenge by its maker's header or markup."""

from __future__ import annotations

import re
from itertools import islice
from typing import NamedTuple

from crawler.fetch.transport.protocol import RawResponse
from crawler.spider.large_pages import is_large_page
from crawler.spider.response import HTML_TYPES, Response, media_type

LARGEST_WALL = 2**18  # bytes

_LINK = re.compile(b"<a ")
_MOST_LINKS = 15
_LARGEST_WITHOUT_SCRIPT = 4096  # bytes; such a challenge is only a refresh or a frame
_MOST_TEXT = 3000  # characters


class Challenge(NamedTuple):
    """A mark must be one that the maker never adds to the pages that it lets through."""

    maker: str
    header: str = ""
    values: tuple[str, ...] = ()  # of that header; with none, any will do
    clues: tuple[bytes, ...] = ()  # one is in the body, which is quicker to find out
    css: str = ""


def _script(text: str) -> str:
    return f'script:not([type*=json]):lexbor-contains("{text}")'


CHALLENGES = (
    Challenge(
        "Cloudflare",
        "cf-mitigated",
        ("challenge",),
        (b"_cf_chl_opt", b"cf-browser-verification", b"__cf_chl_"),
        f"{_script('_cf_chl_opt')}, .cf-browser-verification, #challenge-form[action*=__cf_chl_]",
    ),
    Challenge(
        "AWS WAF",
        "x-amzn-waf-action",
        ("challenge", "captcha"),
        (b"gokuProps",),
        _script("gokuProps"),
    ),
    Challenge(
        "Anubis",
        clues=(b"anubis",),
        css='#anubis_challenge, #anubis_version, script[src*=".within.website/x/cmd/anubis/"]',
    ),
    Challenge("Vercel", "x-vercel-mitigated", ("challenge", "deny")),
    Challenge(
        "DataDome",
        "x-dd-b",
        clues=(b"captcha-delivery.com",),
        css=':is(script, iframe)[src*=".captcha-delivery.com/"]',
    ),
    Challenge(
        "Imperva",
        clues=(b"_Incapsula_Resource",),
        # Its script is in real pages too, and those have a body.
        css="iframe[src*=_Incapsula_Resource], "
        "html:has(script[src*=_Incapsula_Resource]):not(:has(body :not(script)))",
    ),
    Challenge("HUMAN", clues=(b"px-captcha",), css="#px-captcha, meta[content=px-captcha]"),
    Challenge(
        "Akamai",
        clues=(b"sec-if-cpt", b"sec-cpt-if", b"bm-verify"),
        css='#sec-if-cpt-container, #sec-cpt-if, meta[http-equiv=refresh i][content*="bm-verify="]',
    ),
    Challenge("Fastly", clues=(b"/_fs-ch-",), css='link[rel=stylesheet][href^="/_fs-ch-"]'),
    Challenge("Sucuri", clues=(b"sucuri_cloudproxy_js",), css=_script("sucuri_cloudproxy_js")),
    Challenge(
        "DDoS-Guard",
        clues=(b"ddos-guard/js-challenge",),
        css='script[src*="/.well-known/ddos-guard/js-challenge"]',
    ),
    Challenge(
        "SiteGround",
        "sg-captcha",
        ("challenge",),
        (b"/.well-known/sgcaptcha",),
        'meta[http-equiv=refresh i][content*="/.well-known/sgcaptcha"]',
    ),
)
_BY_HEADER = {one.header: one for one in CHALLENGES if one.header}
_CLUES = [clue for one in CHALLENGES for clue in one.clues]


def may_be_challenge(raw: RawResponse) -> bool:
    """Asked of every answer. A challenge is small, and has next to no links."""
    headers, body = raw.headers, raw.head or raw.body
    for name in _BY_HEADER:
        if name in headers:
            return True
    # Unlike a count, this stops at the last link that matters.
    if len(body) >= LARGEST_WALL or any(islice(_LINK.finditer(body), _MOST_LINKS - 1, None)):
        return False
    if len(body) > _LARGEST_WITHOUT_SCRIPT and b"<script" not in body:
        return False
    return media_type(headers) in (*HTML_TYPES, "") and any(map(body.__contains__, _CLUES))


def challenge_in(raw: RawResponse) -> str | None:
    """The maker of the challenge that an answer is. A page that quotes such marks is none."""
    for name, challenge in _BY_HEADER.items():
        value = raw.headers.get(name)
        if value and (not challenge.values or value.lower() in challenge.values):
            return challenge.maker
    body = raw.head or raw.body
    if not (suspects := _with_clues(body)) or is_large_page(body, raw.headers):
        return None
    page = Response("http://wall.invalid/", headers=raw.headers, body=body)
    found = next((one.maker for one in suspects if page._html.parser.css_first(one.css)), None)
    return found if found and len(page.visible_text()) <= _MOST_TEXT else None


def _with_clues(body: bytes) -> list[Challenge]:
    return [one for one in CHALLENGES if any(clue in body for clue in one.clues)]
