"""A site's account of itself, which touches no row."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.formats import ColumnFormat
from collab_core.data.layout import Layout
from collab_core.data.rows import Kind
from collab_core.data.traits import Caveat, Traits
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import Outcome
from collab_core.protocol.codec import LARGEST_CELL, MOST_ROWS, malformed, require_distinct
from collab_core.protocol.model_codec import decode_outcome, outcome_fields
from collab_core.protocol.policy import (
    MAX_MESSAGE_BYTES,
    MIN_MESSAGE_BYTES,
    Peering,
    Privacy,
    ShareLevel,
)
from collab_core.protocol.scope import Scope, Stock, Supply, Use
from collab_core.protocol.v1 import node_pb2 as pb

REVISION = 4  # of the protocol, as in node.proto
_ENDLESS = 10**15
_MAX_NAME_LENGTH = 200
_KINDS = {kind: pb.Kind.Value(f"KIND_{kind.name}") for kind in Kind}
_SHARES: dict[ShareLevel, pb.Share.ValueType] = {
    share: pb.Share.Value(f"SHARE_{share.name}") for share in ShareLevel
}


def check_revisions(node: int, coordinator: int) -> None:
    """Both ends must speak the same protocol. The message names the one that is behind."""
    if node != coordinator:
        behind = "node" if node < coordinator else "coordinator"
        raise RefusalError(
            Reason.NOT_ALLOWED,
            f"The node speaks revision {node} of the protocol, and the coordinator revision "
            f"{coordinator}. Upgrade collab-pac at the {behind}.",
        )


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
class Description:
    """A site's columns, outcome, size and policy. `rows` is None at an endless, synthetic site."""

    name: str
    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    outcome: Outcome
    rows: int | None
    block: int
    share: ShareLevel
    traits: Traits = field(default_factory=Traits)
    limits: Limits = field(default_factory=Limits)
    stock: Stock | None = None
    supply: Supply = field(default_factory=Supply)
    revision: int = REVISION
    layout: Layout = field(default_factory=Layout)
    privacy: Privacy | None = None
    peering: Peering | None = None
    on_demand: bool = False  # its rows get their labels when a run asks
    lost_columns: tuple[str, ...] = ()  # that an export lacked, which was refused for that

    def __post_init__(self) -> None:
        check_site_name(self.name)

    @property
    def capacity(self) -> int:
        """The rows that can be asked for: the table, less a last partial block."""
        rows = _ENDLESS if self.rows is None else self.rows
        return rows - rows % self.block

    @property
    def scope(self) -> Scope:
        return self.supply.scope

    @property
    def spare(self) -> int:
        """The rows at the start of the stream, which cannot test."""
        return self.scope.spare

    @property
    def test_rows(self) -> int | None:
        return None if self.rows is None else self.rows - self.spare

    @property
    def trains_on_other_rows(self) -> bool:
        """Whether its training rows may be no fair sample of those that a claim is about."""
        return self.spare > 0 and self.scope.use is not Use.DRAFT

    @property
    def is_dated(self) -> bool:
        return bool(self.stock and self.stock.is_dated)

    @property
    def why_written_off(self) -> str | None:
        """Where it is the ledger's caution, and not runs, that leaves too few rows or privacy."""
        causes = {
            Caveat.RESTORED: "was restored from a backup",
            Caveat.CANNOT_TELL: "cannot follow its latest export",
            Caveat.FORFEITED: "cannot tell whether its newer rows are new people",
        }
        cause = next((its for caveat, its in causes.items() if caveat in self.traits.caveats), None)
        return cause and (
            f"The ledger at {self.name} {cause}, so it has written rows off. Its node has told "
            "its owner how `collab-node vouch`, --new-people or the earlier export can end that."
        )


