"""The parameters that make no other page of a URL: the key `ignore_params`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from urllib.parse import unquote

_RANDOM = "=<random>"  # in place of a value's glob
# Sites also name their stories and talks with these, so only a random value is a session's.
_IF_RANDOM = [name + _RANDOM for name in ("sid", "session", "sessionid", "session_id")]
SESSIONS_AND_TRACKERS = (
    *("phpsessid", "jsessionid", "aspsessionid*", "sessid", "cfid", "cftoken", "oscsid", "zenid"),
    *_IF_RANDOM,
    *("utm_*", "gclid", "gclsrc", "dclid", "gbraid", "wbraid", "srsltid", "_ga", "_gl", "fbclid"),
    *("msclkid", "yclid", "twclid", "ttclid", "igshid", "mc_cid", "mc_eid", "mkt_tok", "_hsenc"),
    "_hsmi",
)

_PATH_PARAMETER = re.compile(r";([^;/]*)")
_HEX = re.compile(r"[\da-f]{16,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z\d]{10,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


def looks_random(value: str) -> bool:
    """Whether a value is a generated id, and no title. Its letters and digits make no words."""
    if len(value) < 16:
        return False
    runs = "-".join(_RUN.findall(value))
    pieces = [len(piece) for piece in _PIECE.findall(runs)]
    return (
        bool(_HEX.search(value)) or max(pieces, default=0) >= 24 or sum(pieces) < 3.6 * len(pieces)
    )


class IgnoredParameters:
    def __init__(self, globs: Iterable[str]) -> None:
        # As in a URL, brackets are plain characters: `filter[color]` is a name.
        pairs = (glob if "=" in glob else f"{glob}=*" for glob in globs)
        patterns = (fnmatch.translate(pair.replace("[", "[[]")) for pair in pairs)
        self._match = re.compile("|".join(patterns), re.IGNORECASE).match

    def strip(self, url: str) -> str:
        """The URL without them. All else keeps its spelling and its order."""
        if "#" in url:  # a route has a query of its own
            return "#".join(map(self.strip, url.split("#")))
        address, mark, query = url.partition("?")
        if ";" in address:
            address = _PATH_PARAMETER.sub(lambda one: "" if self._has(one[1]) else one[0], address)
        if not query:
            return address + mark
        pairs = query.split("&")
        if ";" in query:  # older sites part their query with it
            pairs = [";".join(self._others(pair.split(";"))) for pair in pairs]
        query = "&".join(filter(None, pairs if ";" in query else self._others(pairs)))
        return f"{address}?{query}" if query else address

    def _others(self, pairs: list[str]) -> list[str]:
        return [pair for pair in pairs if not self._has(pair)]

    def _has(self, pair: str) -> bool:
        name, _, value = pair.partition("=")
        # An "=" in the value must not let a glob of names run on into it.
        if self._match(f"{(name := unquote(name))}={value.replace('=', '_')}"):
            return True
        return (
            len(value) >= 16 and bool(self._match(name + _RANDOM)) and looks_random(unquote(value))
        )
