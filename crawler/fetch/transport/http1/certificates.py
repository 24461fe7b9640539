"""Puts off reading the system's certificates until a connection needs them.

As it is imported, aiohttp reads them into two contexts, which is a seventh of the start-up.
"""

from __future__ import annotations

import os
import ssl
import sys
from typing import Any


class _Unloaded(ssl.SSLContext):
    """A context that trusts nobody yet. Its first use makes it the context that it stands for."""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        return self._load().wrap_bio(*args, **options)

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        return self._load().wrap_socket(*args, **options)

    def _load(self) -> ssl.SSLContext:
        self.set_default_verify_paths()
        self.__class__ = ssl.SSLContext  # type: ignore[assignment]
        return self


def import_aiohttp_without_certificates() -> None:
    """This changes the environment for a moment, so no other thread may be running."""
    if "aiohttp" in sys.modules:
        return
    given, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    try:
        from aiohttp import connector
    finally:
        if given is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = given
    connector._SSL_CONTEXT_VERIFIED.__class__ = _Unloaded
