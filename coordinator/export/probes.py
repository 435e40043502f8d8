"""Rows made from a model alone, on which an export would go wrong if it could."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from collab_core.base.spelling import fold
from collab_core.data.formats import Content, DateOrder
from collab_core.data.rows import Floats
from collab_core.learners.trees.steps import GAPS_ONLY
from collab_core.models.encoder import NumberInput
from collab_core.models.rules import LEAF, Trees
from collab_core.tables.cells.dates import parse_dates
from collab_core.tables.cells.notation import parse_times
from collab_core.tables.reader import Table
from coordinator.export.columns import DAYS, CategoryColumn, NumberColumn, inputs_of
from coordinator.export.site_model import SiteModel
from coordinator.predict.scoring import Predictions, model_inputs, predict

_MIXED_ROWS = 500  # at least; there are more if a column has more spellings
_SPLITS = 500  # at most so many are tried at their threshold, just below it and just above
_LARGEST = 1e99  # `predict` refuses more
_DATE_FORMS = ("%F", "%F %T", "%FT%T%.3fZ", "%F %R+01", "%F %T-03:30")
_MAX_HOURS = 1e6


@dataclass(frozen=True)
class Probes:
    """The same rows as `predict` takes them, and with dates and times as numbers."""

    written: pl.DataFrame
    numeric: pl.DataFrame
    expected: Predictions


def probes_for(found: SiteModel) -> Probes:
    rng, landmarks = np.random.default_rng(0), _landmarks(found)
    choices: dict[str, Sequence[Any]] = {
        key: _numbers(column, landmarks[key], rng)
        if isinstance(column, NumberColumn)
        else _texts(column)
        for key, column in found.columns.items()
    }
    rows = max([_MIXED_ROWS, *map(len, choices.values())])
    cells = {
        key: [own[i % len(own)] for i in rng.permutation(rows)] for key, own in choices.items()
    }
    if any(isinstance(voter.rule, Trees) for voter in found.voters) and cells:
        _add_rows_at_splits(found, cells, rng)
    written, numeric = _frames(found, cells)
    has_chances = found.calibration is not None
    expected = predict(
        found.predictor,
        _table(written),
        found.site,
        None,
        probabilities=has_chances,
        allow_gaps=True,
    )
    return Probes(written, numeric, expected)


def _landmarks(found: SiteModel) -> defaultdict[str, list[float]]:
    """For each numeric column, the values at which the model changes or which it found usual."""
    marks: defaultdict[str, list[float]] = defaultdict(list)
    for voter in found.voters:
        for hinge in voter.encoder.hinges:
            marks[hinge.column].append(hinge.knot)
        for i, number in enumerate(voter.encoder.numbers):
            if number.fill is not None:
                marks[number.column].append(number.fill)
            if isinstance(voter.rule, Trees):
                marks[number.column] += voter.rule.value[voter.rule.feature == i].tolist()
    return marks


def _numbers(column: NumberColumn, marks: list[float], rng: np.random.Generator) -> list[float]:
    some = rng.permutation(np.unique(marks or [0.0]))[: _MIXED_ROWS // 5]
    at = np.clip([*some, *(column.clipped_to or ()), *column.gap_numbers], -_LARGEST, _LARGEST)
    near = at + rng.normal(size=(3, len(at))) * (np.abs(at) + 1) * [[1e-9], [0.05], [0.5]]
    gaps = [np.nan] * (1 + len(at) // 3)
    return [*at.tolist(), *near.ravel().tolist(), *gaps]


def _texts(column: CategoryColumn) -> list[str | None]:
    texts: list[str | None] = [None, "no level of this model", *column.gap_texts]
    for text in column.spellings:
        texts += [text, text.upper(), text.lower(), f" {text.replace(' ', '  ')}\t", f"{text}x"]
        if fold(text).lstrip("-").isdecimal():
            texts += [fold(text), f"{fold(text)}.00", f"{fold(text)}0"]
    return texts


def _add_rows_at_splits(
    found: SiteModel, cells: dict[str, list[Any]], rng: np.random.Generator
) -> None:
    """Copies of rows, each moved to the threshold of a split that the row reaches."""
    table = _table(_frames(found, cells)[0])
    ((_, _, read),) = model_inputs(found.predictor, table, found.site, None, np.arange(len(table)))
    read = found.model.case.features(read)
    for voter in found.voters:
        trees, inputs = voter.rule, inputs_of(voter.encoder)
        if not isinstance(trees, Trees) or not len(trees.roots):
            continue
        rows = rng.integers(len(read), size=1 + _SPLITS // len(found.voters))
        for row, values in zip(rows.tolist(), voter.inputs(read[rows]), strict=True):
            path = _path(trees, rng.choice(trees.roots), values)
            path = [n for n in path if trees.value[n] > GAPS_ONLY]  # no number is near that cut
            if splits := [n for n in path if isinstance(inputs[trees.feature[n]], NumberInput)]:
                node = rng.choice(splits)
                moved, cut = inputs[trees.feature[node]].column, trees.value[node]
                around = [np.nextafter(cut, -np.inf), cut, np.nextafter(cut, np.inf)]
                for key, own in cells.items():
                    own += around if key == moved else [own[row]] * len(around)


def _path(trees: Trees, node: int, values: Floats) -> list[int]:
    path = []
    while trees.feature[node] != LEAF:
        path.append(node)
        value = values[trees.feature[node]]
        left = trees.missing_goes_left[node] if np.isnan(value) else value <= trees.value[node]
        node = trees.left[node] if left else trees.right[node]
    return path


def _frames(found: SiteModel, cells: dict[str, list[Any]]) -> tuple[pl.DataFrame, pl.DataFrame]:
    pairs = [
        _forms(pl.Series(column.name, cells[key], pl.Float64).fill_nan(None), column.content)
        if isinstance(column, NumberColumn)
        else (pl.Series(column.name, cells[key], pl.String),) * 2
        for key, column in found.columns.items()
    ] or [(pl.Series("rows", [0.0, 1.0]),) * 2]
    return pl.DataFrame([pair[0] for pair in pairs]), pl.DataFrame([pair[1] for pair in pairs])


def _forms(values: pl.Series, content: Content) -> tuple[pl.Series, pl.Series]:
    """As written, and as numbers."""
    if content is Content.DATE:
        moments = pl.from_epoch(
            (values.clip(DAYS[0] + 1, DAYS[1] - 1) * 86_400).round().cast(pl.Int64), "s"
        )
        forms = [moments.dt.to_string(form) for form in _DATE_FORMS]
        written = pl.Series(
            values.name, [forms[i % len(forms)][i] for i in range(len(values))], pl.String
        )
        return written, parse_dates(written, DateOrder.DMY).alias(values.name)
    if content is Content.TIME:
        minutes = (values.clip(0, _MAX_HOURS) * 60).round().cast(pl.Int64)
        clock = [None if m is None else f"{m // 60}:{m % 60:02}" for m in minutes]
        written = pl.Series(values.name, clock, pl.String)
        return written, parse_times(written).alias(values.name)
    return (values.clip(-_LARGEST, _LARGEST),) * 2


def _table(frame: pl.DataFrame) -> Table:
    return Table(frame, "The rows that check the export", warn=lambda _: None)
