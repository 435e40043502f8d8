"""The training rows so far, and what a learner makes of them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from collab_core._data import Bools, Ints, Rows
from collab_core._learners import Learner
from collab_core._models.model import Model
from collab_core._queries import Steps, Tally
from collab_core._study import Study

FOLDS = 5


class Group:
    """The pooled rows of some sites. Each fit is made once, when first needed."""

    def __init__(self, rows_by_site: Mapping[str, Rows], learner: Learner) -> None:
        sizes = [len(rows) for rows in rows_by_site.values()]
        self.lenders = tuple(rows_by_site)
        self.rows = Rows.concat(list(rows_by_site.values()))
        self.owner: Ints = np.repeat(np.arange(len(sizes)), sizes)
        self.position: Ints = np.concatenate([np.arange(size) for size in sizes])
        self._fold = self.position % FOLDS
        self._learner = learner

    @cached_property
    def model(self) -> Model:
        return self._learner(self.rows)

    @cached_property
    def held_out_predictions(self) -> Ints:
        """For each row, the class that a fit on the other folds gives it."""
        predictions = np.zeros(len(self.rows), dtype=np.int32)
        for fold in np.unique(self._fold):
            held = self._fold == fold
            fit = self._learner(self.rows[~held] if not held.all() else self.rows)
            predicted = fit.predict(self.rows.features[held])
            predictions[held] = predicted.codes_in(self.rows.labels.levels)
        return predictions

    @cached_property
    def held_out_mistakes(self) -> Bools:
        return np.not_equal(self.held_out_predictions, self.rows.labels.codes)

    @cached_property
    def small_fit_error(self) -> float:
        """The error of a fit on one fold, to show how fast the learner improves."""
        folds = [self._fold == fold for fold in np.unique(self._fold)[:2]]
        mistakes = [self._learner(self.rows[f]).mistakes(self.rows[~f]) for f in folds]
        return float(np.concatenate(mistakes).mean()) if len(folds) > 1 else 1.0

    def mistakes_at(self, site: str) -> Bools:
        return self.held_out_mistakes[np.flatnonzero(self.owner == self.lenders.index(site))]

    def tallies(self) -> dict[str, Tally]:
        rows = np.bincount(self.owner)
        mistakes = np.bincount(self.owner[self.held_out_mistakes], minlength=len(rows))
        return {site: Tally(int(mistakes[i]), int(rows[i])) for i, site in enumerate(self.lenders)}


class Pool:
    """Released rows, in memory only. Each site's are the start of its stream."""

    def __init__(self, study: Study, learner: Learner) -> None:
        self.rows: dict[str, Rows] = {}
        self._study = study
        self._learner = learner
        self._groups: dict[tuple[str, ...], Group] = {}

    def size(self, site: str) -> int:
        return len(self.rows.get(site, ()))

    def grow(self, fresh: Mapping[str, int]) -> Steps[None]:
        """Take these many fresh rows, and all that lenders have been tested on since last time."""
        counts = dict.fromkeys(self.rows, 0) | dict(fresh)
        yield from self.extend_to({s: self._study.frontier(s) + n for s, n in counts.items()})

    def extend_to(self, stops: Mapping[str, int]) -> Steps[bool]:
        """Take each site's rows up to a position. Says whether any was new."""
        spans = {site: range(self.size(site), stop) for site, stop in stops.items()}
        drawn = yield from self._study.sample({site: span for site, span in spans.items() if span})
        for site, rows in drawn.items():
            self.rows[site] = Rows.concat([self.rows[site], rows]) if site in self.rows else rows
        self._groups = {k: group for k, group in self._groups.items() if drawn.keys().isdisjoint(k)}
        return bool(drawn)

    def group(self, sites: Sequence[str]) -> Group:
        lenders = tuple(sorted(site for site in sites if site in self.rows))
        if lenders not in self._groups:
            self._groups[lenders] = Group({s: self.rows[s] for s in lenders}, self._learner)
        return self._groups[lenders]
