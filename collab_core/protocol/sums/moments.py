"""Each column's moments or category counts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from collab_core.data.rows import NOT_AVAILABLE, Kind, Rows
from collab_core.protocol.codec import LARGEST_CELL, malformed, require_distinct
from collab_core.protocol.declared import check_classes, check_kinds
from collab_core.protocol.description import Description
from collab_core.protocol.queries import Fingerprint, Floors, merged
from collab_core.protocol.sums.query import ROUNDING, SumQuery
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True)
class Moment:
    """Of the cells that are not missing. `squares` sums their squared distances from the mean."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def spread(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.squares / self.count) if self.count else 0.0

    @property
    def has_two_values(self) -> bool:
        """Of whole numbers, only two neighbours have so small a spread for their mean."""
        above = self.mean % 1
        return math.isclose(
            self.spread**2, above * (1 - above), rel_tol=1e-3
        )  # models store them rounded

    def __add__(self, other: "Moment") -> "Moment":
        count = self.count + other.count
        between = (self.mean - other.mean) ** 2 * self.count * other.count / max(count, 1)
        return Moment(count, self.total + other.total, self.squares + other.squares + between)


@dataclass(frozen=True)
class Moments:
    """What is known of each column of some rows. A `suppressed` cell is unknown, not absent."""

    classes: Mapping[str, int]
    numeric: Mapping[str, Moment]
    categories: Mapping[str, Counter[str]]
    suppressed: Mapping[str, int]  # for each such column, the rows among which all of it is unknown
    summed: int  # rows; an older node leaves out those of a rare class, though it counts them

    def __len__(self) -> int:
        return sum(self.classes.values())

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            merged([*self.classes.items(), *other.classes.items()]),
            merged([*self.numeric.items(), *other.numeric.items()]),
            merged([*self.categories.items(), *other.categories.items()]),
            merged([*self.suppressed.items(), *other.suppressed.items()]),
            self.summed + other.summed,
        )

    @property
    def payload_bytes(self) -> int:
        levels = sum(map(len, self.categories.values()))
        return 8 * (len(self.classes) + 3 * len(self.numeric) + levels)


NO_MOMENTS = Moments({}, {}, {}, {}, 0)


@dataclass(frozen=True)
class SumMoments(SumQuery[Moments]):
    """Sum each numeric column, and count each category and class."""

    field = "moments"

    caseless: bool = False

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(detail=f"moments {self.caseless}")

    def ignoring_case(self) -> Self:
        return replace(self, caseless=True)

    def compute(self, rows: Rows, floors: Floors) -> Moments:
        rows, numeric, categories = floors.cleaned(rows), {}, {}
        for name, column in zip(rows.features.numeric, rows.features.numbers.T, strict=True):
            if len(cells := column[~np.isnan(column)]):
                squares = float(((cells - cells.mean()) ** 2).sum())
                numeric[name] = Moment(len(cells), float(cells.sum()), squares)
        for name, coded in rows.features.categorical.items():
            categories[name] = Counter(
                (coded.respelled() if self.caseless else coded).counts_by_level()
            )
        suppressed = {name: len(rows) if name in floors.hidden else 0 for name in floors.suppressed}
        return Moments(rows.labels.counts_by_level(), numeric, categories, suppressed, len(rows))

    def stretched(self, reply: Moments | None, rows: int, commonest: str) -> Moments:
        reply = reply or NO_MOMENTS
        classes = Counter(reply.classes) + Counter({commonest: rows - len(reply)})
        return replace(reply, classes=classes)

    def encode(self) -> pb.MomentsRequest:
        return pb.MomentsRequest(caseless=self.caseless)

    @classmethod
    def decode(cls, message: pb.MomentsRequest) -> Self:
        return cls(message.caseless)

    def encode_reply(self, reply: Moments) -> pb.Moments:
        message = pb.Moments(
            suppressed=sorted(reply.suppressed), summed=reply.summed, hidden=reply.suppressed
        )
        message.classes.extend(_encode_levels(reply.classes))
        for name, moment in reply.numeric.items():
            message.numeric.add(column=name, **asdict(moment))
        for name, levels in reply.categories.items():
            message.categories.add(column=name, levels=_encode_levels(levels))
        return message

    def decode_reply(self, message: pb.Moments, rows: int) -> Moments:
        columns = [n.column for n in message.numeric] + [c.column for c in message.categories]
        require_distinct(columns, "column")
        numeric = {n.column: Moment(n.count, n.total, n.squares) for n in message.numeric}
        largest = LARGEST_CELL * (1 + ROUNDING)
        for moment in numeric.values():
            is_spread = moment.squares >= 0 and moment.spread <= largest
            if not (moment.count and abs(moment.mean) <= largest and is_spread):
                raise malformed("a moment is none that cells can have")
        classes = _decode_levels(message.classes, "class")
        categories = {c.column: _decode_levels(c.levels, "category") for c in message.categories}
        known = Counter({name: moment.count for name, moment in numeric.items()})
        known.update({name: levels.total() for name, levels in categories.items()})
        # An older node hides some of a column's categories or all of it, and does not say which.
        suppressed = {
            name: message.hidden.get(name, 0 if known[name] else message.summed)
            for name in message.suppressed
        }
        cells = known + Counter(suppressed)
        if not max(cells.values(), default=0) <= message.summed <= rows == classes.total():
            raise malformed("its counts do not fit its rows")
        return Moments(dict(classes), numeric, categories, suppressed, message.summed)

    def check_reply(self, reply: Moments, site: Description) -> None:
        check_classes(site, reply.classes)
        kinds = dict.fromkeys(reply.suppressed, Kind.EMPTY)
        for name, levels in reply.categories.items():
            is_blank = all(level.upper() == NOT_AVAILABLE for level in levels)
            kinds[name] = Kind.EMPTY if is_blank else Kind.CATEGORICAL
        check_kinds(site, kinds | dict.fromkeys(reply.numeric, Kind.NUMERIC))


def _encode_levels(counts: Mapping[str, int]) -> list[pb.LevelCount]:
    return [pb.LevelCount(level=level, rows=rows) for level, rows in counts.items()]


def _decode_levels(counts: Sequence[pb.LevelCount], what: str) -> Counter[str]:
    require_distinct((count.level for count in counts), what)
    if not all(count.rows for count in counts):
        raise malformed(f"it lists a {what} that has no rows")
    return Counter({count.level: count.rows for count in counts})
