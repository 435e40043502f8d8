"""The role and the name that a certificate binds."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from collab_core.base.errors import InputError
from collab_core.transport.tls.roles import Role


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    role: Role | None
    name: str
    intermediates: tuple[x509.Certificate, ...] = ()

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def issuer(self) -> str:
        issuer = self.certificate.issuer
        return _attribute(issuer, NameOID.COMMON_NAME) or issuer.rfc4514_string()

    @property
    def host(self) -> str:
        """Some host name that it is valid for. gRPC wants one, though we go by role and name."""
        for extension in self.certificate.extensions:
            if isinstance(names := extension.value, x509.SubjectAlternativeName):
                for kind in (x509.DNSName, x509.IPAddress):
                    for host in names.get_values_for_type(kind):
                        return f"[{host}]" if ":" in str(host) else str(host).replace("*", "any")
        return self.name

    @property
    def out_of_date(self) -> str | None:
        """How it is not valid now, if so."""
        start, end = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        if (now := datetime.now(UTC)) < start:
            return f"is not valid until {start:%Y-%m-%d %H:%M} UTC"
        return f"expired on {end:%Y-%m-%d}" if now > end else None

    def __str__(self) -> str:
        return f"{self.role or 'holder'} {self.name!r}"


@lru_cache(maxsize=256)  # a server asks on every call
def identity_of(pem: bytes) -> Identity:
    certificate, *others = x509.load_pem_x509_certificates(pem)
    return Identity(certificate, *role_and_name(certificate.subject), tuple(others))


@lru_cache(maxsize=256)
def signers_of(peer: Identity, trusted: bytes) -> list[x509.Certificate]:
    """The authorities above it: those that it sent, and those among `trusted` that signed one."""
    chain = [peer.certificate, *peer.intermediates]
    for signed in chain:  # which grows
        for authority in x509.load_pem_x509_certificates(trusted):
            with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
                if authority not in chain:
                    signed.verify_directly_issued_by(authority)
                    chain.append(authority)
    return [signer for signer in chain if signer != peer.certificate]


def as_plain_pem(content: bytes) -> bytes:
    """Without a byte-order mark or other text, which gRPC does not skip."""
    certificates = x509.load_pem_x509_certificates(content)
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def role_and_name(subject: x509.Name) -> tuple[Role | None, str]:
    units = {
        unit.value for unit in subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    }
    roles = [role for role in Role if role.unit in units]
    return roles[0] if len(roles) == 1 else None, _attribute(subject, NameOID.COMMON_NAME)


def subject_for(role: Role, name: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role.unit),
            x509.NameAttribute(NameOID.COMMON_NAME, name),
        ]
    )


def fingerprint(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    """Short enough to read out over the telephone."""
    digits = hashlib.sha256(signed.public_bytes(Encoding.DER)).hexdigest()
    return " ".join(digits[i : i + 4] for i in range(0, 32, 4))


def _attribute(name: x509.Name, oid: x509.ObjectIdentifier) -> str:
    values = name.get_attributes_for_oid(oid)
    return str(values[0].value) if len(values) == 1 else ""


_LEAST_RSA_BITS = 2_048


def require_usable(public_key: object, source: object) -> None:
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        is_usable = isinstance(public_key.curve, ec.SECP256R1 | ec.SECP384R1)
    else:
        is_usable = (
            isinstance(public_key, rsa.RSAPublicKey) and public_key.key_size >= _LEAST_RSA_BITS
        )
    if not is_usable:
        raise InputError(
            f"{source} has a kind of key that gRPC cannot connect with. Use P-256, P-384, or RSA "
            f"of {_LEAST_RSA_BITS:,} bits or more: `request` with a new folder makes one."
        )
