"""What some libraries need before they are used: to be installed, and not to have been forked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from collab_core.base.errors import CollabError, InputError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put it around the imports of an extra's libraries. `purpose` begins the message."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {error.name or 'a library'}, which the {extra} extra installs. "
            f"Run `pip install '.[{extra}]'` in the checkout."
        ) from None


_started_in: dict[str, int] = {}


def require_threads_of(library: str) -> None:
    """Call this before using a library that keeps threads of its own.

    A fork copies such a library's locks but not its threads, so the child would wait for ever.
    """
    if _started_in.setdefault(library, os.getpid()) != os.getpid():
        raise CollabError(
            f"This process was forked from one that had used {library}, which would hang here. "
            'Start workers with multiprocessing.get_context("spawn"), or use joblib.'
        )
