"""Cells that read in two ways, such as 3.850 and 01/02/2024, in rows that a model is to score.

The rest of the file never changes a cell's reading. It can only cause a warning or a refusal.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.formats import DateOrder
from collab_core.tables.cells.cells import Cells

_PLAINLY_OTHERWISE = 5  # cells in the other convention, with none in the model's


@dataclass(frozen=True)
class Readings:
    """A column under each of two conventions, and what decides between them."""

    by_convention: Mapping[str, pl.Series]
    told: str | None  # by a flag or a codebook
    stored: str | None  # in the model
    typical: float | None = None  # value in training

    def only_as(self, convention: str) -> int:
        """How many cells read in that way alone."""
        if convention not in self.by_convention:
            return 0
        (other,) = (values for name, values in self.by_convention.items() if name != convention)
        return int((self.by_convention[convention].is_not_null() & other.is_null()).sum())


def settled(
    cells: Cells, name: str, columns: Mapping[str, Readings], *, unsettled_is_gap: bool = False
) -> pl.Series:
    """An unambiguous cell reads as itself, and any other as told, or else as stored."""
    readings = columns[name]
    (one, first), (two, second) = readings.by_convention.items()
    ambiguous = (first != second).fill_null(False)
    if not ambiguous.any():
        return first.fill_null(second)
    if one in list(DateOrder):
        option, doubt = "--dates", "where the day or the month may come first"
    else:
        option, doubt = "--decimal", "which may have decimals or thousands"
    doubt, remedy = (
        f"{cells.first(name, ambiguous)}, {doubt}",
        f"Set {option} {one} or {option} {two}",
    )
    if not (usual := readings.told or readings.stored):
        if unsettled_is_gap:
            return first.fill_null(second).set(ambiguous, None)
        raise InputError(f"{doubt}, and the model's sites do not settle it. {remedy}, or --site.")
    chosen, rival, other = (first, second, two) if usual == one else (second, first, one)
    against = 0 if readings.told else sum(column.only_as(other) for column in columns.values())
    if against:
        doubt += (
            f". The model's sites had {option} {usual}, but other cells here are written otherwise"
        )
        if readings.typical:
            is_unlikely = _distance(rival, ambiguous, readings.typical) < _distance(
                chosen, ambiguous, readings.typical
            )
        else:
            is_unlikely = against >= _PLAINLY_OTHERWISE and not readings.only_as(usual)
        if is_unlikely:
            raise InputError(f"{doubt}. {remedy}.")
        cells.warn(f"{doubt}. It is read as at those sites. {remedy}.")
    return chosen.fill_null(rival)


def _distance(values: pl.Series, among: pl.Series, typical: float) -> float:
    """In orders of magnitude."""
    return float(abs(np.log10(np.median(np.abs(values.filter(among).to_numpy())) / typical)))
