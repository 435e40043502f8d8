"""What a learner is, and what more it needs to train from sums."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

from collab_core.data.rows import Floats, Rows
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.held_out import HeldOut
from collab_core.run.sums import TrainingSums

# The same rows always give the same model.
Learner: TypeAlias = Callable[[Rows], Model]


@dataclass(frozen=True)
class SumFit:
    """A model that was fitted from sums, and what steering needs to know of it."""

    model: Model
    held_out: Mapping[str, HeldOut]  # by site
    # For some rows of each site: the loss's gradient, and the variance of one of its entries.
    gradients: Callable[[Mapping[str, range]], Steps[tuple[Floats, Floats]]] | None = None


@runtime_checkable
class SumLearner(Protocol):
    """A learner that also trains at sites whose rows stay at home."""

    share: Share  # the level that answers its queries

    def check(self, sites: Sequence[Description]) -> None:
        """Raise InputError, before any row is touched, if it cannot train at these sites."""

    def fit_from_sums(self, sums: TrainingSums) -> Steps[SumFit]: ...
