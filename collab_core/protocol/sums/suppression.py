"""Keeping a sum over many rows from holding a sum over a few.

A gradient has a sum for each class, and a Hessian one for each input. If one row alone has some
class, category or gap, that sum is the row. So before summing, a node leaves out the rows of a
rare class, and makes any other rare cell look like its neighbours.
"""

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Coded, Features, Floats, Ints
from collab_core.models.model import Model


def in_common_classes(labels: Ints, minimum: int) -> Bools:
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] >= minimum)


def stand_out(cells: Floats, minimum: int) -> Bools:
    """The few cells that differ from a value that all the rest share."""
    differing = cells != np.median(cells)
    return np.asarray(differing & (differing.sum() < min(minimum, len(cells) / 2)))


def blurred(features: Features, model: Model, minimum: int) -> Features:
    """The columns that the model reads, such that none of its inputs singles out a few rows."""
    features, encoder = features.folded() if model.caseless else features, model.exact.encoder
    fills = {number.column: number.fill or 0.0 for number in encoder.numbers}
    names = tuple(
        dict.fromkeys([*fills, *encoder.missing_flags, *(h.column for h in encoder.hinges)])
    )
    numbers = features.as_numbers(names).copy()
    for name, column in zip(names, numbers.T, strict=True):
        knots = np.unique([hinge.knot for hinge in encoder.hinges if hinge.column == name])
        _blur_numbers(column, fills.get(name), knots, minimum)
    categorical = {
        c.column: _blur_levels(features.as_coded(c.column), c.levels, minimum)
        for c in encoder.categories
    }
    return Features(names, numbers, categorical)


def _blur_numbers(column: Floats, fill: float | None, knots: Floats, minimum: int) -> None:
    present = ~np.isnan(column)
    if present.sum() < minimum:
        column[:] = np.nan
        return
    cells = column[present]
    cells[stand_out(cells, minimum)] = usual = np.median(cells)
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
