"""Scoring a new table with a saved model."""

from pathlib import Path

import numpy as np

from collab_core._data import MISSING_CODE, Coded
from collab_core._errors import InputError, listing
from collab_core._tables.reader import Table
from collab_core._terminal import warn
from coordinator._predictor import Predictor

_MANY_UNSEEN = 0.25


def predict(saved: Path, path: Path, site: str | None, site_column: str | None) -> list[str]:
    """A label for each row, in the table's order."""
    if site is not None and site_column is not None:
        raise InputError("--site and --site-column both say where rows are from. Give only one.")
    predictor = Predictor.load(saved)
    table = Table.read(path, warn)
    if site_column is None:
        where = {site: np.arange(len(table))}
    else:
        sites = table.sites(site_column)
        where = {name: np.flatnonzero(sites.codes == i) for i, name in enumerate(sites.levels)}
    models = {name: predictor.model_for(name) for name in where}
    named = predictor.by_site if None in where else where
    if uncertified := [repr(name) for name in named if name not in predictor.certified_at]:
        warn(f"The model is not certified at {listing(uncertified)}.")
    if lines := table.skipped_lines:
        warn(
            f"{path}: {len(lines):,} empty row(s), first on line {lines[0]}, get no prediction. "
            "Remove them before lining the predictions up with the table."
        )
    kinds = {name: kind for m in models.values() for name, kind in m.columns.items()}
    features = table.features(kinds)
    for column, cells in features.categorical.items():
        known = sorted({level for model in models.values() for level in model.levels(column)})
        _warn_of_unknown_values(path, column, cells, known)
    labels = np.empty(len(table), dtype=object)
    for name, rows in where.items():
        labels[rows] = models[name].predict(features[rows]).texts()
    return list(labels)


def _warn_of_unknown_values(path: Path, column: str, cells: Coded, known: list[str]) -> None:
    """A few new values are normal. Many, or a known one in another case, suggest a bad export."""
    unseen = (cells.codes != MISSING_CODE) & (cells.codes_in(known) == MISSING_CODE)
    folded = {level.casefold() for level in known}
    strangers = sorted(cells[unseen].compact().levels, key=lambda v: v.casefold() not in folded)
    if strangers and (unseen.mean() > _MANY_UNSEEN or strangers[0].casefold() in folded):
        warn(
            f"{path}: {unseen.mean():.0%} of {column!r} is values that the model does not "
            f"know, such as {strangers[0]!r}, and they count as missing. "
            f"It knows {listing(map(repr, known), 5)}."
        )
