"""The query for a statistic of some rows, with the noise and the masks that its reply must have."""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Bools, Ints
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed, parse
from collab_core.protocol.model_codec import model_bytes
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Fingerprint, Query, Request
from collab_core.protocol.statistics.derivatives import Curvature, Gradient
from collab_core.protocol.statistics.histograms import Histograms, Residuals
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.moments import Moments
from collab_core.protocol.statistics.odd_cells import OddCells
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb

STATISTICS: list[type[Statistic]] = [
    Mistakes,
    Margins,
    Histograms,
    Gradient,
    Curvature,
    Residuals,
    OddCells,
    Profile,
    Moments,
]
# How those may be billed that are not only for training.
_ACTIONS: dict[type[Statistic], list[Action]] = {
    Mistakes: [Action.SUM, Action.SCORE, Action.CERTIFY, Action.WATCH],
    Margins: [Action.SUM, Action.SCORE, Action.CERTIFY],
    Profile: [Action.SUM, Action.SCORE],
    OddCells: [Action.WATCH],
}
FEWEST_PEERS = 3  # of two sites, each could take its own part from the total
# A sum of discrete Gaussians of this scale or more is as private as a single one, to within 1e-60
# (Kairouz, Liu and Steinke, "The Distributed Discrete Gaussian Mechanism", 2021).
LEAST_SHARED_SCALE = 4.0
_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e17  # beyond which noise could overflow a cell
_MOST_FOLDS = 10


@dataclass(frozen=True)
class Fold:
    """Some of a range's blocks of rows: every `count`th from `index` on, or the `others`."""

    count: int = 1
    index: int = 0
    others: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.index < self.count <= _MOST_FOLDS, "it has no such fold")

    def of(self, rows: int, block: int, site: str) -> Bools:
        """Each site starts its count elsewhere, or all the small ones would be in one fold."""
        blocks = np.arange(rows) // block + zlib.crc32(site.encode())
        return np.asarray((blocks % self.count == self.index) != self.others)

    def rows_in(self, rows: int, block: int, site: str) -> int:
        return rows if self == ALL_ROWS else int(self.of(rows, block, site).sum())


ALL_ROWS = Fold()


class RunKey(NamedTuple):
    """A site's public key for one run's masks, signed with the key of its certificate."""

    public_key: bytes
    signature: bytes


class Member(NamedTuple):
    """One site of a roster, and the rows that it sums."""

    name: str
    key: RunKey
    stream_id: str
    span: range


@dataclass(frozen=True, eq=False)
class Roster:
    """The sites whose masks cancel in one total. So many `honest` ones share its noise."""

    members: Sequence[Member]
    honest: int

    def __post_init__(self) -> None:
        names = [member.name for member in self.members]
        if names != sorted(set(names)) or not 0 < self.honest <= len(names):
            raise malformed("its roster is not in order of name, or counts on too many sites")

    @cached_property
    def encoded(self) -> bytes:
        members = (
            pb.Member(
                name=name,
                key=pb.RunKey(**key._asdict()),
                stream_id=stream_id,
                start=span.start,
                stop=span.stop,
            )
            for name, key, stream_id, span in self.members
        )
        return pb.Roster(members=members, honest=self.honest).SerializeToString()

    @cached_property
    def terms(self) -> bytes:
        """All that it says but the signatures, which come out anew when a run is resumed."""
        members = [
            [name, key.public_key.hex(), stream_id, span.start, span.stop]
            for name, key, stream_id, span in self.members
        ]
        return json.dumps([self.honest, members]).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        message = parse(pb.Roster, data)
        members = [
            Member(m.name, decode_key(m.key), m.stream_id, range(m.start, m.stop))
            for m in message.members
        ]
        return cls(members, message.honest)


@dataclass(frozen=True, eq=False)
class Sum(Query[Ints]):
    """Sum a statistic, add noise of this `scale` to every cell, and mask it for the `roster`."""

    statistic: Statistic
    action: Action = Action.SUM
    scale: float = 0.0
    fold: Fold = ALL_ROWS
    roster: Roster | None = None

    def __post_init__(self) -> None:
        if self.action not in _ACTIONS.get(type(self.statistic), [Action.SUM]):
            raise malformed("its sum cannot be billed in that way")
        least = LEAST_SHARED_SCALE if self.honest > 1 else _LEAST_SCALE
        if self.scale and not least <= self.scale <= _MOST_SCALE:
            raise malformed("its noise has no usable scale")

    @property
    def honest(self) -> int:
        """How many sites' noise protects each of them."""
        return self.roster.honest if self.roster else 1

    @property
    def levels(self) -> set[ShareLevel]:
        return self.statistic.levels

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """It covers all that is asked, so it is also the label of the reply's masks."""
        roster = self.roster.terms if self.roster else b""
        plain = [self.action.value, float(self.scale).hex(), *asdict(self.fold).values()]
        digest = hashlib.sha256()
        for part in (self.statistic.encoded, roster, " ".join(map(str, plain)).encode()):
            digest.update(hashlib.sha256(part).digest())
        return Fingerprint(self.statistic.model.sha256, digest.hexdigest())

    def blobs(self) -> dict[str, bytes]:
        """The parts of its request that may be large, by their fields."""
        blobs = {"model": model_bytes(self.statistic.model), "statistic": self.statistic.encoded}
        return blobs | ({"roster": self.roster.encoded} if self.roster else {})

    def models(self) -> list[Model]:
        return self.statistic.models()


# A test asks the same at every look, which is then checked and hashed once.
_same_sum = lru_cache(maxsize=8)(Sum)


def encode_sum(request: Request, query: Sum, blobs: Mapping[str, pb.Blob]) -> pb.SumRequest:
    return pb.SumRequest(
        range=request.encode_range(),
        action=query.action,
        scale=query.scale,
        fold=None if query.fold == ALL_ROWS else pb.Fold(**asdict(query.fold)),
        model=blobs["model"],
        statistic=blobs["statistic"],
        roster=blobs.get("roster"),
    )


def decode_statistic(model: Model, data: bytes) -> Statistic:
    message = parse(pb.Statistic, data)
    for kind in STATISTICS:
        if kind.field == message.WhichOneof("kind"):
            return kind.decode(model, getattr(message, kind.field))
    raise malformed("it asks for no statistic")


def decode_sum(message: pb.SumRequest, statistic: Statistic, roster: Roster | None) -> Sum:
    if message.action not in list(Action):
        raise malformed("its sum cannot be billed in that way")
    fold = Fold(message.fold.count or 1, message.fold.index, message.fold.others)
    return _same_sum(statistic, Action(message.action), message.scale, fold, roster)


def decode_key(message: pb.RunKey) -> RunKey:
    return RunKey(message.public_key, message.signature)


def encode_cells(cells: Ints) -> bytes:
    """Eight bytes each, so that the size of a reply says nothing of them."""
    return cells.astype("<i8").tobytes()


def decode_cells(data: bytes, statistic: Statistic) -> Ints:
    if len(data) != 8 * statistic.size:
        raise malformed("its cells do not fit the request")
    return np.frombuffer(data, "<i8")
