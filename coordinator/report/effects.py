"""What the model leans on: odds ratios, importances, or why there are neither."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from collab_core.data.rows import MISSING_CODE
from collab_core.models.model import Opaque, Vote
from collab_core.models.rules import Linear, Trees
from collab_core.outcomes.classes import Classes
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import shared_formats
from coordinator.report.importances import importances
from coordinator.report.odds_ratios import OddsRatio, odds_ratios
from coordinator.report.scales import Scale
from coordinator.results.result import RunResult

_REACHES = (2, 5, 10, 30, 100)  # of the axis for odds ratios, on each side of 1


@dataclass(frozen=True)
class Effects:
    """Of one site's model, which is named if another site's has other effects."""

    odds_ratios: Sequence[OddsRatio] = ()
    importances: Mapping[str, float] = field(default_factory=dict)
    why_none: str = ""
    has_splines: bool = False
    site: str | None = None

    @property
    def has_intervals(self) -> bool:
        return any(its.interval for its in self.odds_ratios)

    @property
    def scale(self) -> Scale:
        furthest = max(max(its.ratio, 1 / its.ratio) for its in self.odds_ratios)
        reach = next((reach for reach in _REACHES if reach > 1.2 * furthest), _REACHES[-1])
        return Scale(1 / reach, reach, (1 / reach, 1, reach), is_logarithmic=True)


def effects_of(result: RunResult) -> Effects | None:
    if not (predictor := result.predictor):
        return None
    site = min(predictor.by_site)  # whose covariance the result has
    effects = _effects_at(site, result, predictor)
    is_shared = all(_differ_only_in_offset(predictor, site, other) for other in predictor.by_site)
    return effects if is_shared else replace(effects, site=site)


def _effects_at(site: str, result: RunResult, predictor: Predictor) -> Effects:
    model, calibration = predictor.by_site[site], predictor.calibrations.get(site)
    rule, outcome = model.rule, model.exact.outcome
    if isinstance(rule, Opaque):
        return Effects(why_none="it is the user's own estimator, which the report cannot look into")
    if isinstance(rule, Vote):
        return Effects(why_none="it is a vote of several models")
    if isinstance(rule, Trees) and (shares := importances(model.encoder, rule)):
        return Effects(importances=shares)
    if isinstance(rule, Trees) or not model.columns:
        return Effects(why_none="it gives every row the same answer")
    reference = (
        outcome.place(model.case.key(result.reference))
        if type(outcome) is Classes
        else MISSING_CODE
    )
    if outcome.width != 2 or reference == MISSING_CODE:
        return Effects(why_none="odds ratios are given only for a model of two classes")
    if calibration is None:
        return Effects(why_none="it has no calibration, so its weights need not be log odds")
    ratios = odds_ratios(
        model.encoder,
        calibration.slope * (rule.weights[reference] - rule.weights[1 - reference]),
        None if result.covariance is None else calibration.slope**2 * result.covariance,
        predictor.facts(str).numbers,
        shared_formats(predictor.readings.values()),
    )
    return Effects(ratios, has_splines=bool(model.encoder.hinges))


def _differ_only_in_offset(predictor: Predictor, site: str, other: str) -> bool:
    ours, theirs = predictor.by_site[site], predictor.by_site[other]
    if isinstance(ours.rule, Linear) and isinstance(theirs.rule, Linear):
        slopes = {found.slope for s in (site, other) if (found := predictor.calibrations.get(s))}
        is_alike = ours.encoder == theirs.encoder and len(slopes) <= 1
        return is_alike and np.array_equal(ours.rule.weights, theirs.rule.weights)
    if isinstance(ours.rule, Trees) and isinstance(theirs.rule, Trees):
        return ours.encoder == theirs.encoder and all(
            np.array_equal(getattr(ours.rule, name), getattr(theirs.rule, name))
            for name in Trees.ARRAYS
            if name != "bias"
        )
    return ours.sha256 == theirs.sha256
