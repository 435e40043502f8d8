"""How a privately trained model does at each site, from noisy counts of its own training rows.

Noise keeps such a model from fitting its rows, so they flatter it little.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import Part
from collab_core.protocol.sums.held_out import HeldOut
from collab_core.protocol.sums.leaves import SumThresholds
from collab_core.protocol.sums.noisy import NoisyMargins
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.thresholds import SHIFTS, at_shift
from collab_core.run.sums import TrainingSums

_EDGES = (-4.0, -2.5, -1.5, -0.7, 0.0, 0.7, 1.4, 2.1, 2.8, 3.5, 4.5, 6.0)
_TYPICAL_VARIANCE = 0.1  # of whether a row is a mistake


def held_out(
    sums: TrainingSums, model: Model, budgets: Mapping[str, float], share: float
) -> Steps[tuple[dict[str, HeldOut], dict[str, float]]]:
    """Each site's table, and the share of its rows that exact counts would need to tell as much."""
    noisy = NoisyMargins(model, 1, sums.positive, _EDGES if sums.positive else ())
    exact = SumThresholds(model, Part.ALL, sums.positive)
    queries: dict[str, SumQuery[Any]] = {
        site: noisy.spending(share * budgets[site]) if site in budgets else exact
        for site in sums.spans
    }
    tables, worth = {}, {}
    for site, reply in (yield from sums.each(queries)).items():
        query, rows = queries[site], len(sums.spans[site])
        if not isinstance(query, NoisyMargins):
            tables[site], worth[site] = reply, 1.0
            continue
        table = (
            _table(reply.cells, rows, len(model.classes))
            if sums.positive
            else np.array([[rows, reply.cells[0].clip(0, rows), 0, 0, 0]])
        )
        tables[site] = HeldOut(table, at_shift(table).mistakes)
        variance = query.scale**2 * max(1, len(query.edges) / 2)
        worth[site] = _TYPICAL_VARIANCE * rows / (_TYPICAL_VARIANCE * rows + variance)
    return tables, worth


def _table(cells: Ints, rows: int, classes: int) -> Ints:
    """As `confusions` gives it, between the histogram's edges."""
    bins = cells.reshape(3, -1).astype(float)
    bins[2] *= classes > 2  # with two, a row that is not positive is otherwise right
    bins[:2] += (rows - bins.sum()) / bins[:2].size
    (hits, spoiled, others), (positives, right, _) = zip(*map(_called_positive, bins), strict=True)
    positives = min(positives, rows)
    mistakes = rows - hits - (right - spoiled)
    columns = (
        rows,
        mistakes,
        positives,
        positives - hits,
        (spoiled + others).clip(0, rows - positives),
    )
    return np.column_stack(np.broadcast_arrays(*columns)).round().clip(0, rows).astype(int)


def _called_positive(bins: Floats) -> tuple[Floats, float]:
    """At each shift, and in all."""
    rising = isotonic_regression(bins.cumsum()).x.clip(0)
    edges = [_EDGES[0] - 2, *_EDGES, _EDGES[-1] + 2]
    return np.interp(SHIFTS, edges, [0, *rising]), float(rising[-1])
