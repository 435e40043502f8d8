"""How a site read its table. It goes into the site's description, so it holds no cell's value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from collab_core.data.formats import UNKNOWN, ColumnFormat
from collab_core.data.rows import Ints, Rows


class Caveat(StrEnum):
    """Something about a table that bears on the claim. The values travel: never change them."""

    NO_LABEL = "no_label"
    MARKED_LABEL = "marked_label"
    CAPTION = "caption"
    NO_ID = "no_id"
    REPEATED_ID = "repeated_id"
    GUESSED_ID = "guessed_id"
    ID_OVERRULED = "id_overruled"
    COPIES = "copies"
    CODE_AS_CLASS = "code_as_class"
    DRAFTED = "drafted_codebook"
    NEW_PEOPLE = "new_people"
    CANNOT_TELL = "cannot_tell"
    FORFEITED = "forfeited"
    RESTORED = "restored"
    VOUCHED = "vouched"
    NO_DAY = "no_day"
    BAD_EXPORT = "bad_export"


def told_under_noise(caveats: Mapping[str, int]) -> dict[str, int]:
    """Those that follow from a layout. The others depend on cells, and stay with the owner."""
    counted = {Caveat.NO_LABEL, Caveat.NO_DAY, Caveat.CAPTION}
    uncounted = {Caveat.GUESSED_ID, Caveat.ID_OVERRULED, Caveat.DRAFTED}
    of_the_ledger = {Caveat.NEW_PEOPLE, Caveat.CANNOT_TELL, Caveat.FORFEITED}
    told = counted | uncounted | of_the_ledger | {Caveat.RESTORED, Caveat.VOUCHED}
    return {name: rows * (name in counted) for name, rows in caveats.items() if name in told}


@dataclass(frozen=True)
class Traits:
    """What a table's reader found that the kinds of its columns do not say."""

    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    na_missing: frozenset[str] = frozenset()  # categorical columns where NA marks a gap
    withheld: frozenset[str] = frozenset()  # digests of the names of columns that stay at home
    missing: frozenset[str] = frozenset()  # further markers of gaps, as --missing takes them
    codebook: str = ""  # its digest
    by_person: bool = False  # one row of each person is served
    caveats: Mapping[str, int] = field(default_factory=dict)  # the rows of each, or 0 if untold

    def format(self, column: str) -> ColumnFormat:
        return self.formats.get(column, UNKNOWN)

    def to_json(self) -> dict[str, Any]:
        plain = {k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self).items()}
        return plain | {"formats": {name: form.to_json() for name, form in self.formats.items()}}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {
            k: frozenset(v) if isinstance(v, list) else v for k, v in given.items()
        }
        values["formats"] = {n: ColumnFormat.from_json(f) for n, f in given["formats"].items()}
        return cls(**values)


@dataclass(frozen=True)
class SiteTable:
    """The rows that a site serves, and how they were read."""

    rows: Rows
    label: str
    traits: Traits
    stated_classes: tuple[str, ...] = ()  # by a codebook
    days: Ints | None = None  # each row's, by the time column
