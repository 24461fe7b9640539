"""Turns the libraries' exceptions into faults.

No exception's own text is used where a proxy is involved, because it can hold the password.
"""

from __future__ import annotations

import errno
import os
import ssl
import sys
import traceback

import aiohttp

from crawler.config.proxy_list import Proxy
from crawler.fetch.transport.http1.resolver import NO_ADDRESS
from crawler.fetch.transport.http1.tls_errors import closed_handshake, tls_fault
from crawler.fetch.transport.protocol import BAD_CREDENTIALS, Fault, RawRequest
from crawler.scheduler.outcomes import Kind

NETWORK_ERRORS = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    aiohttp.EofStream,
    OSError,
    EOFError,
)

_LIBRARIES = ("aiohttp", "aiohttp_socks", "python_socks", "asyncio", "uvloop")
_OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.EADDRNOTAVAIL)
_SOCKS_NO_ROUTE = (1, 2, 3, 4, 5, 6, 0x5B)


def invalid(error: Exception, request: RawRequest) -> Fault:
    why = "" if isinstance(error, aiohttp.InvalidURL) or request.identity.proxy else f" ({error})"
    return Fault(Kind.TERMINAL, f"invalid: it cannot be sent{why}")


def connect_fault(error: Exception, request: RawRequest) -> Fault | None:
    """None if neither the network nor the URL explains the error."""
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return invalid(error, request)
    # A proxy that breaks its handshake makes the libraries raise errors of any type.
    if isinstance(error, NETWORK_ERRORS) or (request.identity.proxy and _is_from_library(error)):
        return exchange_fault(error, request, sent=False)
    return None


def may_lack_address(error: Exception) -> bool:
    """Linux gives EADDRNOTAVAIL both when ports run out and when it has no address to send from."""
    cause = _os_error(error)
    return bool(cause and cause.errno in NO_ADDRESS)


def no_ipv6(request: RawRequest) -> Fault:
    why = "has only IPv6 addresses, and this machine has no IPv6 route to it"
    if request.identity.proxy:
        return Fault(Kind.PROXY_FAULT, f"proxy: the proxy {why}")
    return Fault(Kind.TRANSIENT, f"connect: the host {why}")


def exchange_fault(error: Exception, request: RawRequest, sent: bool) -> Fault:
    return Fault(*_explain(error, request, sent))


def _is_from_library(error: Exception) -> bool:
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def _explain(error: Exception, request: RawRequest, sent: bool) -> tuple[Kind, str]:
    cause, proxy = _os_error(error), request.identity.proxy
    if not sent and cause and cause.errno in _OUT_OF_SOCKETS:
        return Kind.LOCAL_FAULT, f"sockets: {_words(cause)}"
    if proxy and not sent and (verdict := _proxy_fault(error, cause, proxy)):
        return verdict
    if verdict := tls_fault(cause, request, sent):
        return verdict
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Kind.TRANSIENT, f"dns: DNS lookup of {error.host} failed ({error.strerror})"
    if isinstance(error, TimeoutError):
        words = "timed out waiting for the answer" if sent else "timed out connecting"
        return Kind.NO_ROUTE if proxy and not sent else Kind.TRANSIENT, f"timeout: {words}"
    if isinstance(cause, ConnectionResetError) and not sent and request.url.startswith("https:"):
        return Kind.TRANSIENT, closed_handshake(request)
    if isinstance(cause, ConnectionRefusedError) or (cause and cause.errno == errno.ECONNREFUSED):
        return Kind.TRANSIENT, "refused: connection refused"
    if isinstance(error, aiohttp.ClientPayloadError):
        return Kind.TRANSIENT, "body: the body was cut off"
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return Kind.TRANSIENT, "protocol: the answer is not valid HTTP"
    if isinstance(error, aiohttp.ClientConnectorError):
        return Kind.TRANSIENT, f"connect: cannot connect ({_words(cause)})"
    return Kind.TRANSIENT, "reset: the connection was closed without an answer"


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
        if isinstance(error, socks.ProxyTimeoutError | TimeoutError):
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
    if isinstance(cause, ssl.SSLError) or isinstance(error, TimeoutError):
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
