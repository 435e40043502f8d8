"""What a count of mistakes proves about a rate. docs/why-it-holds/guarantee.md says why."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainccinv

from collab_core.data.rows import Floats
from collab_core.outcomes.metrics import Confusion, Metric, Tally


@dataclass(frozen=True, eq=False)
class Alternatives:
    """The lower rates that a sequential test weighs against "the rate is at least b".

    Each is ratio * b. If they are chosen before any row is seen, the test may stop at any time.
    """

    ratios: Floats
    weights: Floats

    def __post_init__(self) -> None:
        if not (((self.ratios > 0) & (self.ratios < 1)).all() and (self.weights > 0).all()):
            raise ValueError("alternatives need ratios in (0, 1) and positive weights")

    def log_evidence(self, tally: Tally, b: float) -> float:
        """If the error is at least b, this ever reaches ln(1/alpha) with probability <= alpha."""
        per_hit = np.log1p(-self.ratios * b) - math.log1p(-b)
        log_ratios = tally.mistakes * np.log(self.ratios) + (tally.rows - tally.mistakes) * per_hit
        return float(np.logaddexp.reduce(log_ratios + np.log(self.weights / self.weights.sum())))

    def upper_bound(self, tally: Tally, alpha: float) -> float:
        """The least b that the test rejects. Evidence grows with b, so it rejects all above too."""
        accepted, rejected = 0.0, 1.0
        for _ in range(40):
            b = (accepted + rejected) / 2
            if self.log_evidence(tally, b) >= -math.log(alpha):
                rejected = b
            else:
                accepted = b
        return rejected


def fixed_size_upper_bound(tally: Tally, alpha: float) -> float:
    """The Clopper-Pearson bound. Tighter, but only for a number of rows fixed beforehand."""
    if tally.mistakes == tally.rows:
        return 1.0
    return float(betainccinv(tally.mistakes + 1, tally.rows - tally.mistakes, alpha))


@dataclass(frozen=True)
class ExactEvidence:
    """A sequential test of one rate, from counts without noise. Its looks play no part."""

    metric: Metric
    alternatives: Alternatives

    def log_evidence(self, seen: Confusion, looks: int, limits: Floats) -> Floats:
        return np.array(
            [self.alternatives.log_evidence(self.metric.tally(seen), b) for b in limits]
        )

    def upper_bound(self, seen: Confusion, looks: int, alpha: float) -> float:
        return self.alternatives.upper_bound(self.metric.tally(seen), alpha)
