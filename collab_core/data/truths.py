"""Truth values, which are one thing however a program spells them."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from collab_core.base.spelling import fold
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded, Ints

# False, and then true. A model takes the first pair that its training rows use, or stand for.
SPELLINGS = [("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1")]
_MEANINGS = {text: meaning for pair in SPELLINGS for meaning, text in enumerate(pair)}
_NEITHER = {fold(NOT_AVAILABLE), "unknown", "not known", "unsure", "missing", "refused"}
_AMBIGUOUS = {"f", "n", "0"}  # alone, these may be a sex, a direction or a grade


def truth_of(text: str) -> int | None:
    return _MEANINGS.get(fold(text))


def are_truths(levels: Iterable[str]) -> bool:
    values = {fold(level) for level in levels} - _NEITHER
    return values <= _MEANINGS.keys() and bool(values - _AMBIGUOUS)


def one_spelling(levels: Collection[str]) -> dict[str, str]:
    """What each level becomes. Words such as yes and no stay, unless they are mixed with others."""
    used = [pair for pair in SPELLINGS if not set(pair).isdisjoint(map(fold, levels))]
    if not are_truths(levels) or (len(used) == 1 and used[0] not in SPELLINGS[:2]):
        return {level: level for level in levels}
    meanings = {level: truth_of(level) for level in levels}
    return {v: v if truth is None else SPELLINGS[0][truth] for v, truth in meanings.items()}


def in_one_spelling(column: Coded) -> Coded:
    levels = tuple(one_spelling(column.levels).values())
    return column if levels == column.levels else Coded(levels, column.codes).compact()


def places_in(levels: Sequence[str], column: Coded) -> Ints:
    """Each cell's place among a model's levels. If those are truths, any spelling has one."""
    if not are_truths(levels):
        return column.codes_in(levels)
    by_truth = {truth_of(v): place for place, v in enumerate(levels) if truth_of(v) is not None}
    exact = {level: place for place, level in enumerate(levels)}
    places = [exact.get(v, by_truth.get(truth_of(v), MISSING_CODE)) for v in column.levels]
    return np.array([*places, MISSING_CODE])[column.codes]
