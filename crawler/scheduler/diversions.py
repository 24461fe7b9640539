"""Where temporary redirects took a request. A URL that many are taken to is likely a login."""

from __future__ import annotations

import re
from urllib.parse import unquote

from crawler.model import urls
from crawler.model.task import Task
from crawler.scheduler.outcomes import TEMPORARY_REDIRECTS

_SIGN_ON = re.compile(r"(^|&)(SAMLRequest=|wa=wsignin|(?=.*(\bstate|nonce)=).*client_id=)")
_NESTING = 3  # a sign-on passes the page's URL on inside its own, escaped once more each time


def diverted_to(task: Task, strip: urls.Strip = str) -> str | None:
    """Where a GET's redirects ended, spelled alike for all requests that end there.

    None unless one of them was temporary, and they did not come back as a cookie gate does.
    """
    first = next((n for n, hop in enumerate(task.hops) if hop.status in TEMPORARY_REDIRECTS), None)
    if first is None or task.spec.method != "GET":
        return None
    # A page that has moved for good is still the request's own.
    own = [task.spec.url, *(hop.url for hop in task.hops[:first])]
    final = strip(task.url)
    if urls.duplicate_key(final) == urls.duplicate_key(strip(own[-1])):
        return None
    address, _, query = final.partition("?")
    if _SIGN_ON.search(query):  # the rest of such a query is new for each visit
        return address
    for url in own if query else ():
        query = _without_path_of(url, query)
    return urls.duplicate_key(f"{address}?{query}")


def _without_path_of(url: str, query: str) -> str:
    """A query without the parameters that hold a URL's path, as `next=/account` does."""
    path, _, own_query = f"/{url.split('/', 3)[3]}".partition("?")
    if own_query:
        query = query.replace(f"{path}?{own_query}", path)  # some sites do not escape its "&"
    path = _unescaped(path)
    return "&".join(pair for pair in query.split("&") if not _holds(_unescaped(pair), path))


def _holds(parameter: str, path: str) -> bool:
    """Whether the path is the value, or that of a URL in it. A longer path is another page."""
    path = path.strip("/")
    for value in re.split("[=?&#]", parameter)[1:]:
        is_url = value.startswith(("http://", "https://", "//"))
        value = "/" + value.partition("//")[2].partition("/")[2] if is_url else value
        # Without any slash it is a word, like the 7 of /7 in ?id=7.
        if "/" in value and value.strip("/") == path:
            return True
    return False


def _unescaped(text: str) -> str:
    for _ in range(_NESTING):
        text = unquote(text)
    return text.replace("+", " ")
