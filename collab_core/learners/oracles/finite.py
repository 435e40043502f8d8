"""The finite classes of Section 4: functions that are 1 on a bounded number of known points."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from collab_core.base.errors import InputError
from collab_core.data.domain import POINT_CLASSES, POINT_COLUMN, Domain
from collab_core.data.rows import Bools, Features, Floats
from collab_core.learners.oracles.oracle import HypothesisClass
from collab_core.models.encoder import CategoryInput, Encoder
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes
from collab_core.stats.sample_sizes import Capacity


class FiniteClass(HypothesisClass):
    """Its consistent hypothesis is 1 only where it must be."""

    name = "function of the finite class"
    outcome = Classes(POINT_CLASSES)

    def __init__(self, domain: Domain | None) -> None:
        if domain is None:
            raise InputError(
                "The finite learners are for --synthetic lower-bound or uniform-convergence, whose "
                "points they know. Choose another learner."
            )
        self._domain = domain
        self._points = [point for points in domain.points_by_player for point in points]
        n, ones = len(self._points), np.arange(domain.most_ones + 1)
        log_size = logsumexp(math.lgamma(n + 1) - gammaln(ones + 1) - gammaln(n - ones + 1))
        self.capacity = Capacity(domain.most_ones, float(log_size))

    def consistent(self, features: Features, positive: Bools) -> Model | None:
        ones, zeros = (
            set(features.as_coded(POINT_COLUMN)[s].compact().levels) for s in (positive, ~positive)
        )
        if ones & zeros or len(ones) > self._domain.most_ones or not ones <= set(self._points):
            return None
        return self._model(sorted(ones) + self._guesses(ones | zeros, len(ones)))

    def least_error(self, features: Features, positive: Bools, weights: Floats) -> Model:
        codes = features.as_coded(POINT_COLUMN).codes_in(self._points)
        gains = np.bincount(codes + 1, np.where(positive, weights, -weights))[1:]
        best = np.argsort(-gains, kind="stable")[: self._domain.most_ones]
        return self._model([self._points[i] for i in best if gains[i] > 0])

    def _guesses(self, seen: set[str], ones: int) -> list[str]:
        return []

    def _model(self, ones: list[str]) -> Model:
        if not ones:
            return Model.constant(POINT_CLASSES[0])
        encoder = Encoder(categories=(CategoryInput(POINT_COLUMN, tuple(sorted(ones))),))
        return Model(self.outcome, encoder, Linear.of(np.ones(len(ones)), -0.5))


class WorstCaseFiniteClass(FiniteClass):
    """Theorem 4.5's learner: 1 on the unseen points of the player who has shown the fewest."""

    def _guesses(self, seen: set[str], ones: int) -> list[str]:
        unseen = [[p for p in points if p not in seen] for points in self._domain.points_by_player]
        worst_first = [p for points in sorted(unseen, key=len, reverse=True) for p in points]
        return worst_first[: self._domain.most_ones - ones]
