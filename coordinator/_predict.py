"""Scoring a new table with a saved model."""

from pathlib import Path

import numpy as np

from collab_core._errors import InputError, listing
from collab_core._tables.reader import Table
from collab_core._terminal import warn
from coordinator._predictor import Predictor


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
    if strangers := [repr(s) for s in where if s is not None and s not in predictor.by_site]:
        warn(f"The model was not tested at {listing(strangers)}, so no guarantee holds there.")
    kinds = {name: kind for m in models.values() for name, kind in m.encoder.columns.items()}
    features = table.features(kinds)
    labels = np.empty(len(table), dtype=object)
    for name, rows in where.items():
        labels[rows] = models[name].predict(features[rows]).texts()
    return list(labels)
