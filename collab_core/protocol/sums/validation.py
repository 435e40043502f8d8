"""How well a model's probabilities fit some test rows, which stay at their site."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Floats, Rows
from collab_core.models.calibration import Calibration
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.subgroups import is_class
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb

_SLICES = 20  # of the rows by risk, which the floors join into bins
_DIGITS = 4  # so that no number is an exact function of the cells
_STEEPEST = 20  # a calibration slope beyond this means that the classes are apart
_SUREST_SLOPE = 1e-3  # under the variance that one row allows, since log odds are clipped


@dataclass(frozen=True)
class RiskBin:
    """Rows of similar predicted risk."""

    rows: int
    positives: int
    mean_predicted: float


@dataclass(frozen=True)
class Validation:
    """Estimates for the positive class against all others. None of them is a bound."""

    bins: tuple[RiskBin, ...]
    error: float
    auc: float
    auc_variance: float
    brier: float
    slope: float | None = None
    slope_variance: float | None = None

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.bins)

    @property
    def observed_rate(self) -> float:
        return sum(part.positives for part in self.bins) / self.rows

    @property
    def mean_predicted(self) -> float:
        return sum(part.rows * part.mean_predicted for part in self.bins) / self.rows

    @property
    def payload_bytes(self) -> int:
        return 8 * (6 + 3 * len(self.bins))


def validation_of(risks: Floats, is_positive: Bools, error: float, minimum: int = 1) -> Validation:
    auc, auc_variance = _auc(risks[is_positive], risks[~is_positive])
    brier = float(((risks - is_positive) ** 2).mean())
    figures = [error, auc, auc_variance, brier, *_slope(risks, is_positive)]
    return Validation(tuple(_bins(risks, is_positive, minimum)), *map(_rounded, figures))


@dataclass(frozen=True, eq=False)
class Validate(SumQuery[Validation]):
    """Its rows must have a floor of the positive class, and of the others."""

    field, action = "validation", Action.SCORE
    model: Model
    calibration: Calibration
    positive: str

    def __post_init__(self) -> None:
        self.calibration.check(self.model)
        require(self.model.class_code(self.positive) != MISSING_CODE, "it has no such class")

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(
            self.model.sha256, f"{self.field} {digest((self.calibration, self.positive))}"
        )

    def models(self) -> list[Model]:
        return [self.model]

    def ignoring_case(self) -> Self:
        return replace(self, model=self.model.ignoring_case)

    def may_cover(self, rows: int, span: int) -> bool:
        return rows in (0, span)

    def is_over_floor(self, rows: Rows, minimum: int) -> bool:
        positives = int(is_class(rows, self.model, self.positive).sum())
        return min(positives, len(rows) - positives) >= max(2, minimum)

    def compute(self, rows: Rows, floors: Floors) -> Validation:
        model, scores = self.model, self.model.scores(rows.features)
        risks = self.calibration.probabilities(scores)[:, model.class_code(self.positive)]
        error = float((scores.argmax(axis=1) != model.class_codes(rows.labels)).mean())
        return validation_of(risks, is_class(rows, model, self.positive), error, floors.minimum)

    def encode(self) -> pb.ValidationRequest:
        return pb.ValidationRequest(
            model=model_bytes(self.model), positive=self.positive, **asdict(self.calibration)
        )

    @classmethod
    def decode(cls, message: pb.ValidationRequest) -> Self:
        calibration = Calibration(message.slope, tuple(message.offsets))
        return cls(model_from(message.model), calibration, message.positive)

    def encode_reply(self, reply: Validation) -> pb.Validation:
        return pb.Validation(**asdict(reply))

    def decode_reply(self, message: pb.Validation, rows: int) -> Validation:
        bins = tuple(RiskBin(b.rows, b.positives, b.mean_predicted) for b in message.bins)
        shares = [message.error, message.auc, message.auc_variance, message.brier]
        slope = [message.slope, message.slope_variance] if message.HasField("slope") else []
        if not all(0 <= share <= 1 for share in (*shares, *(b.mean_predicted for b in bins))):
            raise malformed("a share is not between 0 and 1")
        if sum(b.rows for b in bins) != rows or not all(0 < b.positives < b.rows for b in bins):
            raise malformed("its bins do not fit its rows")
        if slope and not (abs(slope[0]) <= _STEEPEST and 0 < slope[1] < math.inf):
            raise malformed("its calibration slope is out of range")
        # Sites are pooled by the inverses of these, so one near 0 would outweigh all the others.
        if 0 < message.auc_variance < rows**-4 or (slope and slope[1] < _SUREST_SLOPE / rows):
            raise malformed("a variance is smaller than its rows allow")
        return Validation(bins, *shares, *slope)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _auc(cases: Floats, others: Floats) -> tuple[float, float]:
    """With DeLong's variance."""

    def beaten(ours: Floats, theirs: Floats) -> Floats:
        theirs = np.sort(theirs)
        ranks = np.searchsorted(theirs, ours, "left") + np.searchsorted(theirs, ours, "right")
        return np.asarray(ranks / 2 / len(theirs))

    wins, losses = beaten(cases, others), beaten(others, cases)
    return float(wins.mean()), float(
        wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses)
    )


def _slope(risks: Floats, is_positive: Bools) -> list[float]:
    """Of a logistic fit to the predicted log odds, and its variance. Nothing if there is none."""
    risks = risks.clip(1e-9, 1 - 1e-9)
    inputs = np.column_stack([np.log(risks / (1 - risks)), np.ones(len(risks))])
    weights = np.zeros(2)
    for _ in range(30 if np.ptp(risks) > 1e-6 else 0):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        covariance = np.linalg.inv((inputs.T * chances * (1 - chances)) @ inputs + 1e-9 * np.eye(2))
        weights += (step := covariance @ (inputs.T @ (is_positive - chances)))
        if abs(weights[0]) > _STEEPEST:
            break
        if abs(step).max() < 1e-6:
            return [weights[0], covariance[0, 0]]
    return []


def _bins(risks: Floats, is_positive: Bools, minimum: int) -> Iterator[RiskBin]:
    """Each has a floor of both kinds of row."""
    order = np.argsort(risks, kind="stable")
    cases = np.append(0, is_positive[order].cumsum())
    counts, start = np.column_stack([cases, np.arange(len(cases)) - cases]), 0
    for stop in np.linspace(0, len(order), _SLICES + 1)[1:].astype(int).tolist():
        here, rest = counts[stop] - counts[start], counts[-1] - counts[stop]
        if here.min() >= minimum and (rest.min() >= minimum or not rest.any()):
            yield RiskBin(stop - start, int(here[0]), _rounded(risks[order[start:stop]].mean()))
            start = stop
