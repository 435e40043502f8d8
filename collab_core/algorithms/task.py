"""What every algorithm is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from collab_core.algorithms.settings import Settings
from collab_core.certify.certifier import Certifier
from collab_core.learners.learner import Learner
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState


@dataclass(frozen=True)
class Task:
    """All that an algorithm has: the run to ask through, its certifier, a learner and settings."""

    run: RunState
    certifier: Certifier
    learner: Learner
    settings: Settings
    rng: np.random.Generator
    announce: Callable[[str], None] = lambda _: None  # tells the user something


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


@dataclass(frozen=True)
class Outcome:
    """A model for every site. Whether it is certified is for the certifier to say."""

    models: Mapping[str, Model]
    advice: Advice = field(default_factory=Advice)


Algorithm: TypeAlias = Callable[[Task], Steps[Outcome]]
