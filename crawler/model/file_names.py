"""Names for downloads, made of text that a site chose."""

from __future__ import annotations

import contextlib
import re
from urllib.parse import unquote, unquote_to_bytes

# A direction character can make a name that ends in `fdp.exe` look like a PDF's.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_PARAMETER = re.compile(r'(?:^|;)\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;]*))')
_EXTENDED_VALUE = re.compile(r"(utf-8|iso-8859-1)'[\w-]*'(.+)", re.IGNORECASE | re.ASCII)


def visible(text: str) -> str:
    return _INVISIBLE.sub("_", text)


def file_name(text: str) -> str:
    name = re.sub(r'[<>:"/\\|?*]', "_", visible(text)).encode(errors="replace")[-200:]
    return name.decode(errors="ignore").strip(". ") or "file"


def name_in_url(url: str) -> str:
    return file_name(unquote(url.partition("?")[0].rpartition("/")[2]))


def name_in_disposition(header: str) -> str | None:
    """The name that a Content-Disposition header suggests (RFC 6266), without its folders.

    `email` prefers the ASCII stand-in to `filename*`, and cuts an unquoted name at a space.
    """
    values = {
        name.lower(): re.sub(r'\\(["\\])', r"\1", quoted) or plain.strip()
        for name, quoted, plain in reversed(_PARAMETER.findall(header))
    }
    # The standard has Latin-1 here, and most servers send UTF-8.
    raw = values.get("filename", "").encode(errors="surrogateescape")
    choices = [(raw, "utf-8"), (raw, "latin-1")]
    if extended := _EXTENDED_VALUE.fullmatch(values.get("filename*", "")):
        raw = unquote_to_bytes(extended[2].encode(errors="surrogateescape"))
        choices.insert(0, (raw, extended[1]))
    for data, encoding in choices:
        with contextlib.suppress(UnicodeDecodeError):
            if (name := re.split(r"[/\\]", data.decode(encoding))[-1]).strip(". "):
                return file_name(name)
    return None
