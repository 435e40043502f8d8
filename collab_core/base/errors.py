"""Expected failures. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto


class CollabError(Exception):
    """A failure that is shown to the user without a traceback."""

    exit_status = 2


class InputError(CollabError, ValueError):
    """A file, option or message that cannot be used as it is."""


class StoppedError(CollabError):
    """The user stopped the run."""

    exit_status = 130


class FaultError(CollabError):
    """An unexpected exception, which is its cause, ended a run that had touched rows."""

    exit_status = 1


class NotRealizableError(CollabError):
    """An exact oracle answered "none"."""


class Reason(Enum):
    """Why a peer declines a request. node.proto explains each, under the same name."""

    TOO_LARGE = auto()
    NOT_ALLOWED = auto()
    NOT_FRESH = auto()
    OTHER_STREAM = auto()
    UNKNOWN_BLOB = auto()
    RELEASE_LIMIT = auto()
    QUERY_LIMIT = auto()
    PRIVACY_LIMIT = auto()
    BUSY = auto()
    WRONG_ROLE = auto()
    SHUT_OUT = auto()
    WRONG_NAME = auto()
    EXPIRED = auto()
    STRANGER = auto()
    MALFORMED = auto()
    FAILED = auto()


class RefusalError(CollabError):
    """A node declines a request. The message leaves the site, so it holds no cell's value."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ChallengeError(RefusalError):
    """A peer without certificates wants proof that we are its own user."""

    def __init__(self, message: str, challenge: str) -> None:
        super().__init__(Reason.STRANGER, message)
        self.challenge = challenge


class PeerError(CollabError):
    """A node refused us, or sent something that breaks the protocol."""


class AwayError(Exception):
    """A peer cannot be reached just now. It is worth trying again."""


class UnreachableError(CollabError):
    """Some nodes did not answer in time."""

    exit_status = 4

    def __init__(self, sites: Iterable[str], message: str, answered: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.sites = tuple(sites)  # by address, if their names are not known yet
        self.answered = tuple(answered)  # the sites that did describe themselves


class WaitingError(CollabError):
    """Some sites still owe labels."""

    exit_status = 5


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """Turns an OSError into a message that says what failed, why, and what to do."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}. {remedy}") from None


def listing(names: Iterable[str], limit: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def require(condition: object, problem: str) -> None:
    """Rejects a model, or a request about one, that fails a check."""
    if not condition:
        raise InputError(f"The model is malformed: {problem}. Use one that collab-pac wrote.")
