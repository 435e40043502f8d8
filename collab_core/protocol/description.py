"""A site's account of itself, which touches no row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from collab_core.base.errors import InputError
from collab_core.data.rows import Kind, Traits
from collab_core.protocol.policy import MAX_MESSAGE_BYTES, Share

_ENDLESS = 10**15
_MAX_NAME_LENGTH = 200


def check_site_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise InputError(
            f"{name[:40]!r} cannot name a site. Use 1 to {_MAX_NAME_LENGTH} printable characters."
        )


@dataclass(frozen=True)
class Limits:
    """What is left of the owner's caps. None is no cap."""

    release_room: int | None = None
    reusable: int = 0  # the stream can be released up to this position plus `release_room`
    queries_left: int | None = None
    max_message_bytes: int = MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class FreshStream:
    """A second stream, whose certifying tests get rows that no run has touched."""

    stream_id: str
    rows: int
    reusable: int  # rows that were released before, which it gives to training first
    gone: int  # touched rows that are no longer in the table, unless in a changed form


@dataclass(frozen=True)
class Description:
    """`rows` is None for a synthetic site, which never runs out."""

    name: str
    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    classes: tuple[str, ...]
    rows: int | None
    block: int
    share: Share
    traits: Traits = field(default_factory=Traits)
    limits: Limits = field(default_factory=Limits)
    fresh: FreshStream | None = None
    revision: int = 0  # of the protocol; 0 knows no caseless model, hinge or fresh stream

    def __post_init__(self) -> None:
        check_site_name(self.name)

    @property
    def capacity(self) -> int:
        """The rows that can be asked for: the table, less a last partial block."""
        rows = _ENDLESS if self.rows is None else self.rows
        return rows - rows % self.block

    @property
    def is_fresh(self) -> bool:
        return self.fresh is not None and self.stream_id == self.fresh.stream_id

    def as_fresh(self) -> "Description":
        """The site as a run sees it that may certify only on untouched rows."""
        if self.fresh is None:
            raise InputError(
                f"{self.name} cannot tell which of its rows are untouched. Ask its owner to "
                "upgrade collab-pac."
            )
        limits = replace(self.limits, reusable=self.fresh.reusable)
        return replace(self, stream_id=self.fresh.stream_id, rows=self.fresh.rows, limits=limits)
