"""How a privately trained model does at each site, from noisy counts of its own training rows.

Noise keeps such a model from fitting its rows, so they flatter it little.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import Part, Shapes
from collab_core.protocol.sums.held_out import HeldOut
from collab_core.protocol.sums.leaves import SumLeaves, SumThresholds
from collab_core.protocol.sums.noisy import UNITS, NoisyLeafSums, NoisyMargins, NoisyQuery
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.thresholds import SHIFTS, at_shift
from collab_core.run.sums import TrainingSums
from collab_core.stats.calibrating import Offset, Scored

EDGES = (-4.0, -2.5, -1.5, -0.7, 0.0, 0.7, 1.4, 2.1, 2.8, 3.5, 4.5, 6.0)
_TYPICAL_VARIANCE = 0.1  # of whether a row is a mistake


@dataclass(frozen=True, eq=False)
class Judged:
    """One site's counts. `worth` is the share of its rows that exact ones would need."""

    held_out: HeldOut
    offset: Offset
    worth: float = 1.0
    overall: Confusion | None = None  # with less noise than the table's, at the plain threshold
    histogram: Ints | None = None


def judge(
    sums: TrainingSums,
    model: Model,
    budgets: Mapping[str, float],
    share: float,
    needs_thresholds: bool,
) -> Steps[dict[str, Judged]]:
    """It spends that share of each budget."""

    def ask(
        noisy: NoisyQuery, exact: SumQuery[Any], part: float
    ) -> Steps[tuple[dict[str, Any], dict[str, Any]]]:
        queries = {
            s: noisy.spending(part * share * budgets[s]) if s in budgets else exact
            for s in sums.spans
        }
        return queries, (yield from sums.each(queries))

    classes, thresholds = len(model.classes), SumThresholds(model, Part.ALL, sums.positive)
    whole = Shapes(Trees.from_nodes(np.zeros(classes), [Node()]))
    margins = NoisyMargins(model, 1, sums.positive, EDGES)
    asked, tables = yield from ask(margins, thresholds, 0.8 if needs_thresholds else 0.35)
    pulled, pulls = yield from ask(
        NoisyLeafSums(model, 1, whole, 1), SumLeaves(model, Part.ALL, whole), 0.2
    )
    counts: dict[str, Any] = {}
    if not needs_thresholds:
        asked, counts = yield from ask(NoisyMargins(model, 1), thresholds, 0.45)
    judged = {}
    for site in tables.keys() & pulls.keys():
        rows, offset = len(sums.spans[site]), _offset(pulled[site], pulls[site])
        if site not in budgets:
            judged[site] = Judged(tables[site], offset)
            continue
        table = table_of(tables[site].cells, rows, classes)
        variance = asked[site].scale ** 2 * max(1, len(asked[site].edges) / 2)
        judged[site] = Judged(
            HeldOut(table, at_shift(table).mistakes),
            offset,
            _TYPICAL_VARIANCE * rows / (_TYPICAL_VARIANCE * rows + variance),
            Confusion(rows, int(counts[site].cells[0])) if counts else None,
            tables[site].cells,
        )
    return dict(sorted(judged.items()))


def pooled_scores(sites: Collection[Judged]) -> Scored:
    """Histograms are added up before their cells are made to fit, which would bias each one."""
    parts = [Scored.from_table(s.held_out.table) for s in sites if s.histogram is None]
    if noisy := [site for site in sites if site.histogram is not None]:
        rows = sum(at_shift(site.held_out.table).rows for site in noisy)
        cells = np.sum([site.histogram for site in noisy if site.histogram is not None], axis=0)
        parts.append(Scored.from_table(table_of(cells, rows, 3)))
    return Scored.joined(parts)


def _offset(query: SumQuery[Any], reply: Any) -> Offset:
    """Newton's step from a sum over all the rows, for two classes."""
    if isinstance(query, NoisyLeafSums):
        above, below = query.sums(reply)[:, -1, 0]
        gradient, curvature = above - below, (above + below) / 2
        noise = 2 * (query.scale * query.clip / UNITS) ** 2
    else:
        gradient, curvature, noise = reply.gradients[0, -1], reply.hessians[0, -1], 0
    curvature = max(curvature, math.sqrt(noise), 1)
    return Offset(
        np.array([0, -gradient / curvature]), np.full(2, (curvature + noise) / curvature**2)
    )


def table_of(cells: Ints, rows: int, classes: int) -> Ints:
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
    edges = [EDGES[0] - 2, *EDGES, EDGES[-1] + 2]
    return np.interp(SHIFTS, edges, [0, *rising]), float(rising[-1])
