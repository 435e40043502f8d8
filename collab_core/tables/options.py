"""What an owner may say about how a table is read, and which of its columns are used."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


@dataclass(frozen=True)
class ReadOptions:
    """Columns are named as they are after `rename`, in any letter case."""

    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None  # 0 for a file without a header
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    id_column: str | None = None

    def as_json(self) -> dict[str, Any]:
        """Only what differs from the defaults."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        given = {name: v for name, v in values.items() if v != getattr(DEFAULTS, name)}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "ReadOptions":
        parsers = {"decimal": DecimalMark, "dates": DateOrder}
        values: dict[str, Any] = {
            n: tuple(v) if isinstance(v, list) else v for n, v in given.items()
        }
        values |= {name: parse(given[name]) for name, parse in parsers.items() if given.get(name)}
        return cls(**values)


DEFAULTS = ReadOptions()
