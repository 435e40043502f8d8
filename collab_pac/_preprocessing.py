"""Following a pipeline's fitted steps, to learn what each of its classifier's inputs is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from collab_core._errors import InputError
from collab_core._models.encoder import CategoryInput, Encoder, NumberInput

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)


@dataclass(frozen=True)
class Source:
    """slope * (a cell, whether it equals `level`, or whether it is missing) + offset."""

    column: str
    level: str | None = None
    is_flag: bool = False
    fill: Any = None
    slope: float = 1.0
    offset: float = 0.0

    @property
    def is_number(self) -> bool:
        return self.level is None and not self.is_flag


class Inputs:
    """An encoder, and for each of the classifier's inputs its place there, slope and offset."""

    def __init__(self, sources: Sequence[Source], *, fill_all: bool) -> None:
        def key(source: Source) -> object:
            if not source.is_number:
                return source.column if source.is_flag else (source.column, source.level)
            if source.fill is not None:
                return NumberInput(source.column, float(source.fill))
            # The original fails on a gap. Here it counts as whatever was scaled to 0.
            return NumberInput(source.column, -source.offset / source.slope if fill_all else None)

        keys = dict.fromkeys(map(key, sources))
        numbers = tuple(k for k in keys if isinstance(k, NumberInput))
        flags = tuple(k for k in keys if isinstance(k, str))
        levels: dict[str, list[str]] = {}
        for column, level in (k for k in keys if isinstance(k, tuple)):
            levels.setdefault(column, []).append(level)
        self.encoder = Encoder(
            numbers, flags, tuple(CategoryInput(c, (*v,)) for c, v in levels.items())
        )
        order = [*numbers, *flags, *((c, level) for c in levels for level in levels[c])]
        place = {k: i for i, k in enumerate(order)}
        self.places = np.array([place[key(source)] for source in sources])
        self.slopes = np.array([source.slope for source in sources])
        self.offsets = np.array([source.offset for source in sources])


def follow(steps: Sequence[Any], columns: Sequence[str]) -> list[Source]:
    sources = [Source(column) for column in columns]
    for step in steps:
        sources = _after(step, sources)
    return sources


def as_class(value: object) -> str:
    """As the reader spells it."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(value).removesuffix(".0") if is_whole else str(value).strip()


def unsupported(step: object) -> InputError:
    return InputError(
        f"This {type(step).__name__} cannot be converted. Use a linear classifier, a "
        "decision tree, a random forest, extra trees or histogram gradient boosting, after any of "
        "the scalers, SimpleImputer, OneHotEncoder and ColumnTransformer."
    )


def _after(step: Any, sources: list[Source]) -> list[Source]:
    if step in (None, "passthrough") or (isinstance(step, FunctionTransformer) and not step.func):
        return sources
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            sources = _after(inner, sources)
        return sources
    if isinstance(step, ColumnTransformer) and not step.transformer_weights:
        # scikit-learn has no public view of which columns each part was given.
        chosen = step._transformer_to_input_indices
        parts = [(part, chosen[name]) for name, part, _ in step.transformers_ if part != "drop"]
        return [s for part, at in parts if len(at) for s in _after(part, [sources[i] for i in at])]
    if isinstance(step, _SCALERS) and not getattr(step, "clip", False):
        return _scaled(step, sources)
    if isinstance(step, SimpleImputer) and (
        step.missing_values is None or step.missing_values != step.missing_values
    ):
        return _imputed(step, sources)
    if isinstance(step, OneHotEncoder) and step.min_frequency is None and not step.max_categories:
        return _one_hot(step, sources)
    raise unsupported(step)


def _scaled(scaler: Any, sources: list[Source]) -> list[Source]:
    if isinstance(scaler, MinMaxScaler):
        slopes, offsets = scaler.scale_, scaler.min_
    else:
        centres = (
            scaler.mean_
            if getattr(scaler, "with_mean", False)
            else getattr(scaler, "center_", None)
        )
        slopes = np.ones(len(sources)) if scaler.scale_ is None else 1 / scaler.scale_
        offsets = -slopes * (0 if centres is None else centres)
    return [
        replace(source, slope=source.slope * slope, offset=source.offset * slope + offset)
        for source, slope, offset in zip(sources, slopes, offsets, strict=True)
    ]


def _imputed(imputer: Any, sources: list[Source]) -> list[Source]:
    filled = []
    for source, fill in zip(sources, imputer.statistics_, strict=True):
        if fill != fill:  # a column that was empty is dropped
            continue
        raw = fill if isinstance(fill, str) else (fill - source.offset) / source.slope
        filled.append(
            replace(source, fill=raw) if source.is_number and source.fill is None else source
        )
    flagged = imputer.indicator_.features_ if imputer.add_indicator else []
    return filled + [Source(sources[i].column, is_flag=True) for i in flagged]


def _one_hot(encoder: Any, sources: list[Source]) -> list[Source]:
    dropped = [None] * len(sources) if encoder.drop_idx_ is None else encoder.drop_idx_
    indicators = []
    for source, levels, drop in zip(sources, encoder.categories_, dropped, strict=True):
        for i, level in enumerate(levels):
            # No cell is read as the text "nan", so a gap's own category is simply never on.
            name = "nan" if level is None else as_class(level)
            indicators += [Source(source.column, name)] * (i != drop)
    return indicators
