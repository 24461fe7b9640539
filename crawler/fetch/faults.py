"""Turns the libraries' exceptions into outcomes.

No exception's own text is used where a proxy is involved, because it can hold the password.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import ssl
import sys

import aiohttp
from yarl import URL

from crawler.config.proxy_list import Proxy
from crawler.fetch.decoding import BadEncoding
from crawler.fetch.flight import PrivateAddress, Recalled
from crawler.policy.outcomes import Kind, Outcome

BAD_CREDENTIALS = "proxy_auth: the proxy rejects our credentials"

_OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.EADDRNOTAVAIL)
_SOCKS_NO_ROUTE = (1, 2, 3, 4, 5, 6, 0x5B)


class TooLarge(Exception):
    pass


def outcome_of(error: Exception, proxy: Proxy | None, sent: bool) -> Outcome:
    kind, words = _read(error, proxy, sent)
    return Outcome(kind, error=words, sent=sent)


def _read(error: Exception, proxy: Proxy | None, sent: bool) -> tuple[Kind, str]:
    cause = _os_error(error)
    if isinstance(error, Recalled):
        return Kind.RECALLED, "recalled"
    if isinstance(error, PrivateAddress):
        return Kind.PRIVATE, "private"
    if isinstance(error, TooLarge):
        return Kind.TOO_LARGE, f"too_large: {error}"
    if not sent and cause and cause.errno in _OUT_OF_SOCKETS:
        return Kind.LOCAL_FAULT, f"sockets: {_words(cause)}"
    if proxy and not sent and (verdict := _proxy_fault(error, cause, proxy)):
        return verdict
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Kind.TERMINAL, f"tls: the TLS certificate is not valid ({cause.verify_message})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Kind.TRANSIENT, f"dns: DNS lookup of {error.host} failed ({error.strerror})"
    if isinstance(error, TimeoutError):
        words = "timed out waiting for the answer" if sent else "timed out connecting"
        return Kind.NO_ROUTE if proxy and not sent else Kind.TRANSIENT, f"timeout: {words}"
    if isinstance(cause, ssl.SSLError) and not sent:
        return Kind.TRANSIENT, f"tls: the TLS handshake failed ({cause.reason})"
    if isinstance(cause, ConnectionRefusedError) or (cause and cause.errno == errno.ECONNREFUSED):
        return Kind.TRANSIENT, "refused: connection refused"
    if isinstance(error, BadEncoding):
        return Kind.TRANSIENT, f"body: {error}"
    if isinstance(error, aiohttp.ClientPayloadError):
        return Kind.TRANSIENT, "body: the body was cut off"
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return Kind.TRANSIENT, "protocol: the answer is not valid HTTP"
    if isinstance(error, aiohttp.ClientConnectorError):
        return Kind.TRANSIENT, f"connect: cannot connect ({_words(cause)})"
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        why = "" if isinstance(error, aiohttp.InvalidURL) or proxy else f" ({error})"
        return Kind.TERMINAL, f"invalid: it cannot be sent or saved{why}"
    if isinstance(error, aiohttp.ClientError | OSError | EOFError):
        return Kind.TRANSIENT, "reset: the connection was closed without an answer"
    return Kind.TRANSIENT, f"error: {type(error).__name__}"


def _proxy_fault(error: Exception, cause: OSError | None, proxy: Proxy) -> tuple[Kind, str] | None:
    """What went wrong before the request was written, unless it was the site's TLS."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        if error.status in (401, 407):
            return Kind.PROXY_FAULT, BAD_CREDENTIALS
        return Kind.NO_ROUTE, f"no_route: the proxy answered {error.status} to CONNECT"
    if proxy.socks:
        socks = sys.modules["aiohttp_socks"]
        if isinstance(error, socks.ProxyError):
            if error.error_code in _SOCKS_NO_ROUTE:
                return Kind.NO_ROUTE, f"no_route: the proxy cannot reach the site ({error})"
            if "auth" in str(error).lower() or error.error_code in (0x5C, 0x5D):
                return Kind.PROXY_FAULT, BAD_CREDENTIALS
            return Kind.PROXY_FAULT, "proxy: the SOCKS handshake failed"
        if isinstance(error, socks.ProxyTimeoutError):
            return Kind.NO_ROUTE, "timeout: timed out connecting through the proxy"
        unreachable = isinstance(error, socks.ProxyConnectionError)
    else:
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Kind.PROXY_FAULT, "proxy: timed out connecting to the proxy"
        unreachable = isinstance(error, aiohttp.ClientConnectorError) and (
            (error.host, error.port) == (proxy.host.strip("[]"), proxy.port)
        )
    if unreachable:
        return Kind.PROXY_FAULT, f"proxy: cannot connect to the proxy ({_words(cause)})"
    if isinstance(cause, ssl.SSLError) or isinstance(error, TimeoutError | ValueError):
        return None
    return Kind.NO_ROUTE, "no_route: the connection through the proxy was closed"


def _os_error(error: BaseException | None) -> OSError | None:
    """The innermost OSError behind the libraries' wrappers."""
    if error is None:
        return None
    return _os_error(error.__cause__) or (error if isinstance(error, OSError) else None)


def _words(cause: OSError | None) -> str:
    if isinstance(cause, ssl.SSLError):
        return f"TLS: {getattr(cause, 'verify_message', None) or cause.reason}"
    if cause and cause.errno and cause.errno > 0:
        return os.strerror(cause.errno).lower()
    return (cause and cause.strerror) or "unknown cause"


async def tunnel_status(proxy: Proxy, origin: str) -> int:
    """What an HTTP proxy answers to CONNECT, or 0. Nothing is sent through the tunnel."""
    url = URL(origin)
    target = f"{url.host_subcomponent}:{url.port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.user:
        lines.append(
            f"Proxy-Authorization: {aiohttp.encode_basic_auth(proxy.user, proxy.password)}"
        )
    try:
        reader, writer = await asyncio.open_connection(
            proxy.host.strip("[]"), proxy.port, ssl=proxy.scheme == "https" or None
        )
        with contextlib.closing(writer):
            writer.write("\r\n".join([*lines, "", ""]).encode())
            return int((await reader.readline()).split()[1])
    except (OSError, ValueError, IndexError):
        return 0
