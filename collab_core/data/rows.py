"""Tables in memory: numeric columns in one matrix, text columns as codes."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.base.spelling import fold, fold_all

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Fingerprints = NDArray[np.uint64]
Index = slice | Ints | Bools

MISSING_CODE = -1
MAX_CLASSES = 1_000
A_NUMBER, AFTER = "(a number)", " after "
NOT_AVAILABLE = "NA"  # missing among numbers, but among categories it may be a carrier or a region


class Kind(StrEnum):
    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    EMPTY = "empty"


@dataclass(frozen=True, eq=False)
class Coded:
    """A column of text: each cell is an index into `levels`, or MISSING_CODE."""

    levels: tuple[str, ...]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Index) -> "Coded":
        return Coded(self.levels, self.codes[index])

    @property
    def is_blank(self) -> bool:
        """Whether every cell would be missing if the column were read as numbers."""
        return all(level.upper() == NOT_AVAILABLE for level in self._used_levels())

    def codes_in(self, levels: Sequence[str]) -> Ints:
        """Each cell's index in another list of levels, MISSING_CODE where it is not there."""
        position = {level: i for i, level in enumerate(levels)}
        lookup = [position.get(level, MISSING_CODE) for level in self.levels]
        return np.array([*lookup, MISSING_CODE], dtype=np.int32).take(self.codes)

    def equal_to(self, level: str) -> Bools:
        return np.asarray(self.codes_in([level]) == 0)

    def compact(self) -> "Coded":
        """The same cells, with the levels sorted and those that do not occur left out."""
        levels = tuple(sorted(set(self._used_levels())))
        return replace(self, levels=levels, codes=self.codes_in(levels))

    def counts(self) -> Ints:
        return np.bincount(self.codes[self.codes != MISSING_CODE], minlength=len(self.levels))

    def counts_by_level(self) -> dict[str, int]:
        return {v: n for v, n in zip(self.levels, self.counts().tolist(), strict=True) if n}

    def folded(self) -> "Coded":
        """Its levels may then repeat, until it is compacted."""
        return replace(self, levels=fold_all(self.levels))

    def respelled(self) -> "Coded":
        """With levels that are spellings of one value merged into the commonest."""
        rarest_first = np.argsort(self.counts(), kind="stable")
        spellings = {fold(self.levels[i]): self.levels[i] for i in rarest_first}
        return replace(self, levels=tuple(spellings[fold(v)] for v in self.levels)).compact()

    def padded(self, count: int) -> "Coded":
        """With so many missing cells at its end."""
        return replace(self, codes=np.pad(self.codes, (0, count), constant_values=MISSING_CODE))

    def _used_levels(self) -> list[str]:
        used = np.zeros(len(self.levels) + 1, dtype=bool)  # the last is for MISSING_CODE
        used[self.codes.astype(np.intp)] = True  # quicker than by narrow indices
        return [self.levels[code] for code in np.flatnonzero(used[:-1]).tolist()]

    def texts(self) -> list[str | None]:
        cells = [*self.levels, None]
        return [cells[code] for code in self.codes.tolist()]

    @staticmethod
    def concat(parts: Sequence["Coded"]) -> "Coded":
        levels = tuple(sorted({level for part in parts for level in part.levels}))
        codes = np.concatenate(
            [part.codes if part.levels == levels else part.codes_in(levels) for part in parts],
            dtype=np.int32,
        )
        if isinstance(first := parts[0], Measured):
            amounts = np.concatenate([*map(amounts_of, parts)])
            return replace(first, levels=levels, codes=codes, amounts=amounts)
        return Coded(levels, codes)


@dataclass(frozen=True, eq=False)
class Measured(Coded):
    """Labels that each have an amount: the number to predict, or else a time of follow-up.

    A number's only class is A_NUMBER. `usual` is the amounts' range, where that is stated or fixed.
    """

    amounts: Floats
    usual: tuple[float, float] | None = None
    is_number: bool = False

    @classmethod
    def of_numbers(cls, numbers: Floats, usual: tuple[float, float] | None = None) -> Self:
        codes = np.where(np.isnan(numbers), MISSING_CODE, 0).astype(np.int32)
        return cls((A_NUMBER,), codes, numbers, usual, is_number=True)

    def __getitem__(self, index: Index) -> "Measured":
        return replace(self, codes=self.codes[index], amounts=self.amounts[index])

    def padded(self, count: int) -> "Measured":
        amounts = np.pad(self.amounts, (0, count), constant_values=np.nan)
        return replace(self, codes=super().padded(count).codes, amounts=amounts)

    def texts(self) -> list[str | None]:
        """As `measured_text` writes them."""
        pairs = zip(super().texts(), self.amounts.tolist(), strict=True)
        return [name and measured_text(name, amount) for name, amount in pairs]


def amounts_of(labels: Coded) -> Floats:
    return labels.amounts if isinstance(labels, Measured) else np.full(len(labels), np.nan)


