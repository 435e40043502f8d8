"""What every algorithm is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from collab_core.algorithms.settings import Settings
from collab_core.algorithms.subgroups import SubgroupColumn
from collab_core.certify.certifier import Certifier
from collab_core.data.rows import Floats
from collab_core.learners.learner import Learner, SumLearner
from collab_core.learners.registry import LearnerName
from collab_core.models.calibration import Calibration
from collab_core.models.model import Model
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState
from collab_core.stats.validation import Validation


@dataclass(frozen=True)
class Task:
    """All that an algorithm has: the run to ask through, its certifier, a learner and settings."""

    run: RunState
    certifier: Certifier
    learner: Learner
    settings: Settings
    rng: np.random.Generator
    announce: Callable[[str], None] = lambda _: None  # tells the user something
    rivals: Mapping[str, Learner] = field(default_factory=dict)  # that --best may choose instead
    subgroups: Sequence[SubgroupColumn] = ()

    def trains_at(self, site: str) -> bool:
        """Whether the site's share level suits the learner."""
        share = self.run.sites[site].share
        return share is Share.ROWS or share in self._levels

    @property
    def fits_slowly(self) -> bool:
        """Whether each fit takes hundreds of round trips."""
        has_sums = any(site.share is Share.TREES for site in self.run.sites.values())
        return has_sums and self.settings.learner == LearnerName.TREES

    @cached_property
    def noisy_sites(self) -> list[str]:
        """Those whose training sums have noise."""
        return [n for n, site in self.run.sites.items() if site.privacy and self.trains_at(n)]

    @cached_property
    def _levels(self) -> set[Share]:
        return self.learner.levels if isinstance(self.learner, SumLearner) else set()


@dataclass(frozen=True)
class Advice:
    """Estimates of why a run fell short and what would help. None of it is guaranteed."""

    rows_needed: Mapping[str, int] = field(default_factory=dict)  # for tables that are too small
    # Where it is positive rows that are too few: about how many there are, and are needed.
    positives_needed: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    epsilon: float | None = None
    more_budget: bool = False
    personalize: bool = False
    capped: Sequence[str] = ()  # sites at which the run met a cap of the owner's
    noisy: Sequence[str] = ()  # sites whose noise blurred the model more than chance did
    small_groups: Mapping[tuple[str, str], int] = field(
        default_factory=dict
    )  # rows, by site and group


@dataclass(frozen=True, eq=False)
class Fitted:
    """A site's model, with what else its training tells."""

    model: Model
    calibration: Calibration | None = None
    # Of a linear model's weights, where there are two classes. It is worked out when it is wanted.
    covariance: Callable[[], Floats | None] = lambda: None


@dataclass(frozen=True)
class SiteValidation:
    """How the model did on a site's test rows, and one from its rows alone, or why not."""

    joint: Validation | str
    own: Validation | str = ""


@dataclass(frozen=True)
class Outcome:
    """A model for every site. Whether it is certified is for the certifier to say."""

    models: Mapping[str, Model]
    advice: Advice = field(default_factory=Advice)
    fitted: Mapping[str, Fitted] = field(default_factory=dict)  # the same models
    validated: Mapping[str, SiteValidation] = field(default_factory=dict)
    learner: str | None = None  # if the algorithm chose it

    @classmethod
    def of(cls, fitted: Mapping[str, Fitted], advice: Advice | None = None) -> Self:
        return cls(models_of(fitted), advice or Advice(), fitted)


def models_of(fitted: Mapping[str, Fitted]) -> dict[str, Model]:
    return {site: its.model for site, its in fitted.items()}


Algorithm: TypeAlias = Callable[[Task], Steps[Outcome]]
