"""The context file: where a broker is, how to recognise it, and who is calling."""

import base64
import hashlib
import ipaddress
import json
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import httpx
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ._errors import InvalidRequest

VERSION = 1
MAX_FILE = 2 << 20


class PinnedTls(ssl.SSLContext):
    """Trusts one public key, in place of authorities and names. Nothing is sent before that key has been proved."""

    pin: str

    def wrap_socket(self, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        connection = super().wrap_socket(*args, **kwargs)
        with suppress(ValueError):
            key = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True) or b"").public_key()
            digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
            if f"sha256//{base64.b64encode(digest).decode()}" == self.pin:
                return connection
        connection.close()
        raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, "its key is not the pinned one")

    def wrap_bio(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ssl.SSLError("a pinned key is checked only on sockets")


@dataclass(frozen=True)
class Context:
    url: str
    pin: str | None
    token: str = field(repr=False)

    def tls(self) -> ssl.SSLContext:
        """With no pin, it trusts the system's authorities, or those of SSL_CERT_FILE and SSL_CERT_DIR."""
        if self.pin is None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if self.url.startswith("https:"):
                tls.load_default_certs()
        else:
            tls = PinnedTls(ssl.PROTOCOL_TLS_CLIENT)
            tls.pin, tls.check_hostname, tls.verify_mode = self.pin, False, ssl.CERT_NONE
        return tls


def _is_private_channel(url: httpx.URL) -> bool:
    if url.scheme != "http":
        return url.scheme == "https" and bool(url.host)
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return False


def _read(path: str | os.PathLike[str]) -> Context | str:
    """A fault is returned, not raised, so that no traceback holds this frame and the token in it."""
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read(MAX_FILE))
        version, url, pin, token = fields["version"], httpx.URL(fields["url"]), fields.get("pin"), fields["token"]
    except OSError as error:
        return error.strerror or "it cannot be read"
    except (ValueError, TypeError, KeyError, RecursionError, httpx.InvalidURL):
        return "expected JSON with version, url, pin and token, as spanlease writes it"
    if version != VERSION:
        return f"this release reads only version {VERSION}"
    if not _is_private_channel(url):
        return "the url must be https, or http on loopback, so that the token is not exposed"
    if url.userinfo:
        return "the url takes no user or password"
    if pin is not None and not re.fullmatch(r"sha256//[A-Za-z0-9+/]{43}=", str(pin)):
        return "a key pin is sha256// and 32 bytes in base64"
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        return "the token is damaged"
    return Context(str(url).rstrip("/"), pin, token)


def load(path: str | os.PathLike[str] | None) -> Context:
    if path is None:
        path = os.environ.get("SPANLEASE_CONTEXT")
    if not path:
        raise InvalidRequest("no context: set SPANLEASE_CONTEXT to a context file, or give its path to Client()")
    context = _read(path)
    if isinstance(context, str):
        raise InvalidRequest(f"{os.fspath(path)}: {context}")
    return context
