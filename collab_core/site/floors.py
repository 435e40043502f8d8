"""Keeping a sum over many rows from holding a sum over a few.

A gradient has a sum for each class, and a Hessian one for each input. If one row alone has some
class, category or gap, that sum is the row. So before summing, a node leaves out the rows of a
rare class, and makes any other rare cell look like its neighbours.
"""

from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Coded, Features, Floats, Ints
from collab_core.models.model import Model
from collab_core.protocol.queries import Floors


@dataclass(frozen=True)
class BatchFloors(Floors):
    """A site's floors: no part of a sum may cover fewer rows than its `--min-batch`."""

    minimum: int

    def summable(self, labels: Ints) -> Bools:
        _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return np.asarray(counts[inverse] >= self.minimum)

    def allows_count(self, rows: int) -> bool:
        return rows >= self.minimum

    def allows_moments(self, cells: Floats) -> bool:
        return len(cells) >= self.minimum and not _stand_out(cells, self.minimum).any()

    def blurred(self, features: Features, model: Model) -> Features:
        if self.minimum == 1 or not len(features):
            return features
        features, encoder = features.folded() if model.caseless else features, model.exact.encoder
        fills = {number.column: number.fill or 0.0 for number in encoder.numbers}
        names = tuple(
            dict.fromkeys([*fills, *encoder.missing_flags, *(h.column for h in encoder.hinges)])
        )
        numbers = features.as_numbers(names).copy()
        for name, column in zip(names, numbers.T, strict=True):
            knots = np.unique([hinge.knot for hinge in encoder.hinges if hinge.column == name])
            _blur_numbers(column, fills.get(name), knots, self.minimum)
        categorical = {
            c.column: _blur_levels(features.as_coded(c.column), c.levels, self.minimum)
            for c in encoder.categories
        }
        return Features(names, numbers, categorical)


def _stand_out(cells: Floats, minimum: int) -> Bools:
    """The few cells that differ from a value that all the rest share."""
    differing = cells != np.median(cells)
    return np.asarray(differing & (differing.sum() < min(minimum, len(cells) / 2)))


def _blur_numbers(column: Floats, fill: float | None, knots: Floats, minimum: int) -> None:
    present = ~np.isnan(column)
    if present.sum() < minimum:
        column[:] = np.nan
        return
    cells = column[present]
    cells[_stand_out(cells, minimum)] = usual = np.median(cells)
    # Blurred gaps take the usual value if there is one, or they would stand out themselves.
    shared = 2 * (cells == usual).sum() > len(cells)
    column[present] = cells
    if (~present).sum() < minimum:
        column[~present], present[:] = usual if shared or fill is None else fill, True
    if len(knots):
        column[present] = _into_common_segments(column[present], knots, minimum)


def _into_common_segments(cells: Floats, knots: Floats, minimum: int) -> Floats:
    """Hinges tell apart the stretches between knots, so cells leave those that have few."""
    counts = np.bincount(np.searchsorted(knots, cells), minlength=len(knots) + 1)
    common = np.flatnonzero(counts >= minimum)
    if not len(common):
        return np.full(len(cells), cells.mean())
    edges = np.concatenate([[-np.inf], knots, [np.inf]])
    moved = cells[:, None].clip(edges[common], edges[common + 1])
    return np.asarray(moved[np.arange(len(cells)), np.abs(moved - cells[:, None]).argmin(axis=1)])


def _blur_levels(column: Coded, levels: tuple[str, ...], minimum: int) -> Coded:
    codes = column.codes_in(levels)
    counts = Coded(levels, codes).counts()
    rest = np.append(counts < minimum, True)[codes]
    # If few are left over, subtracting the other levels would find them.
    joins = counts.argmax() if rest.sum() < minimum <= counts.max() else MISSING_CODE
    return Coded(levels, np.where(rest, joins, codes))
