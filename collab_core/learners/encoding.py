"""Choosing a model's inputs, from its training rows alone."""

import zlib

import numpy as np

from collab_core.data.layout import MAX_LEVELS
from collab_core.data.rows import Features, Rows
from collab_core.data.truths import in_one_spelling
from collab_core.models.encoder import MAX_INPUTS, CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model

# A model is saved and sent to every site, so it must not quote a value seen in only a row or two.
MIN_LEVEL_ROWS = 3
_FOR_OTHER_INPUTS = 6  # of a number: itself, its gap and its bends
_LINEAR_LEVELS = 2_000  # in all, since a linear fit's time grows with the cube of its inputs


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
    room = max(0, MAX_INPUTS - _FOR_OTHER_INPUTS * len(features.numeric))
    levels = _commonest_levels(features, min(room, _LINEAR_LEVELS) if fill_missing else room)
    categories = [CategoryInput(name, kept) for name, kept in levels.items() if kept]
    return Encoder(tuple(numbers), tuple(flags), tuple(categories))


def ordered_by_content(encoder: Encoder, features: Features) -> Encoder:
    """Trees pick inputs at random by their place, which must not depend on the columns' names."""

    def numbers(column: str) -> int:
        return zlib.crc32(np.nan_to_num(features.as_numbers([column]), nan=np.inf).tobytes())

    def codes(category: CategoryInput) -> int:
        cells = category.places(features)
        return zlib.crc32(cells.astype(np.int32).tobytes())

    return Encoder(
        tuple(sorted(encoder.numbers, key=lambda number: numbers(number.column))),
        tuple(sorted(encoder.missing_flags, key=numbers)),
        tuple(sorted(encoder.categories, key=codes)),
    )


def commonest_class(rows: Rows) -> Model:
    """All that can be learned from one class, or from rows that look the same."""
    return Model.constant(rows.labels.levels[int(np.bincount(rows.labels.codes).argmax())])


def _commonest_levels(features: Features, room: int) -> dict[str, tuple[str, ...]]:
    """By column: those that tell rows apart, up to so many in all."""
    found: list[tuple[int, str, str]] = []
    for name, cells in features.categorical.items():
        column = in_one_spelling(cells)
        counts = column.counts()
        commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        useful = (i for i in commonest if MIN_LEVEL_ROWS <= counts[i] < len(column))
        found += [(-counts[i], name, column.levels[i]) for i in useful]
    levels: dict[str, list[str]] = {name: [] for name in features.categorical}
    for _, name, level in sorted(found)[:room]:
        levels[name].append(level)
    return {name: tuple(sorted(its)) for name, its in levels.items()}
