"""The rows that a logistic risk model needs, and what noise takes from their worth.

The criteria are those of Riley and others, "Calculating the sample size required for developing a
clinical prediction model" (BMJ, 2020).
"""

import math

import numpy as np
from scipy.special import log_expit, logit, ndtri

_MARGIN = 0.05  # for the overall risk, a prediction's mean error, and the fit's optimism
_SHRINKAGE = 0.9
_MOST_FOR_MEAN_ERROR = 30  # inputs, up to which that criterion's formula was fitted
_USUAL_SHARE_EXPLAINED = 0.15  # of the most that could be, where nothing else is known
_FOR_GRADIENTS = 0.65  # the portion of a run's privacy allowance that its last gradients get


def rows_needed(rate: float, inputs: int, auc: float | None) -> dict[str, int]:
    """By what each criterion asks for. A study needs the most of them."""
    most = 1 - math.exp(-2 * _entropy(rate))
    explained = _USUAL_SHARE_EXPLAINED * most if auc is None else _cox_snell(rate, auc)

    def for_shrinkage(factor: float) -> float:
        return inputs / ((factor - 1) * math.log(1 - explained / factor))

    needs = {
        "the overall risk to within 0.05": (1.96 / _MARGIN) ** 2 * rate * (1 - rate),
        "coefficients that shrink by at most 10%": for_shrinkage(_SHRINKAGE),
        "a fit that flatters itself by at most 0.05": for_shrinkage(
            explained / (explained + _MARGIN * most)
        ),
    }
    if inputs <= _MOST_FOR_MEAN_ERROR:
        power = -0.508 + 0.259 * math.log(min(rate, 1 - rate)) + 0.504 * math.log(inputs)
        needs["risks that are off by 0.05 on average"] = math.exp(
            (power - math.log(_MARGIN)) / 0.544
        )
    return {name: math.ceil(rows) for name, rows in needs.items()}


def worth_under_noise(rows: float, rate: float, inputs: int, variance: float) -> float:
    """The rows without noise that would give as sure a fit.

    `variance` is that of a total of sensitivity 1 which spends a run's whole allowance. Each row's
    gradient is clipped to one length, so noise and chance compare as they do for a typical row.
    """
    noise = 4 * (inputs + 1) * max(rate, 1 - rate) ** 2 * variance / _FOR_GRADIENTS
    return rows / (1 + noise / (rows * rate * (1 - rate))) if rows else 0


def _entropy(rate: float) -> float:
    return -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)


def _cox_snell(rate: float, auc: float) -> float:
    """The R-squared of a score that is normal within each class, and has that AUC."""
    apart = math.sqrt(2) * ndtri(auc)
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    of_cases, of_others = (logit(rate) + apart * points + side * apart**2 / 2 for side in (1, -1))
    losses = -rate * log_expit(of_cases) - (1 - rate) * log_expit(-of_others)
    return 1 - math.exp(-2 * (_entropy(rate) - float(np.average(losses, weights=weights))))
