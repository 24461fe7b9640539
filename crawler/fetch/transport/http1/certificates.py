"""As it is imported, aiohttp reads the system's certificates twice. Once is enough."""

from __future__ import annotations

import os
import sys


def import_aiohttp() -> None:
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
    connector._SSL_CONTEXT_VERIFIED.set_default_verify_paths()
