"""A group that was fitted from noisy totals, and is judged on its own training rows.

Noise keeps such a fit from following those rows far. What is asked of one site has all of that
site's noise, so it is kept to the counts of a test.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from collab_core.data.rows import Floats
from collab_core.learners.groups.calibrating import unchanged
from collab_core.learners.groups.group_fit import GroupFit
from collab_core.learners.groups.summed_group import SummedGroup, margins_of, table_of
from collab_core.learners.groups.training import Training
from collab_core.learners.learner import SumFit
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.numbers import Intervals
from collab_core.protocol.queries import Steps
from collab_core.run.totals import Totals

_TYPICAL_VARIANCE = 0.1  # of whether a row is a mistake
# Portions of the training rows' privacy allowance. Raising one makes its answer truer, and adds to
# the noise in the fit itself.
_FOR_THRESHOLDS = 0.06  # the histogram of margins that a threshold is chosen from
_FOR_WIDTHS = 0.25  # the widths of a number's intervals
_FOR_ESTIMATES = 0.08  # each site's mistakes, which say when to attempt


def as_exact(seen: Confusion, noise: float) -> Confusion:
    """Counts with noise tell as much as exact ones of fewer rows."""
    chance = _TYPICAL_VARIANCE * seen.rows
    return (seen.possible() * (chance / (chance + noise**2))).possible() if noise else seen


@dataclass(frozen=True)
class Judging:
    """The portions of the training rows' allowance that go to judging a fit."""

    margins: float
    widths: float
    mistakes: float

    @classmethod
    def of(cls, training: Training) -> "Judging":
        has_intervals = isinstance(training.run.outcome, Intervals)
        return cls(
            _FOR_THRESHOLDS * training.per_class,
            _FOR_WIDTHS * has_intervals,
            _FOR_ESTIMATES * bool(training.targets and not has_intervals),
        )

    @property
    def portion(self) -> float:
        return self.margins + self.widths + self.mistakes


def counted_with_noise(
    training: Training, totals: Totals, group: GroupFit, optimism: float
) -> Steps[dict[str, Confusion]]:
    """Each site's mistakes on its own training rows, with what new rows would add."""
    tests = {site: training.run.test_of(site, group.model_for(site)) for site in totals.sizes}
    seen = {}
    for site, total in (yield from totals.each(tests)).items():
        counts = tests[site].confusion(total.values.round().astype(int), round(total.rows))
        counts = replace(counts, mistakes=counts.mistakes + round(optimism * counts.rows))
        seen[site] = as_exact(counts, total.noise).possible()
    return seen


class NoisyGroup(SummedGroup):
    """Its sites share one histogram of margins, and so one threshold."""

    _seen: Mapping[str, Confusion] = {}

    @classmethod
    def judged_within(
        cls,
        training: Training,
        totals: Totals,
        fit: SumFit,
        judging: Judging,
    ) -> Steps["NoisyGroup"]:
        tables = {}
        if judging.margins:
            margins = margins_of(fit.model, training.run.reference, noisy=True)
            table = table_of(margins, (yield from totals.total(margins, judging.margins)))
            tables = {
                site: table * rows // max(1, table[0, 0]) for site, rows in totals.sizes.items()
            }
        group = cls(training, totals.sizes, fit.model, tables, fit)
        if judging.mistakes:
            counting = totals.within(judging.mistakes)
            group._seen = yield from counted_with_noise(training, counting, group, fit.optimism)
        return group

    @cached_property
    def _calibration(self) -> Calibration:
        """The rows that it was fitted to could not tell a better one."""
        return unchanged(2)

    @property
    def _scored(self) -> None:
        return None

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        return self._seen.get(site, Confusion())
