"""Holding a reply to what its site declared in its description."""

from collections.abc import Iterable, Mapping

from collab_core.data.rows import Kind
from collab_core.protocol.codec import malformed
from collab_core.protocol.description import Description


def check_classes(site: Description, labels: Iterable[str]) -> None:
    if undeclared := set(labels).difference(site.classes):
        raise malformed(
            f"it has the class {min(undeclared)[:40]!r}, which the site did not declare"
        )


def check_kinds(site: Description, kinds: Mapping[str, Kind]) -> None:
    """Any column may be empty in some of its rows."""
    for name, kind in kinds.items():
        if (declared := site.columns.get(name)) is None:
            raise malformed(f"it has the column {name[:40]!r}, which the site did not declare")
        # An endless site judges its columns by its first rows.
        is_open = declared is Kind.EMPTY and site.rows is None
        if kind not in (declared, Kind.EMPTY) and not is_open:
            raise malformed(f"{name[:40]!r} is {kind} in it, and was declared {declared}")
