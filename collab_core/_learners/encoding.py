"""Choosing a model's inputs, from its training rows alone."""

import numpy as np

from collab_core._data import MISSING_CODE, Coded, Features, Rows
from collab_core._models.encoder import CategoryInput, Encoder, NumberInput
from collab_core._models.model import Model

_MAX_LEVELS = 256
# A model is saved and sent to every site, so it must not quote a value seen in only a row or two.
_MIN_LEVEL_ROWS = 3


def fit_encoder(features: Features, *, fill_missing: bool) -> Encoder:
    """Keep the columns and levels that could tell these rows apart."""
    numbers, flags = [], []
    for name, column in zip(features.numeric, features.numbers.T, strict=True):
        present = column[~np.isnan(column)]
        if len(present) and present.min() < present.max():
            numbers.append(NumberInput(name, float(present.mean()) if fill_missing else None))
            needs_flag = fill_missing  # an input that stays missing is its own flag
        else:
            needs_flag = True
        if needs_flag and 0 < len(present) < len(column):
            flags.append(name)
    levels = {name: _useful_levels(column) for name, column in features.categorical.items()}
    categories = [CategoryInput(name, kept) for name, kept in levels.items() if kept]
    return Encoder(tuple(numbers), tuple(flags), tuple(categories))


def commonest_class(rows: Rows) -> Model:
    """All that can be learned from one class, or from rows that look the same."""
    return Model.constant(rows.labels.levels[int(np.bincount(rows.labels.codes).argmax())])


def _useful_levels(column: Coded) -> tuple[str, ...]:
    counts = np.bincount(column.codes[column.codes != MISSING_CODE], minlength=len(column.levels))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return tuple(
        sorted(column.levels[i] for i in commonest if _MIN_LEVEL_ROWS <= counts[i] < len(column))
    )
