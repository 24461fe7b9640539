"""Builds the TLS context that a domain's `tls` keys ask for."""

from __future__ import annotations

import ssl
import sys
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crawler.config.models import TlsSettings

_LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option, which `ssl` names only from Python 3.12


class TlsFileError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def tls_context(tls: TlsSettings) -> ssl.SSLContext | None:
    """None for the defaults."""
    if tls.verify is True and not (tls.files or tls.legacy):
        return None
    return context_offering(tls, "http/1.1")


def context_offering(tls: TlsSettings, *protocols: str) -> ssl.SSLContext:
    """Equal settings share a context until one of their files changes."""
    contents = []
    for key, path in tls.files.items():
        try:
            with Path(path).open("rb") as file:
                contents.append(hash(file.read(2**22)))
        except OSError as error:
            raise TlsFileError(key, f"cannot read {path}: {error.strerror}") from None
    return _build(tls, protocols, tuple(contents))


@lru_cache(maxsize=1)
def default_context() -> ssl.SSLContext | None:
    """None where aiohttp's own is the same, since loading the system's CAs again takes 20 ms."""
    if sys.version_info < (3, 13):
        return None
    context = _with_system_cas()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _with_system_cas() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on. It refuses CAs that browsers and curl trust: one with no keyUsage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@lru_cache(maxsize=256)
def _build(
    tls: TlsSettings, protocols: tuple[str, ...], _contents: tuple[int, ...]
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.verify is True:
        context = _with_system_cas()
    elif tls.verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        _trust(context, "verify", tls.verify)
        # The file may hold an intermediate, or the site's own certificate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(protocols)
    if tls.legacy:
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.options |= _LEGACY_SERVER_CONNECT
    if tls.client_cert:
        _identify(context, tls, tls.client_cert)
    elif tls.client_key:
        raise TlsFileError("client_key", "it needs tls.client_cert beside it")
    return context


def _trust(context: ssl.SSLContext, key: str, path: str) -> None:
    try:
        context.load_verify_locations(path)
    except OSError:
        raise TlsFileError(key, f"{path} holds no certificate in PEM format") from None


def _identify(context: ssl.SSLContext, tls: TlsSettings, certificate: str) -> None:
    # OpenSSL has one error for a bad certificate and a bad key, so the first is tried alone.
    _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "client_cert", certificate)
    key, path = ("client_key", tls.client_key) if tls.client_key else ("client_cert", certificate)
    is_encrypted = False

    def password() -> str:  # without this, OpenSSL would ask at the terminal
        nonlocal is_encrypted
        is_encrypted = True
        return tls.client_key_password or ""

    try:
        context.load_cert_chain(certificate, tls.client_key, password)
    except (OSError, ValueError) as error:
        reason = getattr(error, "reason", None) or ""
        if reason.endswith(("MISMATCH", "NO_CERTIFICATE_ASSIGNED")):
            problem = f"the key in {path} does not belong to the certificate"
        elif reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            problem = f"{certificate} is too weak for today's TLS; `tls.legacy: true` allows it"
        elif is_encrypted:
            problem = f"{path} is encrypted, and tls.client_key_password is missing or wrong"
        else:
            hint = "" if tls.client_key else "; name its file in tls.client_key"
            problem = f"{path} holds no private key in PEM format{hint}"
        raise TlsFileError(key, problem) from None
    context.post_handshake_auth = True  # some sites ask for it only on certain paths
