"""From a model's scores to probabilities."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats
from collab_core.outcomes.outcome import Outcome

LOG_HAZARDS = -30, 4  # beyond which a risk is 0 or 1, to within 1e-13


@dataclass(frozen=True)
class Calibration:
    """The probabilities are softmax(slope * scores + offsets), with an offset for each class.

    It is kept beside a model, and undoes whatever moved that model's threshold.
    """

    slope: float
    offsets: tuple[float, ...]

    def __post_init__(self) -> None:
        is_finite = np.isfinite([self.slope, *self.offsets]).all()
        require(is_finite and self.slope > 0, "its calibration is not finite and rising")

    def check(self, outcome: Outcome) -> None:
        require(len(self.offsets) == outcome.width, "its calibration is for other classes")

    def log_probabilities(self, scores: Floats) -> Floats:
        scaled = self.slope * scores + self.offsets
        return np.asarray(scaled - np.logaddexp.reduce(scaled, axis=1, keepdims=True))

    def probabilities(self, scores: Floats) -> Floats:
        return np.exp(self.log_probabilities(scores))

    def after(self, shifts: Floats) -> Self:
        """For the model with these added to its scores. The probabilities stay the same."""
        return replace(self, offsets=tuple((self.offsets - self.slope * shifts).tolist()))


class HazardCalibration(Calibration):
    """For an event, whose calibrated scores give a cumulative hazard, and so its risk."""

    def log_probabilities(self, scores: Floats) -> Floats:
        hazards = cumulative_hazards(self.slope * scores + self.offsets)
        return np.column_stack([-hazards, np.log(-np.expm1(-hazards))])


def cumulative_hazards(scores: Floats) -> Floats:
    """By the horizon. Where the second score equals the first, the risk is a half."""
    leads = np.nan_to_num(scores[:, 1] - scores[:, 0]).clip(*LOG_HAZARDS)
    return np.asarray(math.log(2) * np.exp(leads))