def measured_text(name: str, amount: float) -> str:
    """One label as text: a number by itself, or a class and its time."""
    number = repr(amount + 0.0).removesuffix(".0")
    return number if name == A_NUMBER else f"{name}{AFTER}{number}"


def measured_parts(text: str, classes: Container[str]) -> tuple[str, float]:
    """The class and the amount of such a text. A class by itself has no amount."""
    if text in classes:
        return text, np.nan
    name, _, number = text.rpartition(AFTER)
    return name or A_NUMBER, float(number)


@dataclass(frozen=True, eq=False)
class Features:
    """Rows without labels. NaN is a missing number. An empty column can be read as either kind."""

    numeric: tuple[str, ...]
    numbers: Floats
    categorical: Mapping[str, Coded] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Index) -> "Features":
        columns = {name: column[index] for name, column in self.categorical.items()}
        return Features(self.numeric, self.numbers[index], columns)

    def only(self, names: Container[str]) -> "Features":
        numeric = tuple(name for name in self.numeric if name in names)
        texts = {name: column for name, column in self.categorical.items() if name in names}
        return Features(numeric, self.as_numbers(numeric), texts)

    def folded(self) -> "Features":
        columns = {fold(name): column.folded() for name, column in self.categorical.items()}
        return Features(fold_all(self.numeric), self.numbers, columns)

    def kinds(self) -> dict[str, Kind]:
        empty = np.asarray(np.isnan(self.numbers[:1]).all(axis=0))  # which settles most columns
        empty[empty] = np.isnan(self.numbers[:, empty]).all(axis=0)
        kinds = {n: Kind.EMPTY if empty[i] else Kind.NUMERIC for i, n in enumerate(self.numeric)}
        for name, column in self.categorical.items():
            kinds[name] = Kind.EMPTY if column.is_blank else Kind.CATEGORICAL
        return dict(sorted(kinds.items()))

    def as_numbers(self, names: Sequence[str]) -> Floats:
        if tuple(names) == self.numeric:
            return self.numbers
        position = self._positions
        if all(name in position for name in names):
            return self.numbers[:, [position[name] for name in names]]
        matrix = np.full((len(self), len(names)), np.nan)
        for i, name in enumerate(names):
            if name in position:
                matrix[:, i] = self.numbers[:, position[name]]
            else:
                self._require_empty(name, Kind.NUMERIC)
        return matrix

    def as_coded(self, name: str) -> Coded:
        if name in self.categorical:
            return self.categorical[name]
        self._require_empty(name, Kind.CATEGORICAL)
        return Coded((), np.full(len(self), MISSING_CODE, dtype=np.int32))

    @classmethod
    def from_columns(cls, columns: Mapping[str, Floats | Coded], height: int) -> Self:
        numbers = {name: c for name, c in columns.items() if not isinstance(c, Coded)}
        matrix = np.empty((height, len(numbers)))
        for i, values in enumerate(numbers.values()):
            matrix[:, i] = values
        texts = {name: c for name, c in columns.items() if isinstance(c, Coded)}
        return cls(tuple(numbers), matrix, texts)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.numeric)}

    def _require_empty(self, name: str, wanted: Kind) -> None:
        if self.kinds().get(name) is not Kind.EMPTY:
            raise InputError(
                f"The rows have no {wanted} column {name!r}. Give every table the same columns."
            )

    @classmethod
    def concat(cls, parts: Sequence["Features"]) -> Self:
        """Stack tables, matching their columns by name and sorting them."""
        texts = {
            name
            for name in {name for part in parts for name in part.categorical}
            if any(name in p.categorical and not p.categorical[name].is_blank for p in parts)
        }
        everything = {name for part in parts for name in (*part.numeric, *part.categorical)}
        numeric = tuple(sorted(everything - texts))
        return cls(
            numeric,
            np.concatenate([part.as_numbers(numeric) for part in parts]),
            {name: Coded.concat([p.as_coded(name) for p in parts]) for name in sorted(texts)},
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """Labelled rows."""

    features: Features
    labels: Coded

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Index) -> "Rows":
        return Rows(self.features[index], self.labels[index])

    def compact(self) -> "Rows":
        """Forget the levels of other rows, which a slice of a table would otherwise give away."""
        features = self.features
        columns = {name: column.compact() for name, column in features.categorical.items()}
        return Rows(Features(features.numeric, features.numbers, columns), self.labels.compact())

    @property
    def payload_bytes(self) -> int:
        """The size of the cells: 8 bytes a number, 4 a category or label."""
        numbers = len(self.features.numeric) + isinstance(self.labels, Measured)
        return len(self) * (8 * numbers + 4 * (len(self.features.categorical) + 1))

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> Self:
        return cls(
            Features.concat([part.features for part in parts]),
            Coded.concat([part.labels for part in parts]),
        )
