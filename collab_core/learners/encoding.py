"""Choosing a model's inputs, from its training rows alone."""

import zlib

import numpy as np

from collab_core.data.layout import MAX_LEVELS
from collab_core.data.rows import Coded, Features, Rows
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model

# A model is saved and sent to every site, so it must not quote a value seen in only a row or two.
MIN_LEVEL_ROWS = 3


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


def ordered_by_content(encoder: Encoder, features: Features) -> Encoder:
    """Trees pick inputs at random by their place, which must not depend on the columns' names."""

    def numbers(column: str) -> int:
        return zlib.crc32(np.nan_to_num(features.as_numbers([column]), nan=np.inf).tobytes())

    def codes(category: CategoryInput) -> int:
        cells = features.as_coded(category.column).codes_in(category.levels)
        return zlib.crc32(cells.astype(np.int32).tobytes())

    return Encoder(
        tuple(sorted(encoder.numbers, key=lambda number: numbers(number.column))),
        tuple(sorted(encoder.missing_flags, key=numbers)),
        tuple(sorted(encoder.categories, key=codes)),
    )


def commonest_class(rows: Rows) -> Model:
    """All that can be learned from one class, or from rows that look the same."""
    return Model.constant(rows.labels.levels[int(np.bincount(rows.labels.codes).argmax())])


def _useful_levels(column: Coded) -> tuple[str, ...]:
    counts = column.counts()
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return tuple(
        sorted(column.levels[i] for i in commonest if MIN_LEVEL_ROWS <= counts[i] < len(column))
    )
