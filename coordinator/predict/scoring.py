"""Scoring a new table with a saved model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.data.formats import UNKNOWN, ColumnFormat
from collab_core.data.letter_case import LetterCase
from collab_core.data.moments import Moment
from collab_core.data.rows import NOT_AVAILABLE, Bools, Coded, Features, Floats, Ints
from collab_core.models.model import Model
from collab_core.outcomes.numbers import Numbers
from collab_core.tables.codebook.codebook import Codebook, read_codebook
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import features
from coordinator.predict.drift import drift, known_cells, near_spellings, unknown_values
from coordinator.predict.gaps import lost_inputs
from coordinator.predict.predictor import ANY_SITE, Predictor
from coordinator.predict.readings import flags_in, most_gaps, shared_formats, usual_together

_VALUE = re.compile(r"[-+]?[\d.,/: -]*\d")


@dataclass(frozen=True)
class Predictions:
    """For each row: its class and, if asked for, its probability of each of the model's classes.

    For a number there are no classes, and `numbers` has its outcome's `outputs`.
    """

    labels: list[str]
    probabilities: Floats | None
    numbers: Floats | None = field(default=None, kw_only=True)


def codebook_for(predictor: Predictor, options: ReadOptions) -> Codebook:
    """The one that is given, with the other spellings that the model knows for its columns."""
    given = read_codebook(options.codebook)
    names = {
        name: ColumnFormat(spellings=found.spellings)
        for name, found in shared_formats(predictor.readings.values()).items()
        if found.spellings
    }
    return replace(given, formats={**names, **given.formats})


def predict(
    predictor: Predictor,
    table: Table,
    site: str | None,
    sites: Coded | None,
    scored: Ints | None = None,
    *,
    probabilities: bool = False,
    allow_gaps: bool = False,
) -> Predictions:
    """For the `scored` rows, or else all, in order. They are all from `site`, or from `sites`."""
    scored = np.arange(len(table)) if scored is None else scored
    labels, outcome = np.full(len(table), "", dtype=object), predictor.outcome
    classes, numbers = outcome.names, None
    if isinstance(outcome, Numbers):
        numbers = np.zeros((len(table), len(outcome.outputs)))
    chances = np.zeros((len(table), len(classes))) if probabilities else None
    for name, rows, inputs in model_inputs(predictor, table, site, sites, scored):
        model = predictor.model_for(name)
        if not allow_gaps:
            _require_inputs(predictor, table, name, inputs)
        if numbers is not None and isinstance(model.outcome, Numbers):
            numbers[rows] = model.outcome.output(model.scores(inputs))
        else:
            labels[rows] = model.predict(inputs).texts()
        if chances is not None:
            cells = rows[:, None], np.array([classes.index(label) for label in model.outcome.names])
            chances[cells] = predictor.calibration_for(name).probabilities(model.scores(inputs))
    chances, numbers = (None if its is None else its[scored] for its in (chances, numbers))
    return Predictions(list(labels[scored]), chances, numbers=numbers)


def _require_inputs(predictor: Predictor, table: Table, site: str | None, inputs: Features) -> None:
    readings = [*predictor.readings.values()]
    own = predictor.readings.get(predictor.known_as(site) or "")
    trained = most_gaps([own] if own and own.known_gaps else readings)
    if lost := [*lost_inputs(predictor.model_for(site), inputs, trained, usual_together(readings))]:
        raise InputError(
            f"{table.name}{f' at {site}' if site else ''}: {listing(lost)} in training. The model "
            "leans on that, and its certificate does not cover such rows. Check the export, or "
            "add --allow-gaps."
        )


def model_inputs(
    predictor: Predictor, table: Table, site: str | None, sites: Coded | None, scored: Ints
) -> list[tuple[str | None, Ints, Features]]:
    """For each site's rows: its name, their places, and their cells as that site reads them."""
    where: dict[str | None, Ints] = {site: scored}
    if sites is not None:
        if site is not None:
            raise InputError("--site and --site-column both say where rows are from. Give one.")
        where = {name: scored[sites.codes[scored] == i] for i, name in enumerate(sites.levels)}
    models = {name: predictor.model_for(name) for name in where}
    named, certified = predictor.by_site if None in where else where, predictor.certified_at
    if uncertified := [repr(n) for n in named if n and fold(n) not in map(fold, certified)]:
        where_not = ANY_SITE if uncertified == [repr(ANY_SITE)] else listing(uncertified)
        table.warn(f"The model is not certified at {where_not}. Its report has any bounds there.")
    alike: dict[str, list[str | None]] = {}
    for name in where:
        key = repr(conventions(predictor, name)) if predictor.readings else ""
        alike.setdefault(key, []).append(name)
    found, unusable = [], []
    for names in alike.values():
        rows = np.sort(np.concatenate([where[name] for name in names]))
        its_models = {models[name] for name in names}
        inputs = _read(predictor, table, names, rows, its_models)
        unusable += rows[~_usable(inputs, its_models, predictor.case)].tolist()
        found += [(n, where[n], inputs[np.searchsorted(rows, where[n])]) for n in names]
    if unusable:
        table.warn(
            f"{table.name}: {len(unusable):,} row(s), first {table.sheet.place(min(unusable))}, "
            "have nothing that the model can use. They get the class of a row of gaps."
        )
    return found


