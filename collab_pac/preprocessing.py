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

from collab_core.base.errors import InputError
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)


@dataclass(frozen=True)
class InputOrigin:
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

    def __init__(self, origins: Sequence[InputOrigin], *, fill_all: bool) -> None:
        def key(origin: InputOrigin) -> object:
            if not origin.is_number:
                return origin.column if origin.is_flag else (origin.column, origin.level)
            if origin.fill is not None:
                return NumberInput(origin.column, float(origin.fill))
            # The original fails on a gap. Here it counts as whatever was scaled to 0.
            return NumberInput(origin.column, -origin.offset / origin.slope if fill_all else None)

        keys = dict.fromkeys(map(key, origins))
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
        self.places = np.array([place[key(origin)] for origin in origins])
        self.slopes = np.array([origin.slope for origin in origins])
        self.offsets = np.array([origin.offset for origin in origins])


def follow(steps: Sequence[Any], columns: Sequence[str]) -> list[InputOrigin]:
    origins = [InputOrigin(column) for column in columns]
    for step in steps:
        origins = _after(step, origins)
    return origins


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


def _after(step: Any, origins: list[InputOrigin]) -> list[InputOrigin]:
    if step in (None, "passthrough") or (isinstance(step, FunctionTransformer) and not step.func):
        return origins
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            origins = _after(inner, origins)
        return origins
    if isinstance(step, ColumnTransformer) and not step.transformer_weights:
        # scikit-learn has no public view of which columns each part was given.
        chosen = step._transformer_to_input_indices
        parts = [(part, chosen[name]) for name, part, _ in step.transformers_ if part != "drop"]
        return [s for part, at in parts if len(at) for s in _after(part, [origins[i] for i in at])]
    if isinstance(step, _SCALERS) and not getattr(step, "clip", False):
        return _scaled(step, origins)
    if isinstance(step, SimpleImputer) and (
        step.missing_values is None or step.missing_values != step.missing_values
    ):
        return _imputed(step, origins)
    if isinstance(step, OneHotEncoder) and step.min_frequency is None and not step.max_categories:
        return _one_hot(step, origins)
    raise unsupported(step)


def _scaled(scaler: Any, origins: list[InputOrigin]) -> list[InputOrigin]:
    if isinstance(scaler, MinMaxScaler):
        slopes, offsets = scaler.scale_, scaler.min_
    else:
        centres = (
            scaler.mean_
            if getattr(scaler, "with_mean", False)
            else getattr(scaler, "center_", None)
        )
        slopes = np.ones(len(origins)) if scaler.scale_ is None else 1 / scaler.scale_
        offsets = -slopes * (0 if centres is None else centres)
    return [
        replace(origin, slope=origin.slope * slope, offset=origin.offset * slope + offset)
        for origin, slope, offset in zip(origins, slopes, offsets, strict=True)
    ]


def _imputed(imputer: Any, origins: list[InputOrigin]) -> list[InputOrigin]:
    filled = []
    for origin, fill in zip(origins, imputer.statistics_, strict=True):
        if fill != fill:  # a column that was empty is dropped
            continue
        raw = fill if isinstance(fill, str) else (fill - origin.offset) / origin.slope
        filled.append(
            replace(origin, fill=raw) if origin.is_number and origin.fill is None else origin
        )
    flagged = imputer.indicator_.features_ if imputer.add_indicator else []
    return filled + [InputOrigin(origins[i].column, is_flag=True) for i in flagged]


def _one_hot(encoder: Any, origins: list[InputOrigin]) -> list[InputOrigin]:
    dropped = [None] * len(origins) if encoder.drop_idx_ is None else encoder.drop_idx_
    indicators = []
    for origin, levels, drop in zip(origins, encoder.categories_, dropped, strict=True):
        for i, level in enumerate(levels):
            # No cell is read as the text "nan", so a gap's own category is simply never on.
            name = "nan" if level is None else as_class(level)
            if i != drop:
                indicators.append(InputOrigin(origin.column, name))
    return indicators
