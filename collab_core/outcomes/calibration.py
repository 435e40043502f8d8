"""From a model's scores to probabilities."""

from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats
from collab_core.outcomes.outcome import Outcome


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

    def after(self, shifts: Floats) -> "Calibration":
        """For the model with these added to its scores. The probabilities stay the same."""
        return Calibration(self.slope, tuple((self.offsets - self.slope * shifts).tolist()))
