"""A linear fit's coefficients, with what is needed for an interval on any contrast of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from collab_core.data.rows import Floats
from collab_core.models.encoder import Encoder

INTERCEPT = -1  # its place among the inputs
_Z = 1.959964  # for intervals of 95%
_UNKNOWN_PART = 0.02  # of a contrast, beyond which it is more than rounding
_MOSTLY_UNSURE = 0.4  # of a contrast's variance
_BLOWN_UP = 400  # times a contrast's variance, from a model that knows nothing to the plain fit


class Flaw(Enum):
    ALIASED = auto()  # other terms hold the same information, so it has no value of its own
    SEPARATES = auto()  # its plain estimate runs off to infinity
    HIDDEN = auto()  # noise hides the sites' intercepts, which it depends on


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None = None  # its standard error
    flaw: Flaw | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.error is None:
            return None
        return self.value - _Z * self.error, self.value + _Z * self.error


@dataclass(frozen=True, eq=False)
class Checks:
    """What a fit without noise or penalty shows of each direction among the terms."""

    unknown: Floats  # a column for each direction in which no row differs
    first_covariance: Floats  # of a model that knows nothing
    plain_weights: Floats
    plain_covariance: Floats

    def flaw(self, contrast: Floats) -> Flaw | None:
        if np.linalg.norm(contrast @ self.unknown) > _UNKNOWN_PART * np.linalg.norm(contrast):
            return Flaw.ALIASED
        variance = contrast @ self.plain_covariance @ contrast
        # A strong effect has a large variance too, but is still far from none.
        least = _BLOWN_UP * contrast @ self.first_covariance @ contrast
        return (
            Flaw.SEPARATES
            if variance > max(least, (contrast @ self.plain_weights / _Z) ** 2)
            else None
        )


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`terms` has a line for each input and last the intercept, in the terms that were fitted."""

    encoder: Encoder
    terms: Floats
    weights: Floats
    covariance: Floats | None = None
    checks: Checks | None = None
    # Under noise: the part of the covariance from directions whose curvature is lost in it.
    unsure: Floats | None = None
    hides_sites: bool = False  # many of those are among the sites' intercepts
    penalty: float = 0.0
    sites: tuple[str, ...] = ()  # whose rows it was fitted to
    is_noisy: bool = False
    is_weighted: bool = False  # each site counts by its table, and not by the rows that it lent
    with_others: frozenset[str] = frozenset()  # categories in which some rows have no named level
    baselines: Mapping[str, str] = field(default_factory=dict)  # by column

    @classmethod
    def of_weights(cls, encoder: Encoder, weights: Floats) -> "Coefficients":
        """A saved model's, of which nothing says how sure they are."""
        return cls(encoder, np.eye(encoder.width + 1), np.append(weights, 0))

    def along(self, change: Mapping[int, float]) -> Estimate:
        """What the score gains when the inputs at these places change by so much."""
        contrast = np.array(list(change.values())) @ self.terms[list(change)]
        error = None
        if self.covariance is not None:
            error = math.sqrt(max(0, contrast @ self.covariance @ contrast))
        flaw = self.checks.flaw(contrast) if self.checks else None
        if error and self.unsure is not None:
            is_unsure = contrast @ self.unsure @ contrast > _MOSTLY_UNSURE * error**2
            if is_unsure and self._is_of_a_gap(change):  # which noise may have made up
                flaw = Flaw.ALIASED
            elif is_unsure and self.hides_sites:
                error, flaw = None, Flaw.HIDDEN
        return Estimate(float(contrast @ self.weights), error, flaw)

    def _is_of_a_gap(self, change: Mapping[int, float]) -> bool:
        first = len(self.encoder.numbers)
        return any(first <= place < first + len(self.encoder.missing_flags) for place in change)
