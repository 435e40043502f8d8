"""Scores of training rows from fits that had not seen them.

Each new batch is scored by the latest fit before anything trains on it, so a round costs at most
one fit. Only rows with no earlier fit to judge need cross-validation.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from collab_core.data.rows import Bools, Features, Floats, Rows
from collab_core.learners.groups.site_effects import Effect, with_effects
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.thresholds import NO_CHANCE

_FOLDS = 3  # more give steadier estimates of a first fit, and take longer


@dataclass(frozen=True, eq=False)
class Fit:
    """A model of the first so many rows of each site. It may read the site's effect."""

    model: Model
    sizes: Mapping[str, int]
    effects: Mapping[str, Effect] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(self.sizes.values())

    def scores(self, features: Features, effects: Floats, classes: Classes) -> Floats:
        """A column for each of these classes."""
        names, scores = self.model.outcome.names, np.full((len(features), classes.width), NO_CHANCE)
        known = [i for i, name in enumerate(names) if name in classes.names]
        if len(features):
            own = self.model.scores(with_effects(features, effects) if self.effects else features)
            scores[:, [classes.place(names[i]) for i in known]] = own[:, known]
        return scores


class SiteRows:
    """Some sites' training rows, one site after another."""

    def __init__(self, by_site: Mapping[str, Rows], classes: Classes) -> None:
        self.sizes = {site: len(rows) for site, rows in by_site.items()}
        self.rows, self.outcome = Rows.concat(list(by_site.values())), classes
        self.truth = classes.truth(self.rows.labels)
        self.position = np.concatenate([np.arange(size) for size in self.sizes.values()])
        stops = np.cumsum(list(self.sizes.values())).tolist()
        self.at = {s: slice(e - n, e) for (s, n), e in zip(self.sizes.items(), stops, strict=True)}

    def __len__(self) -> int:
        return len(self.position)

    def by_row(self, values: Mapping[str, float]) -> Floats:
        """Each row's site's value, or 0."""
        return np.repeat([float(values.get(s, 0)) for s in self.sizes], list(self.sizes.values()))

    def effects_by_row(self, effects: Mapping[str, Effect]) -> Floats:
        usual = (0.0,) * max(map(len, effects.values()), default=0)
        lines = np.array([effects.get(site, usual) for site in self.sizes])
        return lines.repeat(list(self.sizes.values()), axis=0)

    def scored_by(self, fit: Fit, chosen: Bools, *, blind: bool = False) -> Floats:
        effects = self.effects_by_row(fit.effects)[chosen] * (not blind)
        return fit.scores(self.rows.features[chosen], effects, self.outcome)


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """For each row: its scores, those without its site's effect, and the size of their fit."""

    sizes: Mapping[str, int]
    scores: Floats
    blind: Floats
    fitted_on: Floats

    @classmethod
    def cross_validated(cls, rows: SiteRows, fit: Callable[[Bools], Model]) -> Self:
        folds = (rows.position + np.cumsum(rows.position == 0)) % _FOLDS
        scores = np.empty((len(rows), rows.outcome.width))
        for held in (folds == fold for fold in np.unique(folds)):
            scores[held] = rows.scored_by(Fit(fit(held if held.all() else ~held), {}), held)
        fitted_on = np.full(len(rows), len(rows) * (1 - 1 / _FOLDS))
        return cls(rows.sizes, scores, scores, fitted_on)

    def extended(self, rows: SiteRows, latest: Fit) -> "TrackRecord":
        is_new = rows.position >= rows.by_row(self.sizes)
        scores, blind = np.empty((2, len(rows), rows.outcome.width))
        scores[~is_new], blind[~is_new] = self.scores, self.blind
        scores[is_new] = rows.scored_by(latest, is_new)
        blind[is_new] = (
            rows.scored_by(latest, is_new, blind=True) if latest.effects else scores[is_new]
        )
        fitted_on = np.full(len(rows), float(latest.rows))
        fitted_on[~is_new] = self.fitted_on
        return TrackRecord(rows.sizes, scores, blind, fitted_on)
