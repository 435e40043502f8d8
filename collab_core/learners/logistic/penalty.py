"""How a logistic regression sets its own penalty.

Noisy labels want a strong penalty and separable ones almost none. The penalty follows the
evidence approximation (MacKay, "Bayesian Interpolation", 1992), which needs no held-out rows.
"""

from collections.abc import Iterable

import numpy as np

from collab_core.data.rows import Floats

FIRST_PENALTY = 1.0
MAX_REFITS = 8
_PENALTY_RANGE = (1e-3, 1e3)


def next_penalty(hessians: Iterable[Floats], weights: Floats, penalty: float) -> float:
    """The number of weights that the data pins down, over their squared size.

    `hessians` has, for each class, a matrix with the eigenvalues of its weights' Hessian.
    """
    pinned = 0.0
    for hessian in hessians:
        curvature = np.linalg.eigvalsh(hessian).clip(0)
        pinned += (curvature / (curvature + penalty)).sum()
    return float(np.clip(pinned / max((weights**2).sum(), 1e-12), *_PENALTY_RANGE))


def is_settled(penalty: float, proposed: float) -> bool:
    return 0.8 < proposed / penalty < 1.25
