"""How many rows a site's batches need, by its columns and by how rare its classes are."""

import math

import numpy as np

from collab_core.data.rows import Rows
from collab_core.protocol.sums.query import ROWS_AN_INPUT

CELLS_A_NUMBER = 2  # over a ledger's life, for each number that is sent about some rows
_SURE = 2.5  # standard deviations by which a class should clear the floor
_GRID = 1.25  # sizes are its powers, so that a size says little of a prevalence
_OLDER_FIT = 20  # gradients for which an older coordinator's first fit should have room


def batch_rows(table: Rows, minimum: int, size: int | None) -> int:
    """`table` is a site's rows, or some like them. `size` is how many it has."""
    shares = np.sort(table.labels.respelled().counts())[::-1] / len(table)
    second = shares[:2][-1]
    typical = min(second, shares[shares >= 1 / (2 * len(shares))][-1])
    for_classes = (minimum + _SURE * math.sqrt(minimum)) / typical
    if size is not None:  # a small table makes do with its two commonest classes
        for_classes = min(for_classes, max(size / 3, 1.2 * minimum / second))
    rows = max(for_classes, ROWS_AN_INPUT * _inputs(table, minimum, for_classes))
    return _rounded(max(rows, ROWS_AN_INPUT * _inputs(table, minimum, rows)), minimum)


def older_block(table: Rows, minimum: int, batch: int, size: int | None) -> int:
    """The step in which a coordinator that knows no batches should plan."""
    inputs, classes = _inputs(table, minimum, batch), len(table.labels.respelled().levels)
    numbers = inputs**2 / 2 + _OLDER_FIT * inputs * (1 if classes == 2 else classes)
    cells = len(table.features.numeric) + len(table.features.categorical) + 1
    roomy = min(CELLS_A_NUMBER * numbers / cells, (size or math.inf) / 6)
    return max(batch, _rounded(roomy, minimum))


def _inputs(table: Rows, minimum: int, rows: float) -> int:
    """Of a linear model, that a batch of so many rows would show."""
    features, fewest = table.features, minimum / 2 * len(table) / rows
    gaps = np.isnan(features.numbers).sum(axis=0) >= fewest
    levels = sum(int((column.counts() >= fewest).sum()) for column in features.categorical.values())
    return 1 + len(features.numeric) + int(gaps.sum()) + levels


def _rounded(rows: float, minimum: int) -> int:
    return math.ceil(_GRID ** math.ceil(math.log(max(1, rows), _GRID)) / minimum) * minimum
