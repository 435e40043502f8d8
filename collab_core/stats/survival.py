"""How well a model's risks of an event fit, from a profile. None of it is a bound.

Unlike the certificate, these estimates assume that who is censored says nothing of their risk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from collab_core.data.rows import Floats
from collab_core.outcomes.events import hazards_of, life_table
from collab_core.stats.validation import equal_groups, fitted_to_rows

_FEWEST_EVENTS, _SURELY = 3, 2  # for a C-index; and so many standard deviations of their noise more


class RiskGroup(NamedTuple):
    """People of similar risk: by each time, their mean risk, and Kaplan and Meier's estimate."""

    rows: int
    predicted: list[float]
    observed: list[float]


@dataclass(frozen=True, eq=False)
class Survival:
    """Test rows as a life table, with a column for each level of risk.

    `hazards` are those columns' cumulative ones at the horizon, and `curve` has the share of that
    by the end of each of the table's intervals, which are its `times`.
    """

    counts: Floats
    hazards: Floats
    times: Floats
    curve: Floats
    rows: int
    noise: float = 0.0  # the standard deviation in each count

    @property
    def figures(self) -> dict[str, float | None]:
        everyone = self._group(slice(None))
        return {
            "rows": self.rows,
            "c_index": self._c_index(),
            "brier": self._brier(),
            "observed_rate": everyone.observed[-1],
            "mean_predicted": everyone.predicted[-1],
            "censored": float(np.clip(life_table(self._counts)[2].sum() / self.rows, 0, 1)),
        }

    def groups(self, most: int) -> list[RiskGroup]:
        noise = self.noise * len(self.counts) ** 0.5
        return [self._group(its) for its in equal_groups(self._counts.sum(axis=0), most, noise)]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of parts with the same bins."""
        return replace(
            parts[0],
            counts=np.sum([part.counts for part in parts], axis=0),
            rows=sum(part.rows for part in parts),
            noise=float(np.linalg.norm([part.noise for part in parts])),
        )

    @property
    def _counts(self) -> Floats:
        return fitted_to_rows(self.counts, self.rows)

    def _group(self, columns: slice) -> RiskGroup:
        counts = self._counts[:, columns]
        risks = -np.expm1(-np.outer(self.curve, self.hazards[columns]))
        predicted = (risks @ counts.sum(axis=0) / counts.sum()).clip(0, 1)
        observed = -np.expm1(-hazards_of(counts.sum(axis=1)).cumsum())
        return RiskGroup(round(counts.sum()), predicted.tolist(), observed.tolist())

    def _c_index(self) -> float | None:
        """Harrell's, up to the horizon. Half of those who leave in its interval outlast each."""
        events, survivors, censored = life_table(self._counts)
        if events.sum() < _FEWEST_EVENTS + _SURELY * self.noise * events.size**0.5:
            return None
        leaving = events + censored
        outlasting = survivors + leaving[::-1].cumsum(axis=0)[::-1] - leaving / 2
        at_lower_risk = outlasting.cumsum(axis=1) - outlasting / 2
        pairs = events.sum(axis=1) @ outlasting.sum(axis=1)
        return float(np.clip((events * at_lower_risk).sum() / pairs, 0, 1)) if pairs > 0 else None

    def _brier(self) -> float:
        """Each known outcome is weighted by one over its chance of being known."""
        events, survivors, censored = life_table(self._counts)
        swapped = np.vstack([censored, survivors, events]).sum(axis=1)
        hazards, risks = hazards_of(swapped), -np.expm1(-self.hazards)
        of_events = np.exp(hazards.cumsum() - hazards / 2) @ events @ (1 - risks) ** 2
        of_survivors = np.exp(hazards.sum()) * survivors @ risks**2
        return float(np.clip((of_events + of_survivors) / self.rows, 0, 1))
