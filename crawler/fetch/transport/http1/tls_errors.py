"""What a TLS failure means, and which key helps."""

from __future__ import annotations

import ssl
import sys

from crawler.fetch.transport.protocol import RawRequest
from crawler.scheduler.outcomes import NEEDS_HTTP2, Kind

# OpenSSL's X509_V_ERR numbers.
_SELF_SIGNED = (18, 19)
_ISSUER_NOT_SENT = (2, 20, 21)
_WRONG_NAME = 62
_TOO_WEAK = (66, 67, 68)

# The ends of OpenSSL's reasons, whose beginnings differ between its versions.
_OUR_CERTIFICATE = (
    "ALERT_CERTIFICATE_REQUIRED",
    "ALERT_BAD_CERTIFICATE",
    "ALERT_UNSUPPORTED_CERTIFICATE",
    "ALERT_CERTIFICATE_REVOKED",
    "ALERT_CERTIFICATE_EXPIRED",
    "ALERT_CERTIFICATE_UNKNOWN",
    "ALERT_UNKNOWN_CA",
    "ALERT_ACCESS_DENIED",
)
_OUTDATED = (
    "UNSUPPORTED_PROTOCOL",
    "ALERT_PROTOCOL_VERSION",
    "ALERT_INSUFFICIENT_SECURITY",
    "KEY_TOO_SMALL",
    "UNSAFE_LEGACY_RENEGOTIATION_DISABLED",
    "WRONG_SIGNATURE_TYPE",
    "LEGACY_SIGALG_DISALLOWED_OR_UNSUPPORTED",
)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")

_LEGACY = "`tls.legacy: true` allows that"
_UNCHECKED = "`tls.verify: false` accepts it unchecked"


def tls_fault(cause: OSError | None, request: RawRequest, sent: bool) -> tuple[Kind, str] | None:
    """None if the site's TLS is not what failed."""
    tls = request.limits.tls
    if isinstance(cause, ssl.SSLCertVerificationError):
        why = cause.verify_message.rstrip(".")
        remedy = _remedy(cause.verify_code, request)
        return Kind.TERMINAL, f"tls: the TLS certificate is not valid ({why}); {remedy}"
    if not isinstance(cause, ssl.SSLError):
        return None
    reason = getattr(cause, "reason", None) or "closed"
    # In TLS 1.3 the site judges our certificate only after we have written the request.
    if reason.endswith(_OUR_CERTIFICATE):
        if tls.client_cert:
            return Kind.TERMINAL, f"tls: the site refuses `tls.client_cert` ({reason})"
        return Kind.TERMINAL, "tls: the site wants a client certificate; set `tls.client_cert`"
    if sent:
        return None
    # A site that has answered before can agree with us, so one of its servers is at fault.
    kind = Kind.TERMINAL if request.is_first_contact else Kind.TRANSIENT
    if reason.endswith(_OUTDATED):
        remedy = "not even `tls.legacy` allows that" if tls.legacy else _LEGACY
        return kind, f"tls: the site's TLS is outdated ({reason}); {remedy}"
    if reason.endswith("ALERT_HANDSHAKE_FAILURE"):
        return kind, f"tls: the site refuses the TLS handshake{_guess(request)}"
    if "no application protocol" in str(cause):  # not every Python has a `reason` for it
        return kind, f"tls: the site speaks none of the protocols that we offer; {NEEDS_HTTP2}"
    if reason.endswith(_NOT_TLS):
        return kind, "tls: this port does not speak TLS; try the URL with http://"
    if reason.endswith("UNRECOGNIZED_NAME"):
        return kind, "tls: the server has no certificate for this host name; check the URL"
    return Kind.TRANSIENT, f"tls: the TLS handshake failed ({reason})"


def closed_handshake(request: RawRequest) -> str:
    return f"tls: the connection was closed during the TLS handshake{_guess(request)}"


def _remedy(code: int, request: RawRequest) -> str:
    is_untrusted = code in _SELF_SIGNED + _ISSUER_NOT_SENT
    if is_untrusted and request.limits.tls.verify is True and not _has_system_cas():
        return "this Python has no CAs at all; set SSL_CERT_FILE to a file of them"
    if code in _SELF_SIGNED:
        return "to trust its issuer, set `tls.verify` to a file with that CA's certificate"
    if code in _ISSUER_NOT_SENT:
        return (
            "the site leaves out its intermediate certificate, which browsers fetch by themselves, "
            "or its CA is a private one; set `tls.verify` to a file with the issuer's certificate"
        )
    if code == _WRONG_NAME and "_" in request.host.partition(".")[0]:
        return f"OpenSSL lets no wildcard match a name with an underscore; {_UNCHECKED}"
    return _LEGACY if code in _TOO_WEAK else _UNCHECKED


def _has_system_cas() -> bool:
    """python.org's build for macOS starts with none. Windows keeps them in no file."""
    paths = ssl.get_default_verify_paths()
    return sys.platform == "win32" or bool(paths.cafile or paths.capath)


def _guess(request: RawRequest) -> str:
    """For a site that does not say what it lacks."""
    legacy = "" if request.limits.tls.legacy else "`tls.legacy: true` or "
    return f"; it may need {legacy}a `tls.client_cert` that it accepts"
