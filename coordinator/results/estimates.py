"""The sites' validations, as result.json holds them. They are estimates, and none is a bound."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from collab_core.algorithms.task import SiteValidation
from collab_core.stats.agreement import Agreement
from collab_core.stats.pooling import Pooled, auc_interval, pooled
from collab_core.stats.survival import Survival
from collab_core.stats.validation import Validation

NOT_VALIDATED = SiteValidation(
    "a test that stops when it passes flatters the model: use --best, or certify with no target"
)
_FIGURES = ("rows", "auc", "brier", "observed_rate", "mean_predicted", "error")
_LEFT_OUT = (
    "rows",
    "auc",
    "auc_interval",
    "mae",
    "c_index",
    "observed_rate",
    "mean_predicted",
    "calibration_slope",
    "reason",
)


def over_sites(validations: Iterable[SiteValidation]) -> Pooled | None:
    return pooled([its.histogram for its in validations if its.histogram])


def joined_profile(validations: Iterable[SiteValidation]) -> Agreement | Survival | None:
    found = [its.joint for its in validations]
    if of_numbers := [its for its in found if isinstance(its, Agreement)]:
        return Agreement.joined(of_numbers)
    of_events = [its for its in found if isinstance(its, Survival)]
    return Survival.joined(of_events) if of_events else None


def site_json(validation: SiteValidation) -> dict[str, Any]:
    joint, own = (
        its if isinstance(its, Validation) else None for its in (validation.joint, validation.own)
    )
    reason, own_reason = (
        (its or "no such model was trained") if isinstance(its, str) else None
        for its in (validation.joint, validation.own)
    )
    return {
        **_figures(joint),
        "auc_interval": joint and list(auc_interval(joint)),
        **_of_profile(validation.joint),
        "reason": reason,
        "own_auc": own and own.auc,
        "own_error": own and own.error,
        **{f"own_{name}": _of_profile(validation.own)[name] for name in ("mae", "c_index")},
        "own_reason": None if reason else own_reason,
    }


def pooled_json(found: Pooled | None, profile: Agreement | Survival | None) -> dict[str, Any]:
    return {
        **_figures(found.figures if found else None),
        "auc_interval": found and list(found.auc_interval),
        "auc_spread": found and found.auc_spread,
        "auc_range": found and found.auc_range and list(found.auc_range),
        **_of_profile(profile),
        "reason": None if found or profile else "no site was validated",
    }


def as_left_out(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {f"left_out_{name}": figures.get(name) for name in _LEFT_OUT}


def gains_over_alone(validations: Iterable[SiteValidation]) -> list[float]:
    """At each site that has a model of its own: how much better the joint one did."""
    gains = []
    for its in map(site_json, validations):
        gains += [
            its[n] - its[f"own_{n}"] for n in ("auc", "c_index") if its[n] and its[f"own_{n}"]
        ]
        gains += [1 - its["mae"] / its["own_mae"]] if its["mae"] and its["own_mae"] else []
    return gains


def _figures(found: Validation | None) -> dict[str, Any]:
    return {
        **{name: found and getattr(found, name) for name in _FIGURES},
        "calibration_slope": found and found.slope,
        "calibration_curve": found and [asdict(part) for part in found.bins],
    }


def _of_profile(found: object) -> dict[str, Any]:
    unknown = dict.fromkeys(["mae", "bias", "mean_width", "c_index", "censored"])
    return unknown | found.figures if isinstance(found, Agreement | Survival) else unknown
