"""The names that a page's file may have in a folder, which are safe on every system."""

from __future__ import annotations

import hashlib
import mimetypes
import posixpath
import re
import unicodedata
from urllib.parse import unquote

import can_ada

from crawler.model import urls

_MAX_NAME = 100  # bytes; file systems allow 255
_MAX_FOLDERS = 300  # bytes; macOS allows 1,024 for a whole path
_MAX_DEPTH = 14

_PAGE_SUFFIX = re.compile(r"(?<=.)\.(x?html?|md)$", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z\d]{0,7}\Z")
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"^(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³])(?= *(\.|$))", re.I)


def candidate_paths(url: can_ada.URL, under_host: bool) -> list[str]:
    """Relative paths, the plainest first. The last needs no folder, and fits no other page."""
    path = url.pathname
    if route := urls.route(url.hash):
        path = f"{_PAGE_SUFFIX.sub('', path).rstrip('/')}/{route.lstrip('#!/')}"
    *folders, name = (unquote(part) for part in path.split("/"))
    name = _PAGE_SUFFIX.sub("", name) or "index"
    name = _safe(f"{name}_{unquote(url.search[1:])}" if url.search else name)
    parent = ""
    for folder in map(_folder_name, filter(None, [url.host if under_host else "", *folders])):
        if len(f"{parent}{folder}".encode()) > _MAX_FOLDERS:
            break
        parent += f"{folder}/"
    digest = _digest(url.href)
    return [f"{parent}{name}.md", f"{parent}{name}-{digest[:8]}.md", f"{name}-{digest}.md"]


def file_path(url: can_ada.URL, media_type: str, suggested: str = "") -> str:
    """Where a file that is no page is saved. If that does not spell its URL, it has a digest.

    `suggested` is the server's name for it, of which only the ending is used.
    """
    steps = url.pathname.split("/")[1:]
    *folders, name = (_safe(unquote(step)) for step in steps)
    while len("/".join(folders).encode()) > _MAX_FOLDERS or len(folders) > _MAX_DEPTH:
        folders.pop()
    parts, (stem, suffix) = [*filter(None, folders), name], posixpath.splitext(name)
    if url.search or not suffix or parts != [unquote(step) for step in steps]:
        if url.search or not suffix:  # such as get.php?id=7
            ending = _SUFFIX.search(suggested)
            suffix = ending[0] if ending else mimetypes.guess_extension(media_type) or suffix
        parts[-1] = f"{stem or 'file'}-{_digest(url.href)[:12]}{suffix}"
    return "/".join([_safe(url.host), *parts])


def folded(path: str) -> str:
    """Equal for paths that some file system takes for one."""
    # Windows compares in upper case, where a dotless i meets the dotted one.
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", path).upper().casefold())


def _folder_name(text: str) -> str:
    name = _safe(text)
    return f"{name}_" if folded(name).endswith(".md") else name  # that may be a page's file


def _safe(text: str) -> str:
    name = "".join(c if c.isprintable() else "_" for c in unicodedata.normalize("NFC", text))
    if len(data := name.encode()) > _MAX_NAME:
        name = f"{data[: _MAX_NAME - 9].decode(errors='ignore')}-{_digest(text)[:8]}"
    return _WINDOWS_DEVICE.sub(r"\1_", _UNSAFE.sub("_", name))


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
