"""Masks that cancel in the total of a roster's replies, and hide each reply until then.

Each pair of sites agrees on a secret for a run, through keys that the coordinator passes on and
cannot forge. For each sum, one of the pair adds a stream of numbers from that secret and the other
takes it away. The stream depends on all that was asked, so sites that were told different things
have masks that do not cancel.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.rows import Ints
from collab_core.protocol.policy import Peering
from collab_core.protocol.queries import Request
from collab_core.protocol.sums import FEWEST_PEERS, Roster, RunKey

SigningKey: TypeAlias = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
PublicKey: TypeAlias = ec.EllipticCurvePublicKey | rsa.RSAPublicKey
_PSS = padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH)
_NONCE = bytes(16)  # each key makes only one stream
_SECRETS_KEPT = 4_096


def key_digest(key: PublicKey) -> str:
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()


class Masks:
    """One site's side of the masks. `peers` has the pinned key of each site on its owner's list."""

    def __init__(
        self, name: str, key: SigningKey, peers: Mapping[str, PublicKey], min_honest: int | None
    ) -> None:
        self._name, self._key, self._peers = name, key, {**peers, name: key.public_key()}
        count = len(self._peers)
        if min_honest is not None and min_honest > count:
            raise InputError(
                f"--min-honest is {min_honest}, and there are {count} peers, this one included. "
                "Give at most that."
            )
        digests = {peer: key_digest(its) for peer, its in sorted(self._peers.items())}
        self.peering = Peering(digests, min_honest or count // 2 + 1)
        self._shared_secret = lru_cache(_SECRETS_KEPT)(self._agree)

    @staticmethod
    def new_run_secret() -> bytes:
        return X25519PrivateKey.generate().private_bytes_raw()

    def run_key(self, run_id: str, secret: bytes) -> RunKey:
        public = _public_of(secret)
        message = _to_sign(run_id, self._name, public)
        if isinstance(self._key, rsa.RSAPrivateKey):
            return RunKey(public, self._key.sign(message, _PSS, SHA256()))
        return RunKey(public, self._key.sign(message, ec.ECDSA(SHA256())))

    def mask(self, request: Request, roster: Roster, secret: bytes, size: int) -> Ints:
        """What to add to so many cells, modulo 2^64. It refuses a roster that it cannot trust."""
        self._check(request, roster, secret)
        label = json.dumps(["collab-pac mask", request.run_id, *request.fingerprint]).encode()
        mask, zeros = np.zeros(size, np.int64), bytes(8 * size)
        for name, key, _, _ in roster.members:
            if name != self._name:
                shared = self._shared_secret(request.run_id, secret, name, key)
                cipher = algorithms.ChaCha20(HKDF(SHA256(), 32, None, label).derive(shared), _NONCE)
                stream = np.frombuffer(Cipher(cipher, None).encryptor().update(zeros), "<i8")
                mask = mask + stream if self._name < name else mask - stream
        return mask

    def _check(self, request: Request, roster: Roster, secret: bytes) -> None:
        members = {member.name: member for member in roster.members}
        own, public = members.get(self._name), _public_of(secret)
        if strangers := members.keys() - self._peers.keys():
            raise _refusal(f"names {min(strangers)[:40]!r}, which is not among its --peers")
        if own is None or (own.key.public_key, own.stream_id) != (public, request.stream_id):
            raise _refusal("does not have this site with its own key and table")
        if (own.span.start, own.span.stop) != (request.span.start, request.span.stop):
            raise _refusal("gives this site other rows than the request does")
        if len(members) < FEWEST_PEERS:
            raise _refusal(f"has fewer than {FEWEST_PEERS} sites")
        if roster.honest > self.peering.honest_among(len(members)):
            raise _refusal("counts on more honest sites than its --min-honest allows")

    def _agree(self, run_id: str, secret: bytes, name: str, key: RunKey) -> bytes:
        pinned, message = self._peers[name], _to_sign(run_id, name, key.public_key)
        try:
            if isinstance(pinned, rsa.RSAPublicKey):
                pinned.verify(key.signature, message, _PSS, SHA256())
            else:
                pinned.verify(key.signature, message, ec.ECDSA(SHA256()))
            theirs = X25519PublicKey.from_public_bytes(key.public_key)
            return X25519PrivateKey.from_private_bytes(secret).exchange(theirs)
        except (InvalidSignature, ValueError):
            raise _refusal(f"has a key that {name!r} did not sign for this run") from None


@lru_cache(_SECRETS_KEPT)
def _public_of(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def _to_sign(run_id: str, name: str, public_key: bytes) -> bytes:
    return json.dumps(["collab-pac run key", run_id, name, public_key.hex()]).encode()


def _refusal(problem: str) -> RefusalError:
    return RefusalError(
        Reason.NOT_ALLOWED,
        f"This site will not mask for a roster that {problem}. Compare the owners' --peers files.",
    )
