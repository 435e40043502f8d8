"""Keeping other users of a machine out of a link that has no certificates.

Each end proves that it can read a key in the user's home folder. The end that is asked names a
random challenge, and the other answers with a keyed hash of that. So the key itself never travels,
and an answer is worthless once the process that asked for it has ended.
"""

import hmac
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from collab_core.base.errors import ChallengeError, InputError
from collab_core.base.files import create_once, user_folder
from collab_core.transport.tls.roles import Role

PROOF, CHALLENGE = "collab-proof", "collab-challenge"  # keys of a call's metadata
SAME_USER = "the same user"  # as a ledger names such a caller
STRANGERS = (
    "Without certificates, both ends must be run by the same user of one machine. Give both "
    "--credentials, or give both --insecure to let anyone in."
)
_FILE = "same-user.key"


class UserKey:
    """The user's own, unless a simulation gives a `secret` that only its processes know."""

    def __init__(self, secret: str = "") -> None:
        self._secret = secret

    @classmethod
    def to_serve(cls) -> "UserKey":
        """Makes the user's key if there is none yet."""
        try:
            path = user_folder() / _FILE
            create_once(path, secrets.token_hex(32))
            return cls(path.read_text())
        except OSError as error:
            raise InputError(
                f"Cannot keep a key in your home folder ({error}), and so cannot tell you from "
                "other users. Set HOME to a folder of your own, or give --credentials."
            ) from None

    def proof(self, role: Role, challenge: str) -> str:
        """That whoever has this role has the key. It is empty if there is no key to be had."""
        with suppress(OSError):  # a node may have made it since we last looked
            self._secret = self._secret or (user_folder() / _FILE).read_text()
        message = f"{role} {challenge}".encode()
        return self._secret and hmac.new(self._secret.encode(), message, "sha256").hexdigest()


class Doorkeeper:
    """Asks the other end, which has that role, to prove that it has our key."""

    def __init__(self, key: UserKey, role: Role) -> None:
        self.challenge = secrets.token_hex(16)
        self._key, self._role, self._expected = key, role, ""

    def admit(self, metadata: Iterable[Any] | None) -> None:
        self._expected = self._expected or self._key.proof(self._role, self.challenge)
        given = value_in(metadata, PROOF)
        if not (given and hmac.compare_digest(given.encode(), self._expected.encode())):
            raise ChallengeError(STRANGERS, self.challenge)


def value_in(metadata: Iterable[Any] | None, key: str) -> str:
    return next((str(value) for name, value in metadata or () if name == key), "")
