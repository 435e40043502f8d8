"""How a logistic regression sets its own penalty.

Noisy labels want a strong penalty and separable ones almost none. The penalty follows the
evidence approximation (MacKay, "Bayesian Interpolation", 1992), which needs no held-out rows.
"""

import math
from collections.abc import Iterable

import numpy as np

from collab_core.data.rows import Floats

FIRST_PENALTY = 1.0
LEAST_PENALTY = 0.01  # that a model has, which keeps it finite where a term separates the classes
MAX_REFITS = 8
_PENALTY_RANGE = (1e-3, 1e3)
_RAREST = 1e-3
_SETTLED = 1.25  # a smaller change is not worth another fit


def next_penalty(hessians: Iterable[Floats], weights: Floats, penalty: float) -> float | None:
    """The number of weights that the data pins down, over their squared size. None once settled.

    `hessians` has, for each class, a matrix with the eigenvalues of its weights' Hessian.
    """
    pinned = 0.0
    for hessian in hessians:
        curvature = np.linalg.eigvalsh(hessian).clip(0)
        pinned += (curvature / (curvature + penalty)).sum()
    proposed = float(np.clip(pinned / max((weights**2).sum(), 1e-12), *_PENALTY_RANGE))
    return None if 1 / _SETTLED < proposed / penalty < _SETTLED else proposed


def indicator_scale(share: float) -> float:
    """Between its standard deviation and that of an even split, on a log scale.

    With the first, a rare category would escape the penalty. With the second, it would be taken
    for an average one, however clearly its rows differ.
    """
    return math.sqrt(0.5 * math.sqrt(max(_RAREST, share * (1 - share))))
