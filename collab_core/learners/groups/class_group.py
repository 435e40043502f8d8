"""A group whose model predicts classes: its calibration, its offsets and its thresholds."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.learners.groups.calibrating import Scored, calibrated, offset_of, shrunk, unchanged
from collab_core.learners.groups.group_fit import GroupFit
from collab_core.learners.groups.threshold_choice import best_shifts
from collab_core.learners.groups.training import Fitted, Training
from collab_core.learners.learner import Scores
from collab_core.models.model import Model
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.thresholds import SHIFTS


class ClassGroup(GroupFit):
    """A fit whose scores are moved to suit each site.

    A site's model is the learner's fit with three things added to its scores: what calibration
    calls for, any offset of the site's own, and the threshold that suits any per-class targets.
    `classes` name the columns of the held-out scores from which those are chosen.
    """

    def __init__(self, training: Training, sizes: Mapping[str, int], classes: Classes) -> None:
        super().__init__(sizes)
        self._training, self._classes = training, classes
        self._meaning = training.learner.scores
        self._shifted: dict[tuple[Model, bytes], Model] = {}

    def model_for(self, site: str) -> Model:
        base = self._base_model(site)
        shifts = self._by_class(base, self._shifts(site))
        if (key := (base, shifts.tobytes())) not in self._shifted:
            self._shifted[key] = base.shifted(shifts)
        return self._shifted[key]

    def fitted_for(self, site: str) -> Fitted:
        model, calibration = self.model_for(site), None
        if model.outcome.width > 1 and self._meaning is not Scores.RANKS_ONLY:
            offsets = tuple(self._by_class(model, self._offsets(site)).tolist())
            shifts = self._by_class(model, self._shifts(site))
            classes = model.outcome.as_classes()
            calibration = classes.calibration(self._calibration.slope, offsets).after(shifts)
        return Fitted(model, calibration)

    @cached_property
    def held_out(self) -> dict[str, Confusion]:
        return {site: self._held_out(site, self._shifts(site)) for site in self.training_sites}

    @property
    def error(self) -> float:
        seen = sum(self.held_out.values(), Confusion())
        return seen.mistakes / max(1, seen.rows)

    @property
    def doubts(self) -> dict[str, float]:
        doubts = {}
        for site, its in (self._scored or {}).items() if self._sites_differ else ():
            calibration = Calibration(self._calibration.slope, tuple(self._offsets(site)))
            surest = calibration.probabilities(its.scores).max(axis=1)
            if its.weights.any():
                doubts[site] = 1e-6 + 1 - float(np.average(surest, weights=its.weights))
        return doubts

    @property
    def loss(self) -> float:
        """The log loss or, with more than two classes, the error."""
        if self._training.run.outcome.width > 2 or self._scored is None:
            return self.error
        slope, scored = self._calibration.slope, self._scored
        losses = (
            its.loss(Calibration(slope, tuple(self._offsets(s)))) for s, its in scored.items()
        )
        return sum(losses) / sum(float(its.weights.sum()) for its in scored.values())

    def loss_at(self, site: str) -> float | None:
        if type(self._training.run.outcome) is not Classes or site not in (self._scored or {}):
            return None
        calibration = Calibration(self._calibration.slope, tuple(self._offsets(site)))
        return (self._scored or {})[site].loss(calibration)

    @property
    @abstractmethod
    def _scored(self) -> Mapping[str, Scored] | None:
        """Each training site's held-out scores, if they are known."""

    @abstractmethod
    def _table(self, site: str, shifts: Floats) -> Ints:
        """The site's `confusions` at every threshold, with these added to the scores."""

    @abstractmethod
    def _held_out(self, site: str, shifts: Floats) -> Confusion: ...

    def _base_model(self, site: str) -> Model:
        return self.plain_model

    @cached_property
    def _calibration(self) -> Calibration:
        if not self._meaning.need_calibrating or self._scored is None:
            return unchanged(self._classes.width)
        return calibrated(Scored.joined(self._scored.values()))

    @property
    def _has_site_offsets(self) -> bool:
        return (
            self._training.personalized
            and self._meaning.may_be_moved
            and len(self.training_sites) > 1
        )

    @cached_property
    def _site_offsets(self) -> Mapping[str, Floats]:
        if not self._has_site_offsets or self._scored is None:
            return {}
        return shrunk({s: offset_of(its, self._calibration) for s, its in self._scored.items()})

    @property
    def _sites_differ(self) -> bool:
        return any(offset.any() for offset in self._site_offsets.values())

    def _offsets(self, site: str) -> Floats:
        return np.asarray(np.add(self._calibration.offsets, self._site_offsets.get(site, 0)))

    def _to_even_odds(self, site: str) -> Floats:
        """The shifts with which the model predicts the likeliest class."""
        return self._offsets(site) / self._calibration.slope * self._meaning.may_be_moved

    def _shifts(self, site: str) -> Floats:
        if not self._training.per_class:
            return self._to_even_odds(site)
        shared, own = self._thresholds
        index = own.get(site, shared) if self._training.personalized else shared
        is_positive = np.array(self._classes.names) == self._training.run.positive
        return np.asarray(self._to_even_odds(site) + SHIFTS[index] * is_positive)

    @cached_property
    def _thresholds(self) -> tuple[int, dict[str, int]]:
        tables = [self._table(site, self._to_even_odds(site)) for site in self.training_sites]
        shared, own = best_shifts(np.array(tables), self._training.targets)
        return shared, dict(zip(self.training_sites, own, strict=True))

    def _by_class(self, model: Model, values: Floats) -> Floats:
        """The values, in the order of the model's own classes."""
        known = dict(zip(self._classes.names, values.tolist(), strict=True))
        return np.array([known.get(name, 0.0) for name in model.outcome.names])
