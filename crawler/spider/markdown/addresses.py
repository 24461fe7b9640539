"""Where links and images lead."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from selectolax.lexbor import LexborNode

from crawler.spider.selector.readings import element_before, unscrambled

Join = Callable[[str], str]

_SCHEMES = ("http://", "https://", "mailto:", "tel:", "ftp://")
_SCHEME = re.compile(r"[\x00-\x20]*[a-z][a-z0-9+.\t\r\n-]*:", re.IGNORECASE)
_SCRAMBLED = "/cdn-cgi/l/email-protection#"
# An image that loads lazily has a placeholder for its `src`, and its address in one of these.
_LAZY = re.compile(r"data-(?:[\w-]*src|original|lazy|lazyload|echo)")
_CANDIDATE = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,+|\s+(\d+(?:\.\d+)?)?[^,]*)?")


def link_url(link: LexborNode, urljoin: Join) -> str | None:
    if "href" not in link.attrs:
        return None
    href = (link.attrs.get("href") or "").strip()
    if _SCRAMBLED in href:
        address = unscrambled(href.partition(_SCRAMBLED)[2])
        return address and f"mailto:{address}"
    return _absolute(href, urljoin)


def image_url(image: LexborNode, urljoin: Join) -> str | None:
    attributes = {name: (value or "").strip() for name, value in image.attributes.items()}
    lazy = [value for name, value in attributes.items() if _LAZY.fullmatch(name)]
    lazy = [value for value in lazy if "." in value or "/" in value]  # not a mere "true"
    lazy += _largest(attributes, "data-")
    if not lazy and attributes.get("width") in ("0", "1"):
        return None  # it counts visits
    sources = [*lazy, attributes.get("src"), *_largest(attributes, "")]
    if (source := element_before(image)) is not None and source.tag == "source":
        sources += _largest({name: value or "" for name, value in source.attributes.items()}, "")
    return next(filter(None, (_absolute(one, urljoin) for one in sources if one)), None)


def _largest(attributes: dict[str, str], prefix: str) -> Iterator[str]:
    for name, value in attributes.items():
        is_set = name.startswith(prefix) and name.endswith("srcset")
        if is_set and (candidates := _CANDIDATE.findall(value)):
            yield max(candidates, key=lambda candidate: float(candidate[1] or 1))[0]


def _absolute(href: str, urljoin: Join) -> str | None:
    """None for a script, inline data and the like. With no base, a relative link stays so."""
    url = urljoin(href)
    return url if url.lower().startswith(_SCHEMES) or not _SCHEME.match(url) else None
