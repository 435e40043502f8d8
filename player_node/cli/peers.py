"""Reading `--peers`: the certificates of the sites that a node masks its sums with."""

import hashlib
import json
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from collab_core.base.errors import InputError, explained, listing
from collab_core.protocol.policy import Peering
from collab_core.protocol.sums import FEWEST_PEERS
from collab_core.site.release.masks import Masks, PublicKey, SigningKey, key_digest
from collab_core.transport.tls.certificates import require_usable, role_and_name
from collab_core.transport.tls.credentials import Credentials
from collab_core.transport.tls.roles import Role


def masks_from(path: Path, own: Credentials, min_honest: int | None) -> Masks:
    """Only the keys count, and not who signed them, since an authority can make up sites."""
    key = load_pem_private_key(own.key, None)
    assert isinstance(key, SigningKey)
    peers: dict[str, PublicKey] = {own.identity.name: key.public_key()}
    for certificate in _certificates(path):
        (role, name), public = role_and_name(certificate.subject), certificate.public_key()
        if role is None and _is_authority(certificate):
            continue  # a site's file may bring its authorities along
        if role is not Role.SITE or not name:
            subject = certificate.subject.rfc4514_string()
            raise InputError(
                f"{path}: {subject!r} is no site. List only the sites' cert.pem files."
            )
        require_usable(public, path)
        assert isinstance(public, PublicKey)
        if peers.setdefault(name, public) != public:
            raise InputError(
                f"{path} and --credentials give two keys for {name!r}. Keep its latest certificate."
            )
    if len(set(map(key_digest, peers.values()))) < len(peers):
        raise InputError(f"{path} has one key under two names. Each site needs a key of its own.")
    return Masks(own.identity.name, key, peers, min_honest)


def about_peers(name: str, peering: Peering) -> str:
    if len(peering.keys) < FEWEST_PEERS:
        return (
            f"Masks need {FEWEST_PEERS} sites, and --peers has fewer, so it adds all its own noise."
        )
    digits = hashlib.sha256(json.dumps(peering.keys).encode()).hexdigest()
    others = listing((peer for peer in peering.keys if peer != name), 100)
    return (
        f"It masks with {others}, and assumes that {peering.min_honest} of these "
        f"{len(peering.keys)} sites do not collude with the coordinator. "
        "Compare the list's fingerprint with the other owners, by telephone:\n"
        f"  {' '.join(digits[i : i + 4] for i in range(0, 32, 4))}"
    )


def _certificates(path: Path) -> list[x509.Certificate]:
    with explained(f"Cannot read {path}", "Check --peers."):
        content = path.read_bytes()
    try:
        certificates = x509.load_pem_x509_certificates(content)
        for certificate in certificates:
            certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{path} is not certificates in PEM. Join the sites' cert.pem files, one after another."
        ) from None
    return certificates


def _is_authority(certificate: x509.Certificate) -> bool:
    values = (extension.value for extension in certificate.extensions)
    return any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)
