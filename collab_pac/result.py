"""What a run found, for a notebook."""

from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError
from collab_core.outcomes.metrics import METRICS
from collab_core.tables.sources.sources import Location
from collab_pac.frames import like, warn
from collab_pac.model import Model
from coordinator.report.page import render
from coordinator.results import coefficients
from coordinator.results.notes import notes
from coordinator.results.result import RunResult
from coordinator.results.verdict import validation, verdict
from coordinator.study import folder as run_folder

_ALWAYS = ("status", "observed_error", "error_bound")
_COMPLEMENTS = [metric.complement.lower() for metric in METRICS if metric.complement]
_VALIDATED = ("auc", "own_auc", "brier", "calibration_slope")
_PROFILED = ("mae", "own_mae", "mean_width", "c_index", "own_c_index", "brier")
_LEFT_OUT = ("left_out_auc", "left_out_mae", "left_out_c_index")
_IF_KNOWN = (*_COMPLEMENTS, "holdout_error", "rows", "rows_needed", "earlier_runs")


class Result:
    """A run's verdict, bill and model. Get one from `simulate`, `run`, `resume` or `certify`."""

    def __init__(self, result: RunResult, example: object = None) -> None:
        self._result = result
        self._example = example.iloc[:0] if hasattr(example, "iloc") else None

    @property
    def status(self) -> str:
        """``certified``, or ``bounded`` if there was no target, ``draft``, or ``not_certified``."""
        return str(self._result.status)

    @property
    def certified(self) -> bool:
        """Whether every site is."""
        return self._result.certified

    @property
    def samples(self) -> dict[str, int]:
        """Distinct rows touched: `total`, `train`, `test` and `released`."""
        return self._result.bill.as_dict()

    @property
    def sites(self) -> Any:
        """A row for each site: a pandas frame if the table was one, and otherwise polars."""
        sites = self.to_dict()["sites"]
        columns = {"site": [site["name"] for site in sites]}
        for name in (*_ALWAYS, *_IF_KNOWN):
            if name in _ALWAYS or any(site[name] is not None for site in sites):
                columns[name] = [site[name] for site in sites]
        columns["status"] = list(map(str, columns["status"]))
        for metric in self._result.limits:
            columns[f"{metric.name}_bound"] = [site.bound(metric) for site in self._result.sites]
        for name in _VALIDATED if self._result.validation else ():
            columns[name] = [site["validation"][name] for site in sites]
        for name in (*_PROFILED, *_LEFT_OUT):
            if any(values := [site["validation"][name] for site in sites]):
                columns[name] = values
        columns |= {name: [site["samples"][name] for site in sites] for name in self.samples}
        return like(self._example, columns)

    @property
    def coefficients(self) -> Any:
        """What coefficients.csv holds, as a frame."""
        if not (lines := coefficients.lines_of(self._result)):
            raise InputError(
                "This run has no coefficients. They need learner='linear' or 'spline', the default "
                "algorithm, and two classes, a number or an event."
            )
        columns = map(list, zip(*lines, strict=True))
        return like(self._example, dict(zip(coefficients.HEADER, columns, strict=True)))

    @property
    def model(self) -> Model:
        """It holds every site's model, and is there whether or not it was certified."""
        result = self._result
        if result.predictor is None:
            raise InputError("The run did not finish, so there is no model. Resume it.")
        return Model(result.predictor, result.origin)

    def to_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return self._result.as_json(notes(self._result))

    def save(self, folder: Location) -> None:
        """Write the run's files, with report.html, into a new folder."""
        with run_folder.claimed(Path(folder)):
            run_folder.save(self._result, Path(folder))
        if not self._result.model_sha256:
            warn(f"Your own estimator is code, so {folder} has no model.json. Keep `result.model`.")

    def __repr__(self) -> str:
        cost = "{total:,} samples: {train:,} train, {test:,} test, {released:,} released."
        lines = [
            verdict(self._result),
            *validation(self._result),
            *notes(self._result),
        ]
        return "\n".join([*lines, cost.format(**self.samples)])

    def _repr_html_(self) -> str:
        return render(self._result, whole_page=False)
