"""Whether Yes and yes are one name.

That is settled where names are read: when the coordinator reads the sites' descriptions and rows,
when a site reads rows for a request, and when a saved model reads a new table. Everything between
those places sees only keys, and compares them exactly.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from typing import TypeVar

from collab_core.base.spelling import fold
from collab_core.data.rows import Coded, Features, Rows

_T = TypeVar("_T")


class LetterCase(Enum):
    MATCHED = False
    IGNORED = True

    @property
    def is_ignored(self) -> bool:
        return self is LetterCase.IGNORED

    def key(self, name: str) -> str:
        """The one spelling that stands for all those of a column, a category or a class."""
        return fold(name) if self.is_ignored else name

    def columns(self, by_name: Mapping[str, _T]) -> dict[str, _T]:
        """By their keys. Columns that would share a key, such as T and t, are left out."""
        sharing = Counter(map(self.key, by_name))
        return {self.key(n): value for n, value in by_name.items() if sharing[self.key(n)] == 1}

    def cells(self, column: Coded) -> Coded:
        return column.folded() if self.is_ignored else column

    def features(self, features: Features) -> Features:
        return features.folded() if self.is_ignored else features

    def rows(self, rows: Rows) -> Rows:
        return Rows(self.features(rows.features), self.cells(rows.labels))

    def model_hash(self, exact_hash: str) -> str:
        """The hash of a model that reads names in this way. Stored models carry it."""
        if not (self.is_ignored and exact_hash):
            return exact_hash
        return hashlib.sha256(f"caseless {exact_hash}".encode()).hexdigest()
