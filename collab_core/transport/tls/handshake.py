"""A first TLS handshake with a server, to learn who it is or exactly what is wrong."""

import base64
import http.client
import socket
import ssl
import time
from urllib.parse import unquote, urlsplit

from collab_core.base.errors import AwayError, PeerError, RefusalError
from collab_core.transport.channels import Address
from collab_core.transport.tls.certificates import Identity, identity_of
from collab_core.transport.tls.credentials import CERTIFICATE, KEY, Credentials
from collab_core.transport.tls.roles import Admission

_LONGEST_WAIT = 5.0
_REJECTIONS_TO_BE_SURE = 3  # a server that is just going down also hangs up after the handshake
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's verification codes
# What the first bytes of a plaintext reply look like to OpenSSL.
_NOT_TLS = {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"}


def meet(address: Address, ours: Credentials, admission: Admission, timeout: float) -> Identity:
    """A PeerError's message continues a sentence that starts with the peer's name."""
    context = _context()
    context.load_verify_locations(cadata=ours.roots.decode())
    try:
        context.load_cert_chain(ours.folder / CERTIFICATE, ours.folder / KEY)
    except OSError as error:
        raise PeerError(
            f"cannot be dialled with our {ours.folder / CERTIFICATE} and {KEY}: {error}. Save them "
            "as plain PEM, or have the request signed again."
        ) from None
    for _ in range(_REJECTIONS_TO_BE_SURE):
        peer, accepted = _shake_hands(address, context, timeout)
        try:
            ours.admit(peer, admission)
        except RefusalError as refusal:
            raise PeerError(f"is not trusted. {refusal}") from None
        if accepted:
            return peer
        time.sleep(0.1)
    if problem := ours.identity.out_of_date:
        raise PeerError(f"rejected our certificate, which {problem}. Have it signed again.")
    raise PeerError(
        f"rejected our certificate: it does not trust its authority, {ours.identity.issuer!r}. "
        f"Its own is from {peer.issuer!r}. Have ours signed by the study's authority."
    )


def refuse_if_tls(address: Address, timeout: float) -> None:
    """For a plaintext call that went unanswered."""
    context = _context()
    context.verify_mode = ssl.CERT_NONE  # nothing is sent: we only ask what it speaks
    try:
        with _connect(address, timeout) as link, context.wrap_socket(link):
            pass
    except (OSError, AwayError):
        return
    raise PeerError("requires mutual TLS, and we have no certificate. Give --credentials.")


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # a peer is known by its role and name, wherever it runs
    context.set_alpn_protocols(["h2"])
    return context


def _shake_hands(
    address: Address, context: ssl.SSLContext, timeout: float
) -> tuple[Identity, bool]:
    """The server's identity, and whether it accepted ours."""
    try:
        with _connect(address, timeout) as link, context.wrap_socket(link) as tls:
            # Python has this from 3.10, and makes it public in 3.13.
            chain = tls._sslobj.get_verified_chain()  # type: ignore[attr-defined]
            peer = identity_of("".join(one.public_bytes() for one in chain).encode())
            try:
                return peer, bool(tls.recv(1))  # an HTTP/2 server speaks first
            except (ssl.SSLError, ConnectionError):
                return peer, False
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
            raise PeerError(
                f"is not trusted: its {error.verify_message}. Check the clocks, or ask its owner "
                "to have it signed again."
            ) from None
        raise PeerError(
            f"is not trusted: its certificate is not from an authority in our ca.pem "
            f"({error.verify_message}). Both ends need certificates from the study's authority."
        ) from None
    except ssl.SSLError as error:
        if error.reason in _NOT_TLS:
            raise PeerError(
                "speaks plaintext, and we use TLS. Start it with --credentials too."
            ) from None
        raise AwayError from None
    except OSError as error:
        raise AwayError(error.strerror or str(error)) from None


def _connect(address: Address, timeout: float) -> socket.socket:
    timeout = min(timeout, _LONGEST_WAIT)
    if not address.proxy:
        return socket.create_connection((address.host, address.port), timeout)
    try:
        proxy, headers = urlsplit(address.proxy), {"Host": str(address)}
        if proxy.username:
            secret = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            headers["Proxy-Authorization"] = f"Basic {base64.b64encode(secret).decode()}"
        tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 443, timeout)
        tunnel.set_tunnel(address.host_in_url, address.port, headers)
        tunnel.connect()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise AwayError(f"the proxy: {error}") from None
    link: socket.socket = tunnel.sock
    return link
