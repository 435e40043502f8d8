"""What a site's worklists look like, and what may be typed in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from collab_core.base.spelling import fold, tidy

IMPOSSIBLE = ""  # in place of a class
_MARKS = ("?", "impossible")


def id_key(text: str) -> str:
    """The same however a spreadsheet saved it, and with the apostrophe that kept it text."""
    return fold(_whole(tidy(text).removeprefix("'"))).lstrip("0")


def _whole(text: str) -> str:
    return re.sub(r"^(-?\d+),00?$", r"\1", text)


@dataclass(frozen=True)
class Form:
    """`classes` has each one's other spellings, and `ids` the id of each row of the table."""

    id_column: str
    label_column: str
    classes: Mapping[str, Sequence[str]]
    ids: Sequence[str]

    @property
    def mark(self) -> str:
        """What to type for a row that is impossible to label."""
        return next((mark for mark in _MARKS if self.meaning(mark) == IMPOSSIBLE), "nothing")

    def meaning(self, typed: str) -> str | None:
        return self._meanings.get(fold(_whole(tidy(typed).removeprefix("'"))))

    @cached_property
    def _meanings(self) -> dict[str, str]:
        spellings = {fold(text): label for label, texts in self.classes.items() for text in texts}
        return dict.fromkeys(_MARKS, IMPOSSIBLE) | spellings | {fold(c): c for c in self.classes}
