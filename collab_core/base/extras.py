"""Libraries that only some users install."""

from collections.abc import Iterator
from contextlib import contextmanager

from collab_core.base.errors import InputError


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
