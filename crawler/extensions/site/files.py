"""`--files`: saves what is not a page, under a path that mirrors its URL."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import can_ada

from crawler.model.file_names import name_in_disposition
from crawler.output.export.drafts import draft_of, publish
from crawler.output.export.page_paths import file_path
from crawler.spider.request import Download
from crawler.spider.response import Response, media_type

_SMALL = 4 * 2**20


def is_small(headers: Mapping[str, str], max_body: int) -> bool:
    """Such a file is read with the answer that shows it to be one. Others are asked for again."""
    length = headers.get("Content-Length", "")
    is_plain = not ("Content-Encoding" in headers or "Transfer-Encoding" in headers)
    return (
        is_plain and length.isdecimal() and len(length) < 9 and int(length) <= min(_SMALL, max_body)
    )


def saved(response: Response, folder: str) -> dict[str, Any] | Download:
    """The item of a file that has been saved, or else the request that will save it."""
    is_read = response.body or response.headers.get("Content-Length") == "0"
    if is_read and "Content-Encoding" not in response.headers:
        return save(response, folder)
    return Download(response.url, path=_name(response))


def save(response: Response, folder: str) -> dict[str, Any]:
    root, name = Path(folder).expanduser(), _name(response)
    path = root / name
    if not path.parent.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"the file's path {name} leads out of {folder}")
    with draft_of(path) as draft:
        with draft.open("wb") as file:
            file.write(response.body)
            file.flush()
            os.fsync(file.fileno())
        publish(draft, path)
    return {"url": response.url, "path": str(path), "size": len(response.body)}


def _name(response: Response) -> str:
    suggested = name_in_disposition(response.headers.get("Content-Disposition", ""))
    return file_path(can_ada.parse(response.url), media_type(response.headers), suggested or "")
