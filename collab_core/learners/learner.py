"""What a learner is, and what more it needs to train from sums."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from collab_core.data.rows import MISSING_CODE, Floats, Ints, Rows
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import Part
from collab_core.protocol.sums.held_out import HeldOut, SumHeldOut
from collab_core.protocol.sums.leaves import SumThresholds
from collab_core.protocol.sums.logistic import Point
from collab_core.protocol.sums.moments import Moments
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.thresholds import NO_CHANCE, confusions, shifts_for
from collab_core.run.sums import TrainingSums, total

# The same rows always give the same model.
Learner: TypeAlias = Callable[[Rows], Model]


@dataclass(frozen=True)
class SumFit:
    """A model that was fitted from sums, and what steering needs to know of it."""

    model: Model
    held_out: Mapping[str, HeldOut]  # by site
    # How each site pulls on the model, by two halves of its rows, on the scale of pure noise.
    pulls: Callable[[], Steps[tuple[Floats, Floats]]] | None = None
    fitted_share: float = 1.0  # of the rows, that the fit behind `held_out` had seen
    memory: Any = None  # the learner's own, for its next fit
    covariance: Floats | None = None  # of a linear model's weights, with two classes
    starved: Collection[str] = ()  # sites whose batches had no room left for it


@runtime_checkable
class SumLearner(Protocol):
    """A learner that also trains at sites whose rows stay at home."""

    share: Share  # the level that answers its queries

    def check(self, sites: Sequence[Description]) -> None:
        """Raise InputError, before any row is touched, if it cannot train at these sites."""

    def needs(self, site: Description) -> tuple[int, int]:
        """The rows that a site must have summed for a fit, and the room that they must have."""

    def fit_from_sums(
        self, sums: TrainingSums, moments: Mapping[str, Moments], earlier: SumFit | None
    ) -> Steps[SumFit]: ...


def constant_fit(moments: Mapping[str, Moments], positive: str | None) -> SumFit:
    """Always the commonest class. How that does, the sites' class counts tell."""
    counts = total(moments).classes
    label, held_out = max(sorted(counts), key=counts.__getitem__), {}
    for site, own in moments.items():
        classes = [label, *sorted({*own.classes, positive or label} - {label})]
        truth = np.repeat(np.arange(len(classes)), [own.classes.get(name, 0) for name in classes])
        scores = np.tile(np.where(np.arange(len(classes)), NO_CHANCE, 0.0), (len(truth), 1))
        code = MISSING_CODE if positive is None else classes.index(positive)
        table = confusions(scores, truth, code, shifts_for(positive))
        held_out[site] = HeldOut(table, int(np.count_nonzero(truth)))
    return SumFit(Model.constant(label), held_out)


def relative_gradients(sums: Floats, sizes: Ints, variances: Floats) -> Floats:
    """Centred over sites, and scaled so that noise alone gives each entry unit variance."""
    centred = sums - sizes[:, None] * sums.sum(axis=0) / max(1, sizes.sum())
    return np.asarray(centred / np.sqrt(variances + 1)[:, None])


def mistakes_query(model: Model) -> SumQuery[HeldOut]:
    """Over whole batches. A test of the same rows would count the classes that they leave out."""
    if isinstance(model.rule, Trees):
        return SumThresholds(model, Part.ALL)
    point = Point(model, np.zeros(model.encoder.width), np.ones(model.encoder.width))
    return SumHeldOut(point, np.zeros((point.size, point.size)))
