"""What a site's worklists look like, and what may be typed in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from collab_core.base.errors import listing
from collab_core.base.spelling import fold, tidy
from collab_core.data.rows import A_NUMBER, AFTER, measured_text

IMPOSSIBLE = ""  # in place of a class
_MARKS = ("?", "impossible")


def id_key(text: str) -> str:
    """The same however a spreadsheet saved it, and with the apostrophe that kept it text."""
    return fold(_whole(tidy(text).removeprefix("'"))).lstrip("0")


def _whole(text: str) -> str:
    return re.sub(r"^(-?\d+),00?$", r"\1", text)


def _number(text: str) -> float | None:
    """A comma is a decimal mark, unless it could separate thousands."""
    plain = re.sub(r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2", text.strip())
    is_number = re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?[0-5]?\d)?", plain)
    return float(plain) if is_number else None


@dataclass(frozen=True)
class Form:
    """`classes` has each one's other spellings, and `ids` the id of each row of the table."""

    id_column: str
    label_column: str
    classes: Mapping[str, Sequence[str]]
    ids: Sequence[str]
    time_column: str | None = None  # of follow-up

    @property
    def typed_columns(self) -> list[str]:
        return [self.label_column, *filter(None, [self.time_column])]

    @property
    def wanted(self) -> str:
        """What to type, in words."""
        if A_NUMBER in self.classes:
            return "a number, with a decimal point and no commas"
        time = f" with the time under {self.time_column!r}" if self.time_column else ""
        return listing(self.classes, 20) + time

    @property
    def mark(self) -> str:
        """What to type for a row that is impossible to label."""
        return next((mark for mark in _MARKS if self.meaning(mark) == IMPOSSIBLE), "nothing")

    def meaning(self, typed: str) -> str | None:
        """A label as `measured_text` writes it, or IMPOSSIBLE, or None if it cannot be read."""
        text = tidy(typed).removeprefix("'")
        name, time = [*text.rsplit(AFTER.rstrip(), 1), ""][:2] if self.time_column else (text, "")
        label = self._meanings.get(fold(_whole(name)))
        if label == IMPOSSIBLE or not (self.time_column or A_NUMBER in self.classes):
            return label
        if self.time_column:
            amount = _number(time)
            return (
                None
                if label is None or amount is None or amount < 0
                else measured_text(label, amount)
            )
        return None if (amount := _number(text)) is None else measured_text(A_NUMBER, amount)

    @cached_property
    def _meanings(self) -> dict[str, str]:
        spellings = {fold(text): label for label, texts in self.classes.items() for text in texts}
        return dict.fromkeys(_MARKS, IMPOSSIBLE) | spellings | {fold(c): c for c in self.classes}
