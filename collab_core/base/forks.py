"""A fork copies a library's locks but not its threads, so the child would wait for ever."""

import os

from collab_core.base.errors import CollabError

_started_in: dict[str, int] = {}


def require_threads_of(library: str) -> None:
    """Call before using a library that keeps threads of its own."""
    if _started_in.setdefault(library, os.getpid()) != os.getpid():
        raise CollabError(
            f"This process was forked from one that had used {library}, which would hang here. "
            'Start workers with multiprocessing.get_context("spawn"), or use joblib.'
        )