def encode_description(site: Description) -> pb.Description:
    traits = site.traits
    return pb.Description(
        name=site.name,
        stream_id=site.stream_id,
        columns=[_encode_column(name, site) for name in site.columns],
        label=site.label,
        **outcome_fields(site.outcome),
        rows=site.rows,
        block=site.block,
        share=_SHARES[site.share],
        on_demand=site.on_demand,
        peering=pb.Peering(**asdict(site.peering)) if site.peering else None,
        privacy=pb.Privacy(**asdict(site.privacy)) if site.privacy else None,
        limits=pb.Limits(**asdict(site.limits)),
        stock=site.stock.encode() if site.stock else None,
        supply=site.supply.encode(),
        lost_columns=site.lost_columns,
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
    if not (message.block and message.stream_id):
        raise malformed("it declares no block size, or no stream")
    require_distinct((column.name for column in message.columns), "column")
    require_distinct(message.classes, "class")
    site = Description(
        name=message.name,
        stream_id=message.stream_id,
        columns={column.name: kinds[column.kind] for column in message.columns},
        label=message.label,
        outcome=decode_outcome(message),
        rows=message.rows if message.HasField("rows") else None,
        block=message.block,
        share=shares[message.share],
        layout=_decode_layout(message),
        peering=_decode_peering(message) if message.HasField("peering") else None,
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
        stock=Stock.decode(message.stock) if message.HasField("stock") else None,
        supply=Supply.decode(message.supply) if message.HasField("supply") else Supply(),
        lost_columns=tuple(message.lost_columns),
        revision=message.revision,
    )
    _check_sizes(site)
    _check_outcome(site.outcome)
    if site.share is ShareLevel.ROWS and (site.privacy or site.peering):
        raise malformed("it declares noise or masks, and shares rows")
    return site


def _check_outcome(outcome: Outcome) -> None:
    is_sound = True
    if isinstance(outcome, Numbers):
        is_within = -LARGEST_CELL <= outcome.low <= outcome.high <= LARGEST_CELL
        is_sound = is_within and outcome == Numbers(outcome.low, outcome.high)
    elif isinstance(outcome, Events):
        is_plain = outcome == Events(outcome.names, outcome.times[:1]) and outcome.times
        is_sound = bool(is_plain) and 0 <= outcome.horizon <= LARGEST_CELL
    if not is_sound:
        raise malformed("its label has no possible range")


def _check_sizes(site: Description) -> None:
    if (site.block if site.rows is None else site.rows) > MOST_ROWS:
        raise malformed(f"it declares more than {MOST_ROWS:,} rows")
    if site.privacy and site.privacy.spent_rows > (
        site.stock.rows if site.stock else site.capacity
    ):
        raise malformed("it has more spent rows than rows")
    if site.spare > site.capacity or site.spare % site.block or (site.spare and not site.stock):
        raise malformed("its spare rows are none that it can have")
    if site.stock and not (site.rows or 0) <= site.stock.rows >= site.supply.claimed:
        raise malformed("its stream has more rows than its table")
    if site.stock and (site.scope.claim_cohort or 0) >= max(1, len(site.stock.cohorts)):
        raise malformed("its claim is about a cohort that it lacks")
    if site.limits.max_message_bytes < MIN_MESSAGE_BYTES:
        raise malformed(f"it accepts no message of {MIN_MESSAGE_BYTES:,} bytes")


def _encode_column(name: str, site: Description) -> pb.Column:
    found = site.traits.format(name)
    fields = found.to_json()
    fields["categories"] = [pb.Category(name=c, spellings=s) for c, s in found.categories.items()]
    return pb.Column(
        name=name,
        kind=_KINDS[site.columns[name]],
        na_missing=name in site.traits.na_missing,
        format=pb.ColumnFormat(**fields),
        range=site.layout.ranges.get(name),
        levels=site.layout.levels.get(name),
    )


def _decode_format(column: pb.Column) -> ColumnFormat:
    given = {field.name: value for field, value in column.format.ListFields()}
    given["categories"] = {c.name: c.spellings for c in column.format.categories}
    try:
        return ColumnFormat.from_json(given)
    except ValueError:
        raise malformed("it has a column format that this version does not know") from None


def _decode_layout(message: pb.Description) -> Layout:
    ranges = {c.name: (c.range[0], c.range[-1]) for c in message.columns if c.range}
    if not all(-LARGEST_CELL <= low <= high <= LARGEST_CELL for low, high in ranges.values()):
        raise malformed("a column's range is empty or endless")
    for column in message.columns:
        require_distinct(column.levels, "category")
    return Layout(ranges, {c.name: tuple(c.levels) for c in message.columns if c.levels})


def _decode_peering(message: pb.Description) -> Peering:
    peering = Peering(dict(sorted(message.peering.keys.items())), message.peering.min_honest)
    if message.name not in peering.keys or not 0 < peering.min_honest <= len(peering.keys):
        raise malformed("its peers are none that an owner can list")
    return peering


def _decode_privacy(message: pb.Privacy) -> Privacy:
    privacy = Privacy(*(getattr(message, field.name) for field in fields(Privacy)))
    if not privacy.is_possible:
        raise malformed("its privacy budget is none that an owner can set")
    return privacy
