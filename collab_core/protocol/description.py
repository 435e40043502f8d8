"""A site's account of itself, which touches no row."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, Content
from collab_core.data.rows import Kind
from collab_core.data.traits import Traits
from collab_core.protocol.codec import MOST_ROWS, malformed, require_distinct
from collab_core.protocol.policy import MAX_MESSAGE_BYTES, MIN_MESSAGE_BYTES, Privacy, Share
from collab_core.protocol.v1 import node_pb2 as pb

REVISION = 2  # of the protocol, as in node.proto
_ENDLESS = 10**15
_MAX_NAME_LENGTH = 200
_KINDS = {kind: pb.Kind.Value(f"KIND_{kind.name}") for kind in Kind}
_SHARES: dict[Share, pb.Share.ValueType] = {
    share: pb.Share.Value(f"SHARE_{share.name}") for share in Share if share is not Share.TREES
}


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
    """A site's columns, classes, size and policy. `rows` is None at an endless, synthetic site."""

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
    revision: int = 0
    batch: int = 0  # the rows of a new batch, where sums are taken over batches
    privacy: Privacy | None = None
    on_demand: bool = False  # its rows get their labels when a run asks
    touched: int = 0  # as a fresh run sees it: the rows that are not among its `rows`

    def __post_init__(self) -> None:
        check_site_name(self.name)

    @property
    def capacity(self) -> int:
        """The rows that can be asked for: the table, less a last partial block."""
        rows = _ENDLESS if self.rows is None else self.rows
        return rows - rows % self.block

    @property
    def tells_formats(self) -> bool:
        return self.revision > 1

    @property
    def counts_subgroups(self) -> bool:
        return self.revision > 1

    @property
    def leaks_rows(self) -> bool:
        """Whether rows can be rebuilt from its sums, as from those of any node before batches."""
        return self.share.sums and self.revision < 2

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
        fresh, touched = self.fresh, self.capacity - self.fresh.rows
        return replace(
            self, stream_id=fresh.stream_id, rows=fresh.rows, limits=limits, touched=touched
        )


def encode_description(site: Description) -> pb.Description:
    traits = site.traits
    return pb.Description(
        name=site.name,
        stream_id=site.stream_id,
        columns=[_encode_column(name, kind, traits) for name, kind in site.columns.items()],
        label=site.label,
        classes=site.classes,
        rows=site.rows,
        block=site.block,
        share=_SHARES[Share.SUMMARIES if site.share.sums else site.share],
        trees=site.share is Share.TREES,
        on_demand=site.on_demand,
        batch=site.batch,
        privacy=pb.Privacy(**asdict(site.privacy)) if site.privacy else None,
        limits=pb.Limits(**asdict(site.limits)),
        fresh=pb.FreshStream(**asdict(site.fresh)) if site.fresh else None,
        withheld=sorted(traits.withheld),
        missing=sorted(traits.missing),
        revision=site.revision,
        codebook=traits.codebook,
        by_person=traits.by_person,
        caveats=traits.caveats,
    )


def decode_description(message: pb.Description) -> Description:
    kinds = {code: kind for kind, code in _KINDS.items()}
    shares = {code: share for share, code in _SHARES.items()}
    if any(column.kind not in kinds for column in message.columns) or message.share not in shares:
        raise malformed("it has a column kind or share level that this version does not know")
    if not (message.block and message.classes):
        raise malformed("it declares no block size or no class")
    require_distinct((column.name for column in message.columns), "column")
    require_distinct(message.classes, "class")
    fresh = FreshStream(*(getattr(message.fresh, field.name) for field in fields(FreshStream)))
    site = Description(
        name=message.name,
        stream_id=message.stream_id,
        columns={column.name: kinds[column.kind] for column in message.columns},
        label=message.label,
        classes=tuple(message.classes),
        rows=message.rows if message.HasField("rows") else None,
        block=message.block,
        share=Share.TREES
        if message.trees and shares[message.share].sums
        else shares[message.share],
        batch=message.batch,
        on_demand=message.on_demand,
        privacy=_decode_privacy(message.privacy) if message.HasField("privacy") else None,
        traits=Traits(
            {column.name: _decode_format(column) for column in message.columns},
            frozenset(column.name for column in message.columns if column.na_missing),
            frozenset(message.withheld),
            frozenset(message.missing),
            message.codebook,
            message.by_person,
            dict(sorted(message.caveats.items())),
        ),
        limits=Limits(**{field.name: value for field, value in message.limits.ListFields()}),
        fresh=fresh if message.HasField("fresh") else None,
        revision=message.revision,
    )
    _check_sizes(site)
    if site.privacy:
        _check_private(site)
    return site


def _check_sizes(site: Description) -> None:
    if (max(site.block, site.batch) if site.rows is None else site.rows) > MOST_ROWS:
        raise malformed(f"it declares more than {MOST_ROWS:,} rows")
    # Not its capacity: an older coordinator is told a larger block, and its journal keeps that.
    if site.fresh and site.fresh.rows + site.fresh.reusable > (site.rows or 0):
        raise malformed("its untouched and released rows are more than its table has")
    if site.limits.max_message_bytes < MIN_MESSAGE_BYTES:
        raise malformed(f"it accepts no message of {MIN_MESSAGE_BYTES:,} bytes")


def _check_private(site: Description) -> None:
    if site.share is Share.ROWS or not site.tells_formats:
        raise malformed("it declares a privacy budget that its share level or revision cannot have")
    for name, kind in site.columns.items():
        found = site.traits.format(name)
        is_stated = {
            Kind.NUMERIC: found.range and not found.categories,
            Kind.CATEGORICAL: found.categories and not found.range,
        }
        if not is_stated.get(kind):
            raise malformed(f"it adds noise, and states no range or categories for {name[:40]!r}")


def _encode_column(name: str, kind: Kind, traits: Traits) -> pb.Column:
    found = traits.format(name)
    fields = found.to_json()
    fields["categories"] = [pb.Category(name=c, spellings=s) for c, s in found.categories.items()]
    return pb.Column(
        name=name,
        kind=_KINDS[kind],
        dates=found.content is Content.DATE,
        na_missing=name in traits.na_missing,
        format=pb.ColumnFormat(**fields),
    )


def _decode_format(column: pb.Column) -> ColumnFormat:
    given = {field.name: value for field, value in column.format.ListFields()}
    given["categories"] = {c.name: c.spellings for c in column.format.categories}
    try:
        return ColumnFormat.from_json(given | {"content": Content.DATE} if column.dates else given)
    except ValueError:
        raise malformed("it has a column format that this version does not know") from None


def _decode_privacy(message: pb.Privacy) -> Privacy:
    privacy = Privacy(message.dp_epsilon, message.dp_delta, message.rho)
    if not privacy.is_possible:
        raise malformed("its privacy budget is none that an owner can set")
    return privacy
