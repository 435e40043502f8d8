"""What the training rows of some sites teach: a model, and estimates of its mistakes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from collab_core.data.rows import Bools
from collab_core.learners.groups.training import Fitted
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion

# Which of a site's training rows a model gets wrong or, where no row has left, how many.
Mistakes: TypeAlias = Bools | int


@dataclass(frozen=True)
class Comparison:
    """The mistakes, on the same rows, of fits on a small and a large share of the training rows."""

    rows: int
    small_mistakes: float
    large_mistakes: float
    small: float
    large: float


class GroupFit(ABC):
    """The model of some sites that train together, and how it does on rows that it has not seen."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.training_sites, self.size = tuple(sizes), sum(sizes.values())

    @abstractmethod
    def model_for(self, site: str) -> Model: ...

    @abstractmethod
    def fitted_for(self, site: str) -> Fitted: ...

    @property
    @abstractmethod
    def held_out(self) -> dict[str, Confusion]:
        """For each training site, how its model would do on its rows if it had not seen them."""

    @property
    def doubts(self) -> dict[str, float]:
        """Where sites have offsets, the error at each that its own probabilities foretell."""
        return {}

    @property
    @abstractmethod
    def loss(self) -> float:
        """Of a row, to choose a learner by."""

    def loss_at(self, site: str) -> float | None:
        """The log loss of all that site's held-out rows, where it is known."""
        return None

    @property
    @abstractmethod
    def plain_model(self) -> Model:
        """The learner's own fit, for no site in particular."""

    @property
    @abstractmethod
    def comparison(self) -> Comparison | None:
        """Two fits of different sizes, which show how fast the learner improves."""

    @abstractmethod
    def fitted_share(self, site: str) -> float:
        """The share of the training rows that the fits behind the site's estimates had seen."""

    @abstractmethod
    def mistakes_at(self, site: str) -> Mistakes:
        """Its mistakes on rows that were held out, counted in a way that is fair between groups."""

    @abstractmethod
    def judged_at(self, site: str) -> int:
        """The rows among which those were counted."""
