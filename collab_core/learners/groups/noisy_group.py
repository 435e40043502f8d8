"""A group that was fitted from noisy totals, and is judged on its own training rows.

Noise keeps such a fit from following those rows far. What is asked of one site has all of that
site's noise, so it is kept to a few numbers: an offset, and the counts of a test.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from collab_core.data.rows import Floats
from collab_core.learners.groups.calibrating import Offset, Scored, shrunk, unchanged
from collab_core.learners.groups.summed_group import SummedGroup, margins_of, table_of
from collab_core.learners.groups.training import Training
from collab_core.learners.learner import SumFit
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.derivatives import Basis, Gradient
from collab_core.run.totals import Totals

_TYPICAL_VARIANCE = 0.1  # of whether a row is a mistake
# Portions of the training rows' privacy allowance. Raising one makes its answer truer, and adds to
# the noise in the fit itself.
_FOR_THRESHOLDS = 0.06  # the histogram of margins that a threshold is chosen from
_FOR_CURVATURE = 0.01  # the same histogram, where it only scales the sites' offsets
_FOR_OFFSETS = 0.04  # each site's summed residuals
_FOR_ESTIMATES = 0.08  # each site's mistakes, which say when to attempt
_OFFSETS = np.linspace(-3, 3, 61)  # in log odds


def as_exact(seen: Confusion, noise: float) -> Confusion:
    """Counts with noise tell as much as exact ones of fewer rows."""
    chance = _TYPICAL_VARIANCE * seen.rows
    return (seen.possible() * (chance / (chance + noise**2))).possible() if noise else seen


@dataclass(frozen=True)
class Judging:
    """The portions of the training rows' allowance that go to judging a fit."""

    margins: float
    offsets: float
    mistakes: float

    @classmethod
    def of(cls, training: Training, sites: int) -> "Judging":
        has_offsets = training.personalized and sites > 1 and training.run.outcome.width == 2
        return cls(
            _FOR_THRESHOLDS if training.per_class else _FOR_CURVATURE * has_offsets,
            _FOR_OFFSETS * has_offsets,
            _FOR_ESTIMATES * bool(training.targets),
        )

    @property
    def portion(self) -> float:
        return self.margins + self.offsets + self.mistakes


class NoisyGroup(SummedGroup):
    """Its sites share one histogram of margins, and so one threshold."""

    _own_offsets: Mapping[str, Floats] = {}
    _seen: Mapping[str, Confusion] = {}

    @classmethod
    def judged_within(
        cls,
        training: Training,
        totals: Totals,
        fit: SumFit,
        sizes: Mapping[str, int],
        judging: Judging,
    ) -> Steps["NoisyGroup"]:
        """`sizes` are all the rows that the sites have trained on, in this stage or before."""
        tables = {}
        if judging.margins:
            margins = margins_of(fit.model, training.run.reference, noisy=True)
            table = table_of(margins, (yield from totals.total(margins, judging.margins)))
            tables = {
                site: table * rows // max(1, table[0, 0]) for site, rows in totals.sizes.items()
            }
        group = cls(training, sizes, fit.model, tables, fit)
        if judging.offsets:
            yield from group._find_offsets(totals.within(judging.offsets), Scored.from_table(table))
        if judging.mistakes:
            yield from group._count_mistakes(totals.within(judging.mistakes), fit.optimism)
        return group

    def _find_offsets(self, totals: Totals, scored: Scored) -> Steps[None]:
        """Those that would cancel each site's summed residuals, if its scores lay as all do."""
        model, margins = self.plain_model, np.diff(scored.scores)
        chances = np.average(expit(margins + _OFFSETS), axis=0, weights=scored.weights)
        rises = chances - np.interp(0, _OFFSETS, chances)
        slopes, offsets = np.gradient(chances, _OFFSETS), {}
        sign = 1 if model.outcome.names[-1] == self._classes.names[-1] else -1
        residuals = yield from totals.each(Gradient(model, Basis.of_bias(model), 1))
        for site, total in residuals.items():
            step = np.interp(-sign * total.values[0] / total.rows, rises, _OFFSETS)
            curvature = max(1, float(np.interp(step, _OFFSETS, slopes)) * total.rows)
            variance = (curvature + total.noise**2) / curvature**2
            offsets[site] = Offset(np.array([0, step]), np.full(2, variance))
        self._own_offsets = shrunk(offsets)

    def _count_mistakes(self, totals: Totals, optimism: float) -> Steps[None]:
        tests = {s: self._training.run.test_of(s, self.model_for(s)) for s in totals.sizes}
        seen = {}
        for site, total in (yield from totals.each(tests)).items():
            counts = tests[site].confusion(total.values.round().astype(int), round(total.rows))
            counts = replace(counts, mistakes=counts.mistakes + round(optimism * counts.rows))
            seen[site] = as_exact(counts, total.noise).possible()
        self._seen = seen

    @cached_property
    def _calibration(self) -> Calibration:
        """The rows that it was fitted to could not tell a better one."""
        return unchanged(2)

    @property
    def _site_offsets(self) -> Mapping[str, Floats]:
        return self._own_offsets

    @property
    def _scored(self) -> None:
        return None

    def _to_even_odds(self, site: str) -> Floats:
        """An offset would move a site's rates by class away from those of the shared threshold."""
        return np.zeros(2) if self._training.per_class else super()._to_even_odds(site)

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        return self._seen.get(site, Confusion())
