"""Making a key where it will be used, and a request to have it signed."""

from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from collab_core.base.errors import InputError, explained
from collab_core.base.files import PRIVATE, write_atomically
from collab_core.protocol.description import check_site_name
from collab_core.transport.tls.certificates import fingerprint, require_usable, subject_for
from collab_core.transport.tls.credentials import KEY, REQUEST
from collab_core.transport.tls.roles import Role

MAX_NAME_BYTES = 64  # X.509's limit on a common name

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def make_request(folder: Path, role: Role, name: str, hosts: Sequence[str] = ()) -> str:
    """Keeps a key that is already there. Gives what to tell the user."""
    check_name(name)
    builder = x509.CertificateSigningRequestBuilder().subject_name(subject_for(role, name))
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), False)
    with explained(f"Cannot write to {folder}", "Check the path."):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = load_key(folder / KEY) if (folder / KEY).exists() else new_key(folder / KEY)
        require_usable(key.public_key(), folder / KEY)
        request = builder.sign(key, hashes.SHA256())
        write_atomically(folder / REQUEST, request.public_bytes(serialization.Encoding.PEM))
    return (
        f"Have {folder / REQUEST} signed by the study's authority. It holds no secret, and "
        f"{folder / KEY} stays here.\nRequest fingerprint: {fingerprint(request)}"
    )


def check_name(name: str) -> None:
    check_site_name(name)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"A certificate's name may have {MAX_NAME_BYTES} bytes. Shorten it.")


def new_key(path: Path) -> Key:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomically(path, pem, PRIVATE)
    return key


def load_key(path: Path) -> Key:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Key):
        raise InputError(f"{path} is not a plain EC or RSA key. Restore it, or use a new folder.")
    return key


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        if not (host.isascii() and host.replace(".", "").replace("-", "").isalnum()):
            raise InputError(
                f"--host {host!r} is no host name or IP address. Correct it."
            ) from None
        return x509.DNSName(host)
