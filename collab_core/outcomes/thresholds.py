"""How a model would do if the positive class's score were raised or lowered."""

import numpy as np
from scipy.optimize import isotonic_regression

from collab_core.data.rows import Floats, Ints
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion

# Close together near 0, and far enough out for a forest's votes.
SHIFTS: Floats = 2 * np.sinh(np.arange(-60, 61) * 0.075)
# For a histogram of margins with noise, which every further cell would add to.
FEW_SHIFTS: Floats = 2 * np.sinh(np.arange(-8, 9) * 0.25)
NO_CHANCE = -1e9  # the score of a class that a fit has never seen


def confusions(
    classes: Classes, scores: Floats, truth: Ints, positive: str | None, shifts: Floats
) -> Ints:
    """A table of a Confusion's fields, with a line for each shift of the positive class's score."""
    margins, otherwise = classes.margins(scores, positive)
    is_positive = (truth == classes.place(positive)) & (positive in classes.names)
    otherwise_right = ~is_positive & (otherwise == truth)
    hits, alarms, spoiled = (
        np.searchsorted(np.sort(-margins[rows]), shifts)
        for rows in (is_positive, ~is_positive, otherwise_right)
    )
    rows, positives = len(truth), int(is_positive.sum())
    mistakes = rows - hits - (otherwise_right.sum() - spoiled)
    return np.column_stack(np.broadcast_arrays(rows, mistakes, positives, positives - hits, alarms))


def confusions_from(counts: Floats, edges: Floats, rows: float, *, censored: bool = False) -> Ints:
    """The same table for SHIFTS, from a histogram of margins with a line for each kind of row.

    Counts with noise are first made to fit the rows. Between the edges they are interpolated.
    If the last kind is `censored`, it counts as positive wherever it is not called so.
    """
    counts = counts + (rows - counts.sum()) / counts.size
    running = np.array([isotonic_regression(its.cumsum()).x.clip(0) for its in counts])
    running *= rows / max(running[:, -1].sum(), 1e-9)
    outer = [edges[0] - 2, *edges, edges[-1] + 2]
    called = [(its[-1] - np.interp(-SHIFTS, outer, [0, *its])).round() for its in running]
    positives, otherwise_right = running[:2, -1].round()
    mistakes = rows - called[0] - (otherwise_right - called[1])
    positives = positives + censored * (running[-1, -1].round() - called[-1])
    columns = rows, mistakes, positives, positives - called[0], np.sum(called[1:], axis=0)
    return np.column_stack(np.broadcast_arrays(*columns)).clip(0, rows).astype(int)


def at_shift(table: Ints, index: int | None = None) -> Confusion:
    """One line of a table of `confusions`: by default the middle one, whose shift is 0."""
    return Confusion.of(table[len(table) // 2 if index is None else index].tolist())
