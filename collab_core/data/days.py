"""Days, as numbers since 1970 and as text."""

from datetime import date, timedelta
from typing import NamedTuple

_EPOCH = date(1970, 1, 1)
FIRST_DAY, LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days


def day_of(text: str) -> int:
    """The day of a date or a time in ISO 8601. It raises ValueError for any other text."""
    return (date.fromisoformat(text[:10]) - _EPOCH).days


def day_text(day: int) -> str:
    return (_EPOCH + timedelta(day)).isoformat()


class Period(NamedTuple):
    """From one day to another, with both."""

    first: int
    last: int

    def __str__(self) -> str:
        return f"{day_text(self.first)} to {day_text(self.last)}"

    def to_json(self) -> list[str]:
        return [day_text(self.first), day_text(self.last)]
