"""A saved or fitted model, for predicting."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.base.options import Given
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.numbers import Intervals
from collab_core.tables.cells.cells import coded
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import Location
from collab_pac import keywords
from collab_pac.frames import as_series, as_table, warn
from collab_pac.keywords import takes
from coordinator.predict.lines import predict_file
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.predict.scoring import Predictions, codebook_for, predict
from coordinator.study import folder as run_folder


class Model:
    """A run's model, for every site. Get one from a result, from `load` or from `convert`."""

    def __init__(self, predictor: Predictor, origin: Origin | None = None) -> None:
        self._predictor, self._origin = predictor, origin or Origin()

    @property
    def sha256(self) -> str | None:
        """None for your own estimator, which is code and has no hash."""
        return self._predictor.sha256 if self._predictor.is_data else None

    @property
    def certified_at(self) -> tuple[str, ...]:
        return self._predictor.certified_at

    @property
    def classes(self) -> tuple[str, ...]:
        outcome = self._predictor.outcome
        return outcome.names if isinstance(outcome, Classes) else ()

    @takes(keywords.Predict)
    def predict(
        self, table: Any, *, site: Any = None, site_column: str | None = None, **reading: Any
    ) -> NDArray[Any]:
        """Each row's class, as text, or its number.

        Parameters
        ----------
        table : frame, array or path
        site : str or sequence of str, optional
            Where all the rows, or each of them, come from. A personalized model needs this or
            `site_column`.
        **reading
            The options of docs/options.md, such as ``decimal="comma"`` or ``allow_gaps=True``.
        """
        found = self._predictions(table, site, site_column, reading)
        return np.array(found.labels) if found.numbers is None else found.numbers[:, 0]

    @takes(keywords.Predict)
    def predict_interval(
        self, table: Any, *, site: Any = None, site_column: str | None = None, **reading: Any
    ) -> NDArray[np.float64]:
        """Each row's lower and upper end, from a run with `coverage`. See `predict`."""
        if not isinstance(self._predictor.outcome, Intervals):
            raise InputError("This model has no intervals. Train one for a number, with coverage.")
        return np.asarray(self._predictions(table, site, site_column, reading).numbers)[:, 1:]

    @takes(keywords.Predict)
    def predict_proba(
        self, table: Any, *, site: Any = None, site_column: str | None = None, **reading: Any
    ) -> NDArray[np.float64]:
        """Each row's calibrated probabilities, with a column for each of `classes`.

        It takes the arguments of `predict`. After training for per-class targets, the class that
        `predict` gives need not be the likeliest.
        """
        found = self._predictions(table, site, site_column, reading, probabilities=True)
        return np.asarray(found.probabilities)

    def _predictions(
        self,
        table: Any,
        site: Any,
        site_column: str | None,
        reading: Given,
        *,
        probabilities: bool = False,
    ) -> Predictions:
        predictor, options = self._predictor, ReadOptions.from_options(reading)
        allow_gaps = bool(reading.get("allow_gaps"))
        one_site = None if site is None or np.ndim(site) else str(site)
        if isinstance(table, str | PathLike) and not np.ndim(site):  # its lines may not all be rows
            return predict_file(
                predictor,
                table,
                one_site,
                site_column,
                options,
                warn,
                probabilities=probabilities,
                allow_gaps=allow_gaps,
            )
        expected, codebook = [*predictor.columns, site_column], codebook_for(predictor, options)
        rows = as_table(table, options, expected, codebook=codebook)
        sites = rows.sites(site_column, classic=not predictor.readings) if site_column else None
        if np.ndim(site):
            names = as_series("site", site).cast(str).str.strip_chars()
            if len(names) != len(rows) or names.has_nulls():
                raise InputError(f"There are {len(rows):,} rows. Give a site for each.")
            sites = coded(names)
        return predict(
            predictor, rows, one_site, sites, probabilities=probabilities, allow_gaps=allow_gaps
        )

    def save(self, folder: Location) -> None:
        """Write model.json into a new folder, for `predict`, `certify` and `load`."""
        with run_folder.claimed(Path(folder)):
            run_folder.save_model(self._predictor, Path(folder))

    def __repr__(self) -> str:
        return f"<{self._predictor.mode} Model, certified at {len(self.certified_at)} site(s)>"


def load(path: Location) -> Model:
    """Open the model in a run's folder. It is data: loading it runs no code."""
    return Model(*run_folder.open_model(Path(path)))


def convert(estimator: Any, example: Any) -> Model:
    """Turn a scikit-learn model that was fitted elsewhere into one that nodes can certify.

    `example` holds some rows with the columns that it was fitted on. They serve to check that the
    converted model predicts as the original does. docs/analysts/python.md lists the kinds.
    """
    from collab_pac.conversion import converted

    return Model(converted(estimator, example))
