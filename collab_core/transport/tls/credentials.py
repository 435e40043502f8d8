"""One party's folder of keys, and whom it admits."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from collab_core.base.errors import InputError, Reason, RefusalError, listing
from collab_core.transport.tls.certificates import (
    Identity,
    as_plain_pem,
    fingerprint,
    identity_of,
    require_usable,
    signers_of,
)
from collab_core.transport.tls.roles import Admission, Role

KEY, REQUEST, CERTIFICATE = "key.pem", "request.pem", "cert.pem"
AUTHORITY, REVOKED = "ca.pem", "revoked.pem"
_RENEW_SOON = timedelta(days=30)
_CRL_START = b"-----BEGIN X509 CRL-----"


class Credentials:
    """A party's keys. They are checked when loaded, so our mistake is never blamed on a peer."""

    def __init__(self, folder: Path, role: Role, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._revoked: tuple[bytes, set[tuple[x509.Name, int]]] = (b"", set())
        with self._reading(KEY, f"Make a key with `{role.program} request`") as content:
            key = load_pem_private_key(content, None)
            self.key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        public_key = key.public_key()
        require_usable(public_key, folder / KEY)
        signed = f"Have {folder / REQUEST} signed, and put the files that come back in {folder}"
        with self._reading(CERTIFICATE, signed) as content:
            self.chain = as_plain_pem(content)
            self.identity = identity_of(self.chain)
        with self._reading(AUTHORITY, signed) as content:
            self.roots = as_plain_pem(content)
            self.authorities = [fingerprint(c) for c in x509.load_pem_x509_certificates(self.roots)]
        if public_key != self.identity.certificate.public_key():
            raise InputError(f"{folder / CERTIFICATE} is not for {folder / KEY}. {signed}.")
        self._check_key_is_private(warn)
        try:
            self.admit(self.identity, Admission(role))
        except RefusalError as refusal:
            raise InputError(f"{folder}: {refusal}") from None
        expires = self.identity.certificate.not_valid_after_utc
        if expires < datetime.now(UTC) + _RENEW_SOON:
            warn(f"{folder / CERTIFICATE} expires on {expires:%Y-%m-%d}. Have it signed again.")

    def admit(self, peer: Identity | bytes, admission: Admission) -> Identity:
        """TLS has checked who signed the certificate. This checks what it says, on every call."""
        peer = identity_of(peer) if isinstance(peer, bytes) else peer
        wanted, subject = admission.role, f"The certificate of {peer}"
        if peer.role is not wanted or not peer.name:
            raise RefusalError(
                Reason.WRONG_ROLE,
                f"{subject} is not a {wanted}'s. A {wanted} needs one of its own, whose subject "
                f"has a CN and OU={wanted.unit}.",
            )
        if problem := peer.out_of_date:
            raise RefusalError(
                Reason.EXPIRED, f"{subject} {problem}. Check the clock, or have it signed again."
            )
        revoked = self._revocations()
        if (peer.certificate.issuer, peer.certificate.serial_number) in revoked:
            raise RefusalError(
                Reason.SHUT_OUT,
                f"{subject} was revoked, so it is shut out. Ask the study's authority.",
            )
        for signer in signers_of(peer, self.roots) if revoked else ():
            if (signer.issuer, signer.serial_number) in revoked:
                raise RefusalError(
                    Reason.SHUT_OUT,
                    f"{subject} rests on {signer.subject.rfc4514_string()!r}, which was revoked, "
                    "so it is shut out. Have it signed again by the study's authority.",
                )
        if admission.names and peer.name not in admission.names:
            raise RefusalError(
                Reason.WRONG_NAME,
                f"{subject} has the wrong name: {listing(map(repr, admission.names), 1)} was "
                "expected. Check the address, and the names that each end was given.",
            )
        return peer

    def _revocations(self) -> set[tuple[x509.Name, int]]:
        """Read again whenever it changes, so that shutting someone out needs no restart."""
        if not os.path.lexists(self.folder / REVOKED):
            return set()
        with self._reading(REVOKED, "Get it again from the authority") as content:
            if content != self._revoked[0] or not content:
                blocks = content.split(_CRL_START)[1:] or [b""]
                lists = [x509.load_pem_x509_crl(_CRL_START + block) for block in blocks]
                serials = {(crl.issuer, entry.serial_number) for crl in lists for entry in crl}
                self._revoked = (content, serials)
        return self._revoked[1]

    def _check_key_is_private(self, warn: Callable[[str], None]) -> None:
        path = self.folder / KEY
        if sys.platform == "win32":  # where access lists decide, and the mode says nothing
            warn(f"Who can read {path} is not checked on Windows. Check it with `icacls`.")
            return
        mode = path.stat().st_mode
        if mode & stat.S_IROTH:
            raise InputError(f"Every user of this machine can read {path}. Run `chmod 600` on it.")
        if mode & stat.S_IRGRP:
            warn(f"The group of {path} can read it. Unless that is meant, run `chmod 600` on it.")

    @contextmanager
    def _reading(self, name: str, remedy: str) -> Iterator[bytes]:
        path = self.folder / name
        try:
            yield path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}.") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(f"{path} is damaged, encrypted or not PEM. {remedy}.") from None
