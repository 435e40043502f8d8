"""Scoring a new table with a saved model."""

from collections.abc import Callable

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.cli.output import warn
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded
from collab_core.tables.options import DEFAULTS, ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.sources import Location
from coordinator.results.predictor import ANY_SITE, Predictor

_MANY_UNSEEN = 0.25


def predict_file(
    predictor: Predictor,
    location: Location,
    site: str | None,
    site_column: str | None,
    options: ReadOptions = DEFAULTS,
    warn: Callable[[str], None] = warn,
) -> list[str]:
    columns = {name for model in predictor.by_site.values() for name in model.columns}
    options = predictor.read_as_certified(options, site, warn)
    table = Table.read(location, warn, options, [*columns, site_column])
    if lines := table.sheet.skipped_lines:
        warn(
            f"{table.name}: {len(lines):,} empty row(s), first on line {lines[0]}, get no "
            "prediction. Remove them before lining the predictions up with the table."
        )
    return predict(predictor, table, site, table.sites(site_column) if site_column else None, warn)


def predict(
    predictor: Predictor,
    table: Table,
    site: str | None,
    sites: Coded | None,
    warn: Callable[[str], None],
) -> list[str]:
    """A label for each row, in the table's order. Rows are all from `site`, or from `sites`."""
    where = {site: np.arange(len(table))}
    if sites is not None:
        if site is not None:
            raise InputError("--site and --site-column both say where rows are from. Give one.")
        where = {name: np.flatnonzero(sites.codes == i) for i, name in enumerate(sites.levels)}
    models = {name: predictor.model_for(name) for name in where}
    named, certified = predictor.by_site if None in where else where, predictor.certified_at
    if uncertified := [repr(n) for n in named if n and fold(n) not in map(fold, certified)]:
        where_not = ANY_SITE if uncertified == [repr(ANY_SITE)] else listing(uncertified)
        warn(f"The model is not certified at {where_not}.")
    distinct = set(models.values())
    features = table.features({name: kind for m in distinct for name, kind in m.columns.items()})
    for column, cells in features.categorical.items():
        known = sorted({level for model in distinct for level in model.levels(column)})
        caseless = all(model.caseless for model in distinct)
        if known and (doubt := _unknown_values(cells, known, caseless)):
            warn(f"In {column!r}, {doubt}")
    labels = np.empty(len(table), dtype=object)
    for name, rows in where.items():
        labels[rows] = models[name].predict(features[rows]).texts()
    return list(labels)


def _unknown_values(cells: Coded, known: list[str], caseless: bool) -> str | None:
    """A few new values are normal. Many, or a known one in another case, suggest a bad export."""
    folded = sorted({fold(level) for level in known})
    expected = [*(folded if caseless else known), NOT_AVAILABLE, fold(NOT_AVAILABLE)]
    codes = (cells.folded() if caseless else cells).codes_in(expected)
    unseen = (cells.codes != MISSING_CODE) & (codes == MISSING_CODE)
    strangers = sorted(cells[unseen].compact().levels, key=lambda v: fold(v) not in folded)
    if not strangers or (unseen.mean() <= _MANY_UNSEEN and fold(strangers[0]) not in folded):
        return None
    return (
        f"{unseen.mean():.0%} of the cells are values that the model does not know, such as "
        f"{strangers[0]!r}, and they count as missing. It knows {listing(map(repr, known), 5)}."
    )
