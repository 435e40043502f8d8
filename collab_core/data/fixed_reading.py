"""Every judgement about a table that was made from its cells, kept so that none is made again.

A site with a privacy budget reads each export by these. One changed cell then changes only its own
row, and nothing in the site's description.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from collab_core.data.formats import ColumnFormat
from collab_core.data.layout import Layout
from collab_core.data.rows import Kind


@dataclass(frozen=True)
class AmountColumn:
    """The column of the labels' numbers or times. Its format has their usual range."""

    name: str
    format: ColumnFormat


@dataclass(frozen=True)
class FixedReading:
    """`codebook` is the digest of the one that it was made with."""

    label: str
    kinds: Mapping[str, Kind]
    formats: Mapping[str, ColumnFormat]
    layout: Layout
    classes: Sequence[str]
    codebook: str = ""
    is_stated: bool = False  # all of it, by that codebook
    encoding: str | None = None
    na_missing: Sequence[str] = ()
    kept_back: Mapping[str, str] = field(default_factory=dict)  # by a guard, and why
    guessed_id: str | None = None
    fewest: int = 0  # the rows that stand behind each name and range, unless all is stated
    withheld: Sequence[str] | None = None  # the digests of the columns that stay at home
    captions: int | None = None  # rows under the header that describe the columns
    copies_are_one: bool | None = None  # equal rows are taken for one person, and not strangers
    amounts: AmountColumn | None = None

    def with_guesses_of(self, other: Self) -> Self:
        """With those that no codebook can state."""
        return replace(
            self,
            encoding=other.encoding,
            withheld=other.withheld,
            captions=other.captions,
            copies_are_one=other.copies_are_one,
        )

    def to_json(self) -> str:
        formats = {name: found.to_json() for name, found in self.formats.items()}
        amounts = self.amounts and [self.amounts.name, self.amounts.format.to_json()]
        return json.dumps(asdict(self) | {"formats": formats, "amounts": amounts})

    @classmethod
    def from_json(cls, text: str) -> Self:
        given = json.loads(text)
        given["kinds"] = {name: Kind(kind) for name, kind in given["kinds"].items()}
        given["formats"] = {n: ColumnFormat.from_json(f) for n, f in given["formats"].items()}
        given["layout"] = Layout.from_json(given["layout"])
        if amounts := given.get("amounts"):
            given["amounts"] = AmountColumn(amounts[0], ColumnFormat.from_json(amounts[1]))
        return cls(**given)
