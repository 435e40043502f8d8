"""What a column holds and how its cells are written. A codebook states it, and a model keeps it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self, TypeVar


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


class Content(StrEnum):
    """What a column holds. A model reads all but categories as numbers."""

    NUMBER = "number"
    DATE = "date"  # as days since 1970
    TIME = "time"  # of day, or a duration, as hours
    CATEGORY = "category"

    @property
    def plural(self) -> str:
        return "categories" if self is Content.CATEGORY else f"{self}s"


@dataclass(frozen=True)
class ColumnFormat:
    """What is known of one column. None, or nothing, is unknown."""

    content: Content | None = None
    unit: str = ""
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    # These come only from a codebook.
    range: tuple[float, float] | None = None
    spellings: tuple[str, ...] = ()  # of its name
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # with their spellings
    clipped: bool = False  # in some stored models: a value outside the range is its nearer end
    of_birth: bool = False  # so a year of two digits is not in the future

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        low, high = map(float, given.get("range") or (0, 0))
        if not (low <= high and math.isfinite(high - low)):
            raise ValueError("the range is empty or endless")
        return cls(
            Content(given["content"]) if given.get("content") else None,
            str(given.get("unit", "")),
            DecimalMark(given["decimal"]) if given.get("decimal") else None,
            DateOrder(given["dates"]) if given.get("dates") else None,
            (low, high) if given.get("range") else None,
            tuple(map(str, given.get("spellings", ()))),
            {name: tuple(map(str, texts)) for name, texts in given.get("categories", {}).items()},
            bool(given.get("clipped")),
            bool(given.get("of_birth")),
        )


UNKNOWN = ColumnFormat()

_T = TypeVar("_T")


def only(values: Iterable[_T | None]) -> _T | None:
    """The value on which all agree that have one."""
    known = {value for value in values if value}
    return known.pop() if len(known) == 1 else None
