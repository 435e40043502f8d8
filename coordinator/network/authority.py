"""A study's certificate authority: a folder with its key, and a list of what it has signed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from collab_core.base.errors import InputError, explained, listing
from collab_core.base.files import locked, write_atomically
from collab_core.transport.tls.certificates import (
    fingerprint,
    require_usable,
    role_and_name,
    subject_for,
)
from collab_core.transport.tls.credentials import AUTHORITY, CERTIFICATE, KEY, REVOKED
from collab_core.transport.tls.requests import check_name, load_key, new_key
from collab_core.transport.tls.roles import Role

FORMAT = 1
_KEY, _REGISTER = "ca-key.pem", "issued.json"
_LIFETIME = timedelta(days=3_650)
_CLOCK_SLACK = timedelta(hours=1)
# gRPC needs some host name in a certificate. This one can never resolve.
_NO_HOST = x509.DNSName("collab-pac.invalid")


def create(folder: Path, name: str) -> str:
    check_name(name)
    with explained(f"Cannot use {folder}", "Check the path."):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any((folder / file).exists() for file in (_REGISTER, KEY, AUTHORITY)):
            raise InputError(
                f"{folder} already holds keys, and none is replaced. Use a new folder."
            )
        key = load_key(folder / _KEY) if (folder / _KEY).exists() else new_key(folder / _KEY)
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        root = (
            _builder(subject, subject, key.public_key(), _LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .sign(key, hashes.SHA256())
        )
        write_atomically(folder / AUTHORITY, root.public_bytes(Encoding.PEM))
        _save_register(folder, [])
    return (
        f"Made the authority {name!r} in {folder}. Keep that folder private: it can admit anyone.\n"
        f"Authority fingerprint: {fingerprint(root)}"
    )


def sign(folder: Path, path: Path, role: Role, name: str, days: int, out: Path) -> str:
    request = _read_request(path, role, name)
    if out.resolve() == folder.resolve():
        raise InputError(
            "--out is the authority's own folder, which stays private. Choose another."
        )
    with _opened(folder) as (root, issued):
        key = load_key(folder / _KEY)
        holder = x509.SubjectKeyIdentifier.from_public_key(request.public_key())
        if any(entry["revoked"] and entry["key"] == holder.digest.hex() for entry in issued):
            raise InputError(
                "That key was shut out, and may be in the wrong hands. Its owner needs a new one, "
                "from `request` with a new folder."
            )
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
        certificate = (
            _builder(subject_for(role, name), root.subject, request.public_key(), timedelta(days))
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(
                x509.SubjectAlternativeName([_NO_HOST, *_hosts(request)]), critical=False
            )
            .add_extension(signer, critical=False)
            .sign(key, hashes.SHA256())
        )
        expires = f"{certificate.not_valid_after_utc:%Y-%m-%d}"
        entry = {"role": role, "name": name, "serial": f"{certificate.serial_number:x}"}
        # Registered first, so that no certificate exists that could not be revoked.
        more = {"key": holder.digest.hex(), "expires": expires, "revoked": None}
        _save_register(folder, [*issued, entry | more])
    with explained(f"Cannot write to {out}", "Check --out."):
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / CERTIFICATE, certificate.public_bytes(Encoding.PEM))
        for file in (AUTHORITY, REVOKED):
            if (folder / file).exists():
                write_atomically(out / file, (folder / file).read_bytes())
    return (
        f"Signed {role} {name!r} until {expires}. The files in {out} belong beside its key.pem.\n"
        f"Request fingerprint: {fingerprint(request)}\nAuthority fingerprint: {fingerprint(root)}"
    )


def revoke(folder: Path, role: Role, name: str) -> str:
    with _opened(folder) as (root, issued):
        if not (theirs := [e for e in issued if (e["role"], e["name"]) == (role, name)]):
            names = sorted({repr(entry["name"]) for entry in issued if entry["role"] == role})
            raise InputError(
                f"No {role} {name!r} was signed here. Choose from: {listing(names, 20)}."
            )
        now = datetime.now(UTC)
        for entry in theirs:
            entry["revoked"] = entry["revoked"] or now.isoformat(timespec="seconds")
        revoked = [
            x509.RevokedCertificateBuilder(
                int(e["serial"], 16), datetime.fromisoformat(e["revoked"])
            ).build()
            for e in issued
            if e["revoked"]
        ]
        builder = x509.CertificateRevocationListBuilder(
            root.subject, now, now + _LIFETIME, [], revoked
        )
        crl = builder.sign(load_key(folder / _KEY), hashes.SHA256())
        _save_register(folder, issued)
        write_atomically(folder / REVOKED, crl.public_bytes(Encoding.PEM))
    others = "the coordinator" if role is Role.SITE else "every site"
    return (
        f"Revoked {len(theirs)} certificate(s) of {role} {name!r}. It is shut out once "
        f"{folder / REVOKED} is in the credentials folder of {others}."
    )


def listed(folder: Path) -> str:
    with _opened(folder) as (root, issued):
        lines = [
            f"{e['role']} {e['name']!r}: "
            + ("revoked" if e["revoked"] else f"until {e['expires']}")
            for e in issued
        ]
        return "\n".join([*lines, f"Authority fingerprint: {fingerprint(root)}"])


def _read_request(path: Path, role: Role, name: str) -> x509.CertificateSigningRequest:
    with explained(f"Cannot read {path}", "Give a request.pem."):
        content = path.read_bytes()
    try:
        request = x509.load_pem_x509_csr(content)
    except ValueError:
        raise InputError(f"{path} is not a signing request. Give a request.pem.") from None
    if not request.is_signature_valid:
        raise InputError(f"{path} was altered after it was made. Ask for it again.")
    require_usable(request.public_key(), path)
    if (asked := role_and_name(request.subject)) != (role, name):
        raise InputError(
            f"{path} asks to be {asked[0] or 'an unknown role'} {asked[1]!r}, not {role} {name!r}. "
            "Check who sent it."
        )
    return request


def _hosts(request: x509.CertificateSigningRequest) -> Iterator[x509.GeneralName]:
    for extension in request.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            yield from (n for n in extension.value if isinstance(n, x509.DNSName | x509.IPAddress))


def _builder(
    subject: x509.Name, issuer: x509.Name, public_key: Any, lifetime: timedelta
) -> x509.CertificateBuilder:
    now, serial = datetime.now(UTC), x509.random_serial_number()
    builder = x509.CertificateBuilder(issuer, subject, public_key, serial)
    dated = builder.not_valid_before(now - _CLOCK_SLACK).not_valid_after(now + lifetime)
    return dated.add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), False)


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[x509.Certificate, list[dict[str, Any]]]]:
    if not (folder / _REGISTER).is_file():
        raise InputError(f"{folder} holds no authority. Make one with `collab-pac ca init`.")
    busy = InputError(f"Another command is using {folder}. Try again.")
    with explained(f"Cannot use {folder}", "Check the path."), locked(folder / "lock", busy):
        try:
            register = json.loads((folder / _REGISTER).read_bytes())
            root = x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes())
            found, issued = register["format"], register["issued"]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"The authority in {folder} is damaged. Restore a backup.") from None
        if found != FORMAT:
            raise InputError(f"The authority in {folder} has format {found!r}. Upgrade collab-pac.")
        yield root, issued


def _save_register(folder: Path, issued: list[dict[str, Any]]) -> None:
    write_atomically(folder / _REGISTER, json.dumps({"format": FORMAT, "issued": issued}, indent=2))
