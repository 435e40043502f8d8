"""What the model leans on: a linear one's contrasts, importances, or why there are neither."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from collab_core.data.rows import MISSING_CODE
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.models.model import Opaque, Vote
from collab_core.models.rules import Linear, Trees
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Numbers
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import shared_formats
from coordinator.report.contrasts import Contrast, contrasts_of
from coordinator.report.importances import importances
from coordinator.report.scales import Scale
from coordinator.results.result import RunResult

_REACHES = (2, 5, 10, 30, 100)  # of the axis for ratios, on each side of 1
_LARGEST_LOG = 700  # whose exponential is still a float
_DIFFERENCE = "difference"


@dataclass(frozen=True)
class Effects:
    """Of one site's model, which is named if another site's has other effects."""

    contrasts: Sequence[Contrast] = ()
    kind: str = ""  # of the contrasts' figures
    importances: Mapping[str, float] = field(default_factory=dict)
    why_none: str = ""
    has_splines: bool = False
    site: str | None = None

    @property
    def are_ratios(self) -> bool:
        return self.kind != _DIFFERENCE

    @property
    def has_intervals(self) -> bool:
        return any(its.estimate.interval for its in self.contrasts)

    def shown(self, value: float) -> float:
        is_ratio = self.are_ratios
        return math.exp(min(max(value, -_LARGEST_LOG), _LARGEST_LOG)) if is_ratio else value

    @property
    def scale(self) -> Scale:
        values = [its.estimate.value for its in self.contrasts]
        if not self.are_ratios:
            return Scale.covering(1.2 * min(0, *values), 1.2 * max(0, *values))
        furthest = self.shown(max(map(abs, values)))
        reach = next((reach for reach in _REACHES if reach > 1.2 * furthest), _REACHES[-1])
        return Scale(1 / reach, reach, (1 / reach, 1, reach), is_logarithmic=True)


def effects_of(result: RunResult) -> Effects | None:
    if not (predictor := result.predictor):
        return None
    if result.coefficients:
        return _of_coefficients(result.coefficients, predictor)
    site = min(predictor.by_site)
    effects = _effects_at(site, result, predictor)
    is_shared = all(_differ_only_in_offset(predictor, site, other) for other in predictor.by_site)
    return effects if is_shared else replace(effects, site=site)


def _of_coefficients(found: Coefficients, predictor: Predictor) -> Effects:
    kind = "hazard ratio" if isinstance(predictor.outcome, Events) else "odds ratio"
    formats = shared_formats(predictor.readings.values())
    contrasts = contrasts_of(found, predictor.facts(str).numbers, formats)
    return Effects(
        contrasts,
        _DIFFERENCE if isinstance(predictor.outcome, Numbers) else kind,
        why_none="" if contrasts else "no column's effect can be told from the others'",
        has_splines=bool(found.encoder.hinges),
    )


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
    if isinstance(outcome, Numbers):
        weights = outcome.unit * rule.weights[0]
    elif (
        case := outcome.as_classes().place(model.case.key(result.reference))
    ) == MISSING_CODE or outcome.width != 2:
        return Effects(why_none="odds ratios are given only for a model of two classes")
    elif calibration is None:
        return Effects(why_none="it has no calibration, so its weights need not be log odds")
    else:
        weights = calibration.slope * (rule.weights[case] - rule.weights[1 - case])
    return _of_coefficients(Coefficients.of_weights(model.encoder, weights), predictor)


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
