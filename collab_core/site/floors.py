"""Keeping a sum over a batch from holding a sum over a few of its rows.

A gradient has a sum for each class and input. If one row alone has a class, category or gap, that
sum is the row. So a batch is cleaned once, whatever is then asked of it, and each column by itself:
what is too rare is hidden with enough else that no total gives it back. No row is left out for its
features, and nothing rare is taken for something common, so the floors do not bias a model.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from collab_core.base.spelling import fold
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Features, Floats, Ints, Rows
from collab_core.data.seeds import generator
from collab_core.models.model import Model
from collab_core.protocol.queries import Floors
from collab_core.protocol.subgroups import over_the_floor

_DOMINANT = 0.9  # of a tail's sum of squares


class SiteFloors(Floors):
    """No part of a sum may cover fewer rows than the site's `--min-batch`."""

    def __init__(self, minimum: int, secret: int) -> None:
        self.minimum, self._secret = minimum, secret

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self._secret, purpose)


class BatchFloors(Floors):
    """The floors of one batch. `changed` are columns that no longer hold what was first summed."""

    def __init__(self, rows: Rows, minimum: int, changed: Collection[str] = ()) -> None:
        features, self.minimum = rows.features, minimum
        columns: dict[str, Floats | Coded] = {}
        suppressed, hidden = set(changed), set(changed)
        self._blurred: dict[str, Bools] = {}  # rows that look like gaps, and mostly are none
        for name, cells in zip(features.numeric, features.numbers.T, strict=True):
            clean = None if name in changed else _clean_numbers(cells, minimum)
            columns[name] = np.full(len(cells), np.nan) if clean is None else clean
            hidden |= {name} if clean is None else set()
        for name, coded in features.categorical.items():
            columns[name] = kept = _clean_levels(
                coded, len(coded) + 1 if name in changed else minimum
            )
            if (kept.codes == MISSING_CODE).sum() > (coded.codes == MISSING_CODE).sum():
                (suppressed if kept.levels else hidden).add(name)
                if kept.levels and (coded.codes == MISSING_CODE).sum() < minimum:
                    self._blurred[name] = kept.codes == MISSING_CODE
        self.suppressed, self.hidden = suppressed | hidden, hidden
        self._rows = Rows(
            Features.from_columns(columns, len(rows)), joined_spellings(rows.labels, minimum)
        )
        self._bends = cache(self._bends_of)

    def cleaned(self, rows: Rows) -> Rows:
        return self._rows

    def inputs(self, rows: Rows, model: Model, centre: Floats) -> Floats:
        spell, encoder = fold if model.caseless else str, model.exact.encoder
        features = self._rows.features.folded() if model.caseless else self._rows.features
        inputs = encoder.encode(features).copy()
        for i, hinge in enumerate(encoder.hinges, encoder.width - len(encoder.hinges)):
            if hinge.column in features.numeric:
                place = features.numeric.index(hinge.column)
                inputs[:, i] = _hinge(features.numbers[:, place], hinge.knot, self._bends(place))
        # As gaps, these would tell a fit which sites are small. They get the usual mix of the
        # levels that the batch does not show.
        for name, is_blurred in self._blurred.items():
            is_level = [column == spell(name) for column, _ in encoder.names]
            mix = centre.clip(0) * is_level * ~inputs.any(axis=0)
            inputs[is_blurred] += mix / max(mix.sum(), 1e-12)
        hidden = set(map(spell, self.hidden))
        is_hidden = [column in hidden for column, _ in encoder.names]
        return np.where(is_hidden, centre, inputs)

    def _bends_of(self, place: int) -> Floats:
        """Values with a floor of cells between each and the next, and beyond both ends."""
        cells = self._rows.features.numbers[:, place]
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        bends, since = [], 0
        for value, count in zip(values.tolist(), counts.tolist(), strict=True):
            if (since := since + count) >= self.minimum:
                bends.append(value)
                since = 0
        return np.array(bends)


def joined_spellings(column: Coded, minimum: int) -> Coded:
    """A rare spelling of a value becomes its commonest one."""
    counts, usual = column.counts(), {fold(level): level for level in column.respelled().levels}
    levels = (
        v if n >= minimum else usual.get(fold(v), v)
        for v, n in zip(column.levels, counts, strict=True)
    )
    return Coded(tuple(levels), column.codes).compact()


def summable_rows(labels: Coded, minimum: int) -> Ints:
    return over_the_floor(joined_spellings(labels, minimum), minimum)


def _clean_numbers(cells: Floats, minimum: int) -> Floats | None:
    """None where a few cells stand out from a value that all the others share, or from gaps."""
    is_gap = np.isnan(cells)
    if is_gap.all():
        return cells
    usual = np.median(cells[~is_gap])
    differing = np.count_nonzero(cells[~is_gap] != usual)
    if (
        (~is_gap).sum() < minimum
        or 0 < differing < minimum
        or _has_a_rare_value(cells[~is_gap], minimum)
    ):
        return None
    cells = -_tamed(-_tamed(cells, minimum), minimum)
    return cells if is_gap.sum() >= minimum else np.where(is_gap, usual, cells)


def _tamed(cells: Floats, minimum: int) -> Floats:
    """A cell so high that a sum over the upper tail would be its row's own becomes the next one."""
    tail = np.sort(cells[~np.isnan(cells)])[-minimum:]
    for top in range(len(tail) - 1, 0, -1):
        squares = (tail[: top + 1] - tail[0]) ** 2
        if squares[-1] <= _DOMINANT * squares.sum():
            break
        cells = np.minimum(cells, tail[top - 1])
    return cells


def _has_a_rare_value(cells: Floats, minimum: int) -> bool:
    """With up to three values, a count, a sum and a sum of squares give each one's rows."""
    counts = np.unique(cells, return_counts=True)[1]
    return bool(len(counts) <= 3 and counts.min() < minimum)


def _clean_levels(column: Coded, minimum: int) -> Coded:
    """Rare levels join the gaps. If those are still few, so does the rarest of the other levels."""
    column = joined_spellings(column, minimum)
    counts = column.counts()
    is_kept = counts >= minimum
    if 0 < len(column) - counts[is_kept].sum() < minimum and is_kept.any():
        is_kept[np.where(is_kept, counts, len(column) + 1).argmin()] = False
    levels = tuple(level for level, kept in zip(column.levels, is_kept, strict=True) if kept)
    return Coded(levels, column.codes_in(levels))


def _hinge(cells: Floats, knot: float, bends: Floats) -> Floats:
    """The hinge as a line through the batch's own bends.

    Otherwise hinges at close knots, in one reply or in several, would pick out the rows between.
    """
    if len(bends) < 2:
        return np.zeros(len(cells))
    heights = np.maximum(bends - knot, 0)
    slopes = np.diff(heights) / np.diff(bends)
    beyond = slopes[0] * np.minimum(cells - bends[0], 0) + slopes[-1] * np.maximum(
        cells - bends[-1], 0
    )
    return np.asarray(np.nan_to_num(np.interp(cells, bends, heights) + beyond))
