"""How a model would do if the positive class's score were raised or lowered."""

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Floats, Ints
from collab_core.protocol.metrics import Confusion

# Close together near 0, and far enough out for a forest's votes. node.proto fixes them.
SHIFTS: Floats = 2 * np.sinh(np.arange(-60, 61) * 0.075)


NO_CHANCE = -1e9  # the score of a class that a fit has never seen


def shifts_for(positive: str | None) -> Floats:
    return np.zeros(1) if positive is None else SHIFTS


def margins(scores: Floats, truth: Ints, positive: int) -> tuple[Floats, Bools, Bools]:
    """The shift above which each row is called positive, whether it is, and if it is else right."""
    others = scores.copy()
    own = np.full(len(scores), -np.inf)
    if positive != MISSING_CODE:
        own, others[:, positive] = scores[:, positive], -np.inf
    is_positive = (truth == positive) & (positive != MISSING_CODE)
    return others.max(axis=1) - own, is_positive, ~is_positive & (others.argmax(axis=1) == truth)


def confusions(scores: Floats, truth: Ints, positive: int, shifts: Floats) -> Ints:
    """A Confusion's fields for each shift. `positive` is MISSING_CODE if it has no score."""
    needed, is_positive, otherwise_right = margins(scores, truth, positive)
    hits, alarms, spoiled = (
        np.searchsorted(np.sort(needed[rows]), shifts)
        for rows in (is_positive, ~is_positive, otherwise_right)
    )
    rows, positives = len(truth), int(is_positive.sum())
    mistakes = rows - hits - (otherwise_right.sum() - spoiled)
    return np.column_stack(np.broadcast_arrays(rows, mistakes, positives, positives - hits, alarms))


def at_shift(table: Ints, index: int | None = None) -> Confusion:
    """One line of a table of `confusions`: by default the middle one, whose shift is 0."""
    return Confusion.of(table[len(table) // 2 if index is None else index].tolist())
