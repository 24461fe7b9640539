"""Seeded property tests for what the crawler parses by itself."""

import contextlib
import math
from email.utils import formatdate
from urllib.parse import quote

import can_ada
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler import Response
from crawler.config.proxy_list import parse_proxy
from crawler.config.units import (
    format_duration,
    format_rate,
    parse_duration,
    parse_rate,
    parse_size,
)
from crawler.fetch.cookies.rfc6265 import parse_set_cookie
from crawler.model import urls
from crawler.scheduler.retry.backoff import parse_retry_after
from crawler.spider.large_pages import is_large_page

seeded = settings(derandomize=True, deadline=None, max_examples=200)
NOW = 1_800_000_000


@seeded
@given(
    st.integers(1, 3000),
    st.sampled_from([("ms", 0.001), ("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]),
    st.sampled_from(["", " "]),
    st.booleans(),
)
def test_durations_and_rates_mean_what_they_say(number, unit, space, shout):
    name = unit[0].upper() if shout else unit[0]
    seconds, rate = (
        parse_duration(f"{number}{space}{name}"),
        parse_rate(f"{number}{space}/{space}{name}"),
    )
    assert (seconds, rate) == pytest.approx((number * unit[1], number / unit[1]))
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06, abs=0.005)
    assert parse_rate(format_rate(rate)) == pytest.approx(rate, rel=0.15)


@seeded
@given(
    st.text("0123456789.-/ emshdinf")
    | st.text()
    | st.floats()
    | st.integers()
    | st.booleans()
    | st.none()
)
def test_any_value_is_a_sound_amount_or_a_value_error(value):
    for parse in parse_duration, parse_rate, parse_size:
        with contextlib.suppress(ValueError):
            assert 0 <= parse(value) < math.inf


@pytest.mark.parametrize(
    ("value", "wait"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("5, 5", 5),
        ("-1", None),
        ("0", None),
        ("soon", None),
        ("nan", None),
        ("", None),
        ("Thu, 01 Jan 1970 00:00:00 GMT", None),
    ],
)
def test_odd_retry_after_values(value, wait):
    assert parse_retry_after(value, None, NOW) == wait


@seeded
@given(st.integers(1, 10**6), st.integers(-(10**6), 10**6))
def test_a_retry_after_date_goes_by_the_servers_clock(wait, skew):
    until, date = (formatdate(NOW + skew + seconds, usegmt=True) for seconds in (wait, 0))
    assert parse_retry_after(until, date, NOW) == wait


@seeded
@given(st.text() | st.text("0123456789.,: +-JanGMT"), st.none() | st.text())
def test_any_retry_after_is_a_finite_wait_or_none(value, date):
    wait = parse_retry_after(value, date, NOW)
    assert wait is None or 0 < wait < math.inf


COOKIE_TEXT = st.text(st.characters(min_codepoint=33, max_codepoint=126, exclude_characters=";"))


@seeded
@given(COOKIE_TEXT.filter(lambda name: name and "=" not in name), COOKIE_TEXT, st.text())
def test_a_cookie_keeps_its_value_and_never_reaches_another_site(name, value, attributes):
    cookie = parse_set_cookie(f"{name}={value}", "a.example", "/", NOW)
    assert (cookie.name, cookie.value) == (name, value)
    assert cookie.applies_to("a.example", "/x", False, NOW)
    for start in "", "Domain=", "Expires=", "Max-Age=":
        odd = parse_set_cookie(f"{name}={value}; {start}{attributes}", "a.b.example", "/", NOW)
        assert odd is None or (odd.value, odd.domain in ("a.b.example", "b.example")) == (
            value,
            True,
        )


@pytest.mark.parametrize(
    ("attributes", "host", "path", "is_sent"),
    [
        ("", "www.shop.co.uk", "/in/x", True),
        ("", "www.shop.co.uk", "/inner", False),
        ("Path=/", "sub.www.shop.co.uk", "/", False),
        ("Path=/; Domain=.SHOP.co.uk", "cdn.shop.co.uk", "/", True),
        ("Path=/; Domain=co.uk", "other.co.uk", "/", False),
        ("Path=/; Secure", "www.shop.co.uk", "/", False),
        ("Path=/; Max-Age=0", "www.shop.co.uk", "/", False),
        ("Path=/; Expires=Thu, 01-Jan-1970 00:00:01 GMT", "www.shop.co.uk", "/", False),
    ],
)
def test_where_a_cookie_goes(attributes, host, path, is_sent):
    cookie = parse_set_cookie(f"a=1; {attributes}", "www.shop.co.uk", "/in/page", NOW)
    assert bool(cookie and cookie.applies_to(host, path, False, NOW)) == is_sent


@seeded
@given(
    st.text("abc-_.19", min_size=1),
    st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1),
    st.integers(1, 65535),
)
def test_each_way_to_write_a_proxy_gives_the_same_one(user, password, port):
    proxy = parse_proxy(f"HTTP://{user}:{quote(password, safe='')}@Proxy.example:{port}/")
    assert (proxy.host, proxy.port, proxy.user, proxy.password) == (
        "proxy.example",
        port,
        user,
        password,
    )
    for line in (
        f"proxy.example:{port}:{user}:{password}",
        f" {user}:{password}@proxy.example:{port}",
    ):
        try:
            assert parse_proxy(line) == proxy
        except ValueError as error:
            assert "two ways" in str(error) or password.startswith("//")


@seeded
@given(st.text(), st.text())
def test_no_proxy_error_repeats_the_line(before, after):
    try:
        shown = repr(parse_proxy(f"{before}:hunter2@{after}"))
    except ValueError as error:
        shown = str(error)
    assert "hunter2" not in shown


@settings(seeded, max_examples=1000)
@given(
    st.lists(
        st.sampled_from(
            ["a", "/", "//", ".", "..", "?", "#", "é", "http:", "https:", "\\", " ", "%2e", "\t"]
        ),
        max_size=5,
    ).map("".join)
)
def test_remembered_links_resolve_as_fresh_ones_do(href):
    for folder in "http://a/", "http://a/b/c/", "https://a/b/", "http://me@a:81/b/", "file:///b/":
        for page, encoding in ("one?q=/1", "utf-8"), ("two#/x", "cp1252"), ("", "utf-8"):
            base = can_ada.parse(folder + page)
            assert urls.resolve_all(base, [href], encoding) == [urls.resolve(base, href, encoding)]


@pytest.mark.parametrize(
    "tag",
    ["<meta charset='utf-8'>", '<META http-equiv="x" content="a; b=c">', "<!-- a -->", "</p>"],
)
def test_a_page_that_ends_anywhere_in_a_tag_is_read(tag):
    for length in range(len(tag)):
        html = f"<title>café</title><form><input name=q></form>{tag[:length]}"
        response = Response.from_html(html.encode())
        assert response.text == html
        assert response.css("title::text").get() == response.xpath("//title/text()").get() == "café"
        assert response.form().url == "https://example.com/?q="


@pytest.mark.parametrize("before", [0, 20_000, 100_000])
@pytest.mark.parametrize("tags", [13_000, 13_001])
def test_a_page_of_many_tags_is_large_wherever_they_stand(before, tags):
    body = b" " * before + b"<b>" * tags + b" " * (100_000 - before)
    assert is_large_page(body, {"Content-Type": "text/html"}) == (tags > 13_000)
