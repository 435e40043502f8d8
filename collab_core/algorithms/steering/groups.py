"""What the training rows of some sites teach: a model, and estimates of its mistakes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TypeAlias

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.threshold import best_shifts
from collab_core.algorithms.task import Task
from collab_core.data.rows import MISSING_CODE, Bools, Floats, Ints, Rows
from collab_core.learners.encoding import fit_encoder
from collab_core.learners.learner import relative_gradients
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.thresholds import NO_CHANCE, SHIFTS, at_shift, confusions

# Which of a site's training rows a model gets wrong or, where no row has left, how many.
Mistakes: TypeAlias = Bools | int


class GroupFit(ABC):
    """The model of some sites that train together, and how it does on rows that it has not seen.

    With per-class targets, both are at the threshold that suits those targets best.
    """

    fitted_share = 1 - 1 / tuning.FOLDS  # of the rows, that the fits behind its estimates saw

    def __init__(self, task: Task, sizes: Mapping[str, int]) -> None:
        self.training_sites, self.size = tuple(sizes), sum(sizes.values())
        self._settings, self._positive = task.settings, task.run.positive
        self._per_class = task.settings.per_class
        self._shifted: dict[int, Model] = {}

    def model_for(self, site: str) -> Model:
        """In personalized mode, a training site may have a threshold of its own."""
        if (shift := self._shift(site)) is None:
            return self.plain_model
        if shift not in self._shifted:
            self._shifted[shift] = self.plain_model.favouring(self._positive or "", SHIFTS[shift])
        return self._shifted[shift]

    @cached_property
    def held_out(self) -> dict[str, Confusion]:
        """For each training site, how its model would do on its rows if it had not seen them."""
        return {site: at_shift(table, self._shift(site)) for site, table in self._tables.items()}

    @property
    def mistakes(self) -> int:
        """The plain model's, on rows held out."""
        return sum(int(np.sum(self.mistakes_at(site))) for site in self.training_sites)

    @property
    def judged(self) -> int:
        """The rows among which those were counted."""
        return sum(map(self.judged_at, self.training_sites))

    def judged_at(self, site: str) -> int:
        return at_shift(self._tables[site]).rows

    @property
    @abstractmethod
    def plain_model(self) -> Model:
        """The learner's own fit, with no threshold moved."""

    @property
    @abstractmethod
    def small_fit_error(self) -> float | None:
        """The error of a fit on one fold, if known, to show how fast the learner improves."""

    @abstractmethod
    def mistakes_at(self, site: str) -> Mistakes:
        """The plain model's, on rows held out."""

    @abstractmethod
    def gradients(self) -> Steps[tuple[Floats, Floats]]:
        """How each site's mistakes would move a linear model, from each half of its rows."""

    @property
    @abstractmethod
    def _tables(self) -> Mapping[str, Ints]:
        """Each training site's `confusions`."""

    def _shift(self, site: str) -> int | None:
        if not self._per_class:
            return None
        shared, own = self._best_shifts
        return own.get(site, shared) if self._settings.personalized else shared

    @cached_property
    def _best_shifts(self) -> tuple[int, dict[str, int]]:
        shared, own = best_shifts(np.array(list(self._tables.values())), self._settings.targets)
        return shared, dict(zip(self._tables, own, strict=True))


class RowGroup(GroupFit):
    """A fit from released rows, judged by cross-validation. Each fit waits until it is needed."""

    def __init__(self, task: Task, rows_by_site: Mapping[str, Rows]) -> None:
        super().__init__(task, {site: len(rows) for site, rows in rows_by_site.items()})
        sizes = [len(rows) for rows in rows_by_site.values()]
        self._rows = Rows.concat(list(rows_by_site.values()))
        stops = np.cumsum(sizes).tolist()
        self._at = {s: slice(e - n, e) for s, n, e in zip(rows_by_site, sizes, stops, strict=True)}
        self._position = np.concatenate([np.arange(size) for size in sizes])
        self._fold = self._position % tuning.FOLDS
        self._learner = task.learner

    @cached_property
    def plain_model(self) -> Model:
        return self._learner(self._rows)

    @cached_property
    def small_fit_error(self) -> float:
        folds = [self._fold == fold for fold in np.unique(self._fold)[:2]]
        mistakes = [self._learner(self._rows[f]).mistakes(self._rows[~f]) for f in folds]
        return float(np.concatenate(mistakes).mean()) if len(folds) > 1 else 1.0

    def mistakes_at(self, site: str) -> Bools:
        at = self._at[site]
        return np.not_equal(self._predictions[at], self._rows.labels.codes[at])

    def gradients(self) -> Steps[tuple[Floats, Floats]]:
        yield from ()
        return self._gradients(self._position % 2 == 0), self._gradients(self._position % 2 == 1)

    @cached_property
    def _scores(self) -> Floats:
        """For each row, the scores from a fit on the other folds."""
        classes = self._rows.labels.levels
        scores = np.full((self.size, len(classes)), NO_CHANCE)
        for fold in np.unique(self._fold):
            held = self._fold == fold
            fit = self._learner(self._rows[~held] if not held.all() else self._rows)
            known = [i for i, label in enumerate(fit.classes) if label in classes]
            columns = [classes.index(fit.classes[i]) for i in known]
            scores[np.ix_(held, columns)] = fit.scores(self._rows.features[held])[:, known]
        return scores

    @cached_property
    def _predictions(self) -> Ints:
        return np.asarray(self._scores.argmax(axis=1))

    @cached_property
    def _tables(self) -> dict[str, Ints]:
        labels = self._rows.labels
        known = self._positive in labels.levels
        positive = labels.levels.index(self._positive) if known else MISSING_CODE
        shifts = SHIFTS if self._per_class else np.zeros(1)
        return {
            site: confusions(self._scores[at], labels.codes[at], positive, shifts)
            for site, at in self._at.items()
        }

    def _gradients(self, chosen: Bools) -> Floats:
        owner = np.cumsum(self._position == 0)[chosen] - 1
        rows = self._rows[chosen]
        inputs = fit_encoder(self._rows.features, fill_missing=True).encode(rows.features)
        inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0).clip(1e-12)
        inputs = np.column_stack([inputs, np.ones(len(rows))])
        one_hot = np.eye(len(rows.labels.levels))
        residuals = one_hot[rows.labels.codes] - one_hot[self._predictions[chosen]]
        sites = [owner == i for i in range(len(self.training_sites))]
        return relative_gradients(
            np.array([(residuals[at].T @ inputs[at]).ravel() for at in sites]),
            np.array([at.sum() for at in sites]),
            np.array([(residuals[at] ** 2).sum() for at in sites]),
        )
