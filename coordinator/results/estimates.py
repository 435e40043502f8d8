"""The sites' validations, as result.json holds them. They are estimates, and none is a bound."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from collab_core.algorithms.task import SiteValidation
from collab_core.stats.pooling import Pooled, auc_interval, pooled
from collab_core.stats.validation import Validation

NOT_VALIDATED = SiteValidation(
    "a test that stops when it passes flatters the model: use --best, or certify with no target"
)
_FIGURES = ("rows", "auc", "brier", "observed_rate", "mean_predicted", "error")


def over_sites(validations: Iterable[SiteValidation]) -> Pooled | None:
    return pooled([its.histogram for its in validations if its.histogram])


def site_json(validation: SiteValidation) -> dict[str, Any]:
    joint, own = (
        its if isinstance(its, Validation) else None for its in (validation.joint, validation.own)
    )
    return {
        **_figures(joint),
        "auc_interval": joint and list(auc_interval(joint)),
        "reason": None if joint else validation.joint,
        "own_auc": own and own.auc,
        "own_error": own and own.error,
        "own_reason": None if own or not joint else validation.own or "no such model was trained",
    }


def pooled_json(found: Pooled | None) -> dict[str, Any]:
    return {
        **_figures(found.figures if found else None),
        "auc_interval": found and list(found.auc_interval),
        "auc_spread": found and found.auc_spread,
        "auc_range": found and found.auc_range and list(found.auc_range),
        "reason": None if found else "no site was validated",
    }


def _figures(found: Validation | None) -> dict[str, Any]:
    return {
        **{name: found and getattr(found, name) for name in _FIGURES},
        "calibration_slope": found and found.slope,
        "calibration_curve": found and [asdict(part) for part in found.bins],
    }
