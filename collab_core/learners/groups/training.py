"""What fitting needs to know of a run, and what it gives for each site."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collab_core.learners.learner import Learner, SumLearner
from collab_core.models.model import Model
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.metrics import Target
from collab_core.run.state import RunState


@dataclass(frozen=True, kw_only=True)
class Training:
    """The run to ask through, its learner, and what its models are for."""

    run: RunState
    learner: Learner
    rng: np.random.Generator
    targets: tuple[Target, ...] = ()  # for a site as a whole; the certifier adds its subgroups'
    personalized: bool = False

    @property
    def per_class(self) -> bool:
        """Whether some target calls for a threshold on the positive class."""
        return any(target.metric.per_class for target in self.targets)

    def trains_at(self, site: str) -> bool:
        """Whether the site's share level suits the learner."""
        return self.run.sites[site].share in self.learner.levels

    @cached_property
    def noisy_sites(self) -> list[str]:
        """The sites whose training sums have noise."""
        return [n for n, site in self.run.sites.items() if site.privacy and self.trains_at(n)]

    @property
    def fits_slowly(self) -> bool:
        """Whether each fit takes hundreds of round trips."""
        has_sums = any(site.share.sums and self.trains_at(n) for n, site in self.run.sites.items())
        return has_sums and self.sum_learner.takes_many_round_trips

    @property
    def sum_learner(self) -> SumLearner:
        """The learner, in a run where some site trains by sums."""
        assert isinstance(self.learner, SumLearner)
        return self.learner


@dataclass(frozen=True, eq=False)
class Fitted:
    """A site's model, with what else its training tells."""

    model: Model
    calibration: Calibration | None = None


def models_of(fitted: Mapping[str, Fitted]) -> dict[str, Model]:
    return {site: its.model for site, its in fitted.items()}
