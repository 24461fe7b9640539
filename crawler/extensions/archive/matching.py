"""Which recorded request is the same as a spider's. What this computes is stored in archives."""

from __future__ import annotations

import re
from collections.abc import Collection

from crawler.extensions.archive import secrets
from crawler.model import urls
from crawler.model.credentials import is_password
from crawler.model.keys import digest
from crawler.model.task import Task

# Our own fields of a response record.
KEY = "Crawler-Key"  # if a value that tells requests apart had to be masked
PASSWORDS = "Crawler-Passwords"  # the names of the fields that were masked for being such
VISITOR = "Crawler-Visitor"
ROUTE = "Crawler-Route"
STREAM = "Crawler-Stream"

_CACHE_BUSTER = re.compile(r"(?<=[?&])_=\d{10,}(&|$)")  # the time, which jQuery adds
_CHOOSES_NOTHING = re.compile(r"referer|user-agent|accept-encoding|if-.*", re.IGNORECASE)


def has_password(body: bytes, passwords: Collection[str]) -> bool:
    """`passwords` are the names that pages have given to their password fields."""
    return any(name in passwords or is_password(name) for name in secrets.field_names(body))


def without_secrets(body: bytes, passwords: Collection[str]) -> bytes:
    return secrets.mask_body(body, lambda name, _: name in passwords or secrets.may_be_secret(name))


def key_of(
    method: str, url: str, body: bytes = b"", part: str = "", passwords: Collection[str] = ()
) -> str:
    """No credential goes into it. `part` is the Range header."""
    url = secrets.mask_url(url, secrets.is_credential)
    url = urls.duplicate_key(_CACHE_BUSTER.sub("", url) if "_=" in url else url)
    if body:
        if has_password(body, passwords):
            body = without_secrets(body, passwords)
        else:
            body = secrets.mask_body(body, secrets.is_credential)
        if body.startswith(b"--") and b"\r\n" in body:  # each multipart body has its own boundary
            body = body.replace(body.partition(b"\r\n")[0], b"--")
    return digest(f"{method} {url} {part}\n".encode(errors="replace") + body)


def visitor_of(task: Task) -> str:
    """What the spider gave a request that may choose among the answers at one URL."""
    spec = task.spec
    if not (spec.session or spec.headers or spec.cookies):
        return ""
    given = [*(spec.headers or {}).items(), *(spec.cookies or {}).items()]
    chosen = sorted(
        (name.lower(), value)
        for name, value in given
        if not (secrets.may_be_secret(name) or _CHOOSES_NOTHING.fullmatch(name))
    )
    return digest(ascii((spec.session, chosen)).encode())[:16] if spec.session or chosen else ""
