"""What all oracles share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from collab_core.base.errors import InputError, NotRealizableError, listing
from collab_core.data.rows import Bools, Features, Floats, Ints, Kind, Rows
from collab_core.learners.learner import Learner, Scores
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.outcome import joint_outcome
from collab_core.protocol.description import Description
from collab_core.stats.sample_sizes import Capacity

_REWEIGHTINGS = 8


class HypothesisClass(Protocol):
    """Fixed before any row is drawn. The second of its two classes is the positive one."""

    name: str
    outcome: Classes
    capacity: Capacity

    def consistent(self, features: Features, positive: Bools) -> Model | None:
        """A hypothesis with no mistake on these rows, if there is one."""

    def least_error(self, features: Features, positive: Bools, weights: Floats) -> Model:
        """A hypothesis with the least weighted error, or a surrogate for it."""


@dataclass(frozen=True)
class Oracle(Learner):
    """A learner that finds a consistent hypothesis or, if it `tolerates_errors`, a best one."""

    hypotheses: HypothesisClass
    tolerates_errors: bool = False
    scores = Scores.RANKS_ONLY

    @property
    def capacity(self) -> Capacity:
        return self.hypotheses.capacity

    def __call__(self, rows: Rows) -> Model:
        return self.fit_to_groups(rows, np.zeros(len(rows), dtype=np.int32))

    def fit_to_groups(self, rows: Rows, group: Ints) -> Model:
        """Algorithm 2 needs a fit that is good on each group of rows, not only on average."""
        hypotheses = self.hypotheses
        positive = hypotheses.outcome.truth(rows.labels) == 1
        if (model := hypotheses.consistent(rows.features, positive)) is not None:
            return model
        if not self.tolerates_errors:
            raise NotRealizableError(
                f"The data is not realizable: no {hypotheses.name} fits all {len(rows):,} rows "
                f"of a sample. Use the learner's -erm form, which minimises error, or --learner "
                "trees or linear with practical constants."
            )
        sizes, fits = np.bincount(group), []
        weights = 1 / sizes
        for _ in range(_REWEIGHTINGS if len(sizes) > 1 else 1):
            model = hypotheses.least_error(rows.features, positive, weights[group])
            errors = np.bincount(group, model.failures(rows)) / sizes
            fits.append((errors.max(), model))
            weights[errors.argmax()] *= 2
        return min(fits, key=lambda fit: fit[0])[1]


def two_classes(sites: Sequence[Description]) -> Classes:
    classes = joint_outcome(site.outcome for site in sites).as_classes()
    if not classes.is_binary:
        raise InputError(
            f"The exact oracles need two classes, and there are {classes.width}. "
            "Use --learner trees or linear."
        )
    return classes


def numeric_encoder(sites: Sequence[Description]) -> Encoder:
    """Every column, with missing cells as 0: a class must not depend on the sample."""
    texts = {n for site in sites for n, kind in site.columns.items() if kind is Kind.CATEGORICAL}
    if texts:
        raise InputError(
            f"Halfspaces and boxes have no known VC dimension over categories, as in "
            f"{listing(map(repr, sorted(texts)))}. Remove those columns, or use --learner trees "
            "or linear."
        )
    return Encoder(tuple(NumberInput(name, 0.0) for name in sorted(sites[0].columns)))
