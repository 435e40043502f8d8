"""What the training rows of some sites teach: a model, and estimates of its mistakes."""

from collections.abc import Mapping
from functools import cached_property
from typing import TypeAlias

import numpy as np

from collab_core.algorithms.modes import Mode
from collab_core.algorithms.steering.threshold import best_shifts
from collab_core.algorithms.task import Task
from collab_core.data.rows import MISSING_CODE, Bools, Floats, Ints, Rows
from collab_core.learners.encoding import fit_encoder
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion, Rate
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.thresholds import SHIFTS, confusions

FOLDS = 5
_NO_CHANCE = -1e9  # the score of a class that a fit has never seen

# Which of a site's training rows a model gets wrong or, where no row has left, how many.
Mistakes: TypeAlias = Bools | int


class Group:
    """With per-class targets, its model and estimates are at the threshold that suits them best."""

    training_sites: tuple[str, ...]
    size: int
    fitted_share = 1 - 1 / FOLDS  # of the rows, that the fits behind its estimates saw

    def __init__(self, task: Task) -> None:
        self._targets, self._positive = task.certifier.targets, task.run.positive
        self._per_class = any(target.kind is not Rate.ERROR for target in self._targets)
        self._own_thresholds = task.mode is Mode.PERSONALIZED
        self._shifted: dict[int, Model] = {}

    def model_for(self, site: str) -> Model:
        """In personalized mode, a lender may have a threshold of its own."""
        if not self._per_class:
            return self.plain_model
        if (shift := self._shift(site)) not in self._shifted:
            self._shifted[shift] = self.plain_model.favouring(self._positive or "", SHIFTS[shift])
        return self._shifted[shift]

    @cached_property
    def held_out(self) -> dict[str, Confusion]:
        """For each lender, how its model would do on its rows if it had not seen them."""
        return {s: Confusion(*table[self._shift(s)].tolist()) for s, table in self._tables.items()}

    @property
    def mistakes(self) -> int:
        """The plain model's, on rows held out."""
        return sum(int(np.sum(self.mistakes_at(site))) for site in self.training_sites)

    @property
    def plain_model(self) -> Model:
        """The learner's own fit."""
        raise NotImplementedError

    @property
    def small_fit_error(self) -> float:
        """The error of a fit on one fold, to show how fast the learner improves."""
        raise NotImplementedError

    def mistakes_at(self, site: str) -> Mistakes:
        """The plain model's, on rows held out."""
        raise NotImplementedError

    def pulls(self) -> Steps[tuple[Floats, Floats]]:
        """How each lender's mistakes pull on a linear model, from each half of its rows."""
        raise NotImplementedError

    @property
    def _tables(self) -> Mapping[str, Ints]:
        """For each lender, a Confusion's fields at each shift, or only at 0 with no such target."""
        raise NotImplementedError

    def _shift(self, site: str) -> int:
        if not self._per_class:
            return len(self._tables[site]) // 2
        shared, own = self._best_shifts
        return own.get(site, shared) if self._own_thresholds else shared

    @cached_property
    def _best_shifts(self) -> tuple[int, dict[str, int]]:
        shared, own = best_shifts(np.array(list(self._tables.values())), self._targets)
        return shared, dict(zip(self._tables, own, strict=True))


class RowGroup(Group):
    """From released rows, by cross-validation. Each fit is made once, when first needed."""

    def __init__(self, task: Task, rows_by_site: Mapping[str, Rows]) -> None:
        super().__init__(task)
        sizes = [len(rows) for rows in rows_by_site.values()]
        self.training_sites, self.size = tuple(rows_by_site), sum(sizes)
        self._rows = Rows.concat(list(rows_by_site.values()))
        stops = np.cumsum(sizes).tolist()
        self._at = {
            s: slice(e - n, e) for s, n, e in zip(self.training_sites, sizes, stops, strict=True)
        }
        self._position = np.concatenate([np.arange(size) for size in sizes])
        self._fold = self._position % FOLDS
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

    def pulls(self) -> Steps[tuple[Floats, Floats]]:
        yield from ()
        return self._pulls(self._position % 2 == 0), self._pulls(self._position % 2 == 1)

    @cached_property
    def _scores(self) -> Floats:
        """For each row, the scores from a fit on the other folds."""
        classes = self._rows.labels.levels
        scores = np.full((self.size, len(classes)), _NO_CHANCE)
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

    def _pulls(self, chosen: Bools) -> Floats:
        owner = np.cumsum(self._position == 0)[chosen] - 1
        rows = self._rows[chosen]
        inputs = fit_encoder(self._rows.features, fill_missing=True).encode(rows.features)
        inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0).clip(1e-12)
        inputs = np.column_stack([inputs, np.ones(len(rows))])
        one_hot = np.eye(len(rows.labels.levels))
        residuals = one_hot[rows.labels.codes] - one_hot[self._predictions[chosen]]
        sites = [owner == i for i in range(len(self.training_sites))]
        return relative_pulls(
            np.array([(residuals[at].T @ inputs[at]).ravel() for at in sites]),
            np.array([at.sum() for at in sites]),
            np.array([(residuals[at] ** 2).sum() for at in sites]),
        )


def relative_pulls(sums: Floats, sizes: Ints, variances: Floats) -> Floats:
    """Centred over sites, and scaled so that noise alone gives each entry unit variance."""
    centred = sums - sizes[:, None] * sums.sum(axis=0) / max(1, sizes.sum())
    return np.asarray(centred / np.sqrt(variances + 1)[:, None])