def conventions(
    predictor: Predictor, site: str | None
) -> tuple[Mapping[str, ColumnFormat] | None, list[str], list[str]]:
    """The formats for a site's rows, the markers of gaps, and those that only some sites have."""
    known = predictor.known_as(site)
    sites = [known] if known else list(predictor.by_site)
    markers = [set(predictor.missing.get(name, ())) for name in sites]
    agreed = set.intersection(*markers)
    readings = [predictor.readings[name] for name in sites if name in predictor.readings]
    formats = shared_formats(readings) if readings else None
    for column, found in (formats or {}).items():
        spellings = Counter(text for texts in found.categories.values() for text in texts)
        if twice := [text for text, count in spellings.items() if count > 1]:
            raise InputError(
                f"In {column!r}, {twice[0]!r} means one category at one of the model's sites, and "
                "another elsewhere. Say where the rows are from, with --site or --site-column."
            )
    if formats is not None:  # a site whose column was empty leaves it to the others
        shared = shared_formats(predictor.readings.values())
        formats = {n: formats[n] if formats.get(n, UNKNOWN).content else shared[n] for n in shared}
    return formats, sorted(agreed), sorted(set.union(*markers) - agreed)


def _read(
    predictor: Predictor,
    table: Table,
    sites: Sequence[str | None],
    rows: Ints,
    models: set[Model],
) -> Features:
    formats, missing, disputed = conventions(
        predictor, sites[0] if predictor.readings or len(sites) == 1 else None
    )
    if disputed := [repr(text) for text in disputed if text not in table.options.missing]:
        table.warn(
            f"Only some sites read {listing(disputed)} as a gap. If this table does, add "
            "--missing, or name its --site."
        )
    kinds = dict(sorted(item for model in models for item in model.columns.items()))
    usual = {column: _usual(predictor, sites, column) for column in kinds}
    sizes = {c: math.hypot(ms[0].mean, ms[0].spread) for c, ms in usual.items() if ms}
    inputs = features(
        table, rows, kinds, formats, missing, sizes, flags_in(predictor.readings.values())
    )
    for column, cells in inputs.categorical.items():
        known = _levels(models, column)
        for row, meant in near_spellings(cells, known, predictor.case):
            table.warn(
                f"{table.name}, {table.sheet.place(int(rows[row]))}: {column!r} holds "
                f"{cells.levels[cells.codes[row]]!r}, which counts as missing. Is it {meant!r}?"
            )
        if known and (doubt := unknown_values(cells, known, predictor.case)):
            if (
                formats is not None
                and _are_values(cells.levels)
                and not any(map(_VALUE.search, known))
            ):
                raise InputError(
                    f"{table.name}: column {column!r} holds numbers, such as {cells.levels[0]!r}, "
                    f"where the model expects categories: {listing(map(repr, known), 5)}. Write "
                    "those, or join the codes to them in a --codebook."
                )
            table.warn(f"In {column!r}, {doubt}")
        elif any(column in reading.suppressed for reading in predictor.readings.values()):
            others = cells[~known_cells(cells, known, predictor.case)].compact().levels
            if others := tuple(repr(level) for level in others if level.upper() != NOT_AVAILABLE):
                table.warn(
                    f"In {column!r}, the model was never trained on {listing(others)}, perhaps for "
                    "being too rare for the sites' floors. They count as any other rare value."
                )
    for column, values in zip(inputs.numeric, inputs.numbers.T, strict=True):
        if doubt := drift(values, usual[column], (formats or {}).get(column, UNKNOWN).content):
            table.warn(f"{column!r} {doubt}, and the certificate does not cover that.")
    return inputs


def _usual(predictor: Predictor, sites: Sequence[str | None], column: str) -> list[Moment]:
    """Where a column's values lay in training: at these sites if that is known, or else at all."""
    own = [predictor.readings.get(predictor.known_as(site) or "") for site in sites]
    known = [reading.usual[column] for reading in own if reading and column in reading.usual]
    everywhere = [r.usual[column] for r in predictor.readings.values() if column in r.usual]
    return known if len(known) == len(own) else everywhere


def _are_values(levels: Iterable[str]) -> bool:
    return all(_VALUE.fullmatch(level) or level.upper() == "NA" for level in levels)


def _levels(models: Iterable[Model], column: str) -> list[str]:
    return sorted({level for model in models for level in model.levels(column)})


def _usable(inputs: Features, models: set[Model], case: LetterCase) -> Bools:
    usable = np.asarray(~np.isnan(inputs.numbers).all(axis=1))
    for column, cells in inputs.categorical.items():
        known = _levels(models, column)  # a user's own estimator does not say which it knows
        usable |= known_cells(cells, known or cells.levels, case)
    return usable if inputs.numeric or inputs.categorical else ~usable
