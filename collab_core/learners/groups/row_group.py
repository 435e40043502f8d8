"""A group whose rows have all been released."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from collab_core.data.rows import Bools, Floats, Ints, Rows
from collab_core.learners.encoding import fit_encoder
from collab_core.learners.groups.calibrating import Scored, calibrated, offset_of, shrunk
from collab_core.learners.groups.class_group import ClassGroup
from collab_core.learners.groups.group_fit import Comparison
from collab_core.learners.groups.pulls import Pulls, relative_gradients
from collab_core.learners.groups.site_effects import Effect, at_site, places_of, with_effects
from collab_core.learners.groups.track_record import Fit, SiteRows, TrackRecord
from collab_core.learners.groups.training import Training
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.thresholds import SHIFTS, at_shift, confusions

# The share of the rows that the fit has which shows the learning curve. With more, the two fits
# are less noisy, and differ less.
SMALL_FIT_SHARE = 0.2
# The latest share of a site's rows that judge a fit. More give more counts, from older fits.
_JUDGED_SHARE = 2 / 3
# After a step larger than this, cross-validation starts anew. Higher: fewer, staler fits.
_LONGEST_STEP = 3


class RowGroup(ClassGroup):
    """A fit from rows, judged by the track record of the `earlier` fits of the same sites.

    In personalized mode, trees get each site's effect as an input, which a site's own model has
    built in. Each fit waits until it is needed.
    """

    def __init__(
        self, training: Training, by_site: Mapping[str, Rows], earlier: "RowGroup | None"
    ) -> None:
        self._rows = rows = SiteRows(by_site, training.run.outcome.as_classes())
        super().__init__(training, rows.sizes, rows.outcome)
        self._fits: list[Fit] = []
        self._before: TrackRecord | None = None
        if earlier and earlier.has_record and self.size <= _LONGEST_STEP * earlier.size:
            self._fits, self._before = earlier._fits_to_judge_by(self.size), earlier._record
        self._is_recent = rows.position >= rows.by_row(rows.sizes) * (1 - _JUDGED_SHARE)
        self._at_site = cache(self._model_at)

    @property
    def has_record(self) -> bool:
        return "_record" in vars(self)

    @property
    def plain_model(self) -> Model:
        return self._at_site(self._usual_effect)

    @cached_property
    def comparison(self) -> Comparison | None:
        rows, wanted = self._rows, SMALL_FIT_SHARE * self.size
        small = min(self._fits, key=lambda fit: abs(math.log(fit.rows / wanted)), default=None)
        if small is None or not 0.6 < small.rows / wanted < 1.6:
            sizes = {site: math.ceil(SMALL_FIT_SHARE * n) for site, n in rows.sizes.items()}
            small = self._fit_on(rows.position < rows.by_row(sizes), sizes)
            self._fits.insert(0, small)
        record = self._record
        unseen = self._is_recent & (rows.position >= rows.by_row(small.sizes))
        if not (chosen := unseen & (record.fitted_on >= 2 * small.rows)).any():
            return None
        scores = rows.scored_by(small, chosen), record.scores[chosen]
        mistakes = [int(rows.outcome.failures(its, rows.truth[chosen]).sum()) for its in scores]
        shares = small.rows / self.size, self._share(chosen)
        return Comparison(int(chosen.sum()), mistakes[0], mistakes[1], *shares)

    def fitted_share(self, site: str) -> float:
        return self._share(self._judged[site])

    def mistakes_at(self, site: str) -> Bools:
        at, own = self._rows.at[site], self._blind_offsets.get(site, 0)
        scores = self._folded.scores[at] + own
        return self._classes.failures(scores, self._rows.truth[at])

    def judged_at(self, site: str) -> int:
        return self._rows.sizes[site]

    def pulls(self) -> Pulls:
        """How each site's mistakes would move a linear model, from each half of its rows."""
        rows, inputs = self._rows, self._standard_inputs()
        inputs, one_hot = np.column_stack([inputs, np.ones(len(rows))]), np.eye(rows.outcome.width)
        halves: tuple[list[Any], list[Any]] = [], []
        for site, at in rows.at.items():
            predicted = (self._scores[at] + self._to_even_odds(site)).argmax(axis=1)
            residuals = one_hot[rows.truth[at]] - one_hot[predicted]
            for first, half in enumerate(halves):
                its, its_inputs = residuals[first::2], inputs[at][first::2]
                half.append(((its.T @ its_inputs).ravel(), len(its), (its**2).sum()))
        even, odd = (relative_gradients(*map(np.array, zip(*half, strict=True))) for half in halves)
        return Pulls(self.training_sites, even, odd)

    def _standard_inputs(self) -> Floats:
        features = self._rows.rows.features
        inputs = fit_encoder(features, fill_missing=True).encode(features)
        return np.asarray((inputs - inputs.mean(axis=0)) / inputs.std(axis=0).clip(1e-12))

    @cached_property
    def _fit(self) -> Fit:
        return self._fit_on(np.ones(self.size, dtype=bool), self._rows.sizes)

    def _fit_on(self, chosen: Bools, sizes: Mapping[str, int]) -> Fit:
        return Fit(self._learn(chosen, self._effects), sizes, self._effects)

    def _learn(self, chosen: Bools, effects: Mapping[str, Effect] | None = None) -> Model:
        rows = self._rows.rows
        if effects:
            rows = Rows(
                with_effects(rows.features, self._rows.effects_by_row(effects)), rows.labels
            )
        return self._training.learner(rows if chosen.all() else rows[chosen])

    def _fits_to_judge_by(self, rows: int) -> list[Fit]:
        """The fits to hand on to a group with so many rows, which the last of them will score."""
        kept = [fit for fit in self._fits if fit.rows > SMALL_FIT_SHARE * rows / 2]
        return [*kept, self._fit]

    @cached_property
    def _folded(self) -> TrackRecord:
        return TrackRecord.cross_validated(self._rows, self._learn)

    @cached_property
    def _record(self) -> TrackRecord:
        return self._before.extended(self._rows, self._fits[-1]) if self._before else self._folded

    @cached_property
    def _scores(self) -> Floats:
        """Where no fit has had the sites' effects yet, they are added to the scores."""
        scores = self._record.scores
        if not self._effects or (self._before and self._fits[-1].effects):
            return scores
        return np.asarray(scores + np.outer(self._rows.effects_by_row(self._effects)[:, 0], [0, 1]))

    @cached_property
    def _judged(self) -> dict[str, Ints]:
        """Each site's later rows. The first were scored by fits too unlike today's."""
        is_judged = self._is_recent | (self._before is None)
        return {s: at.start + np.flatnonzero(is_judged[at]) for s, at in self._rows.at.items()}

    def _share(self, chosen: Bools | Ints) -> float:
        return float(1 / (self.size / self._record.fitted_on[chosen]).mean())

    @cached_property
    def _scored(self) -> dict[str, Scored]:
        return {
            s: Scored.of(self._scores[at], self._rows.truth[at]) for s, at in self._judged.items()
        }

    @cached_property
    def _blind_offsets(self) -> Mapping[str, Floats]:
        """What each site adds to scores that do not know it."""
        if not self._has_site_offsets:
            return {}
        blind, rows = self._record.blind, self._rows
        scored = {site: Scored.of(blind[at], rows.truth[at]) for site, at in rows.at.items()}
        shared = calibrated(Scored.joined(scored.values()))
        offsets = shrunk({site: offset_of(its, shared) for site, its in scored.items()})
        return {site: offset / shared.slope for site, offset in offsets.items()}

    @cached_property
    def _effects(self) -> dict[str, Effect]:
        can_read_them = self._training.learner.reads_site_effects and self._classes.is_binary
        if not (can_read_them and self._blind_offsets):
            return {}
        rows, offsets = self._rows, {s: float(its[1]) for s, its in self._blind_offsets.items()}
        scores = self._record.blind + np.outer(rows.by_row(offsets), [0, 1])
        chances = calibrated(Scored.of(scores, rows.truth)).probabilities(scores)[:, 1]
        gradients = self._standard_inputs() * (rows.truth - chances)[:, None]
        places = places_of([gradients[at] for at in rows.at.values()])
        effects = {s: (offsets[s], *its) for s, its in zip(rows.at, places.tolist(), strict=True)}
        return effects if any(map(any, effects.values())) else {}

    @property
    def _usual_effect(self) -> Effect:
        return (0.0,) * max(map(len, self._effects.values()), default=0)

    @cached_property
    def _site_offsets(self) -> Mapping[str, Floats]:
        offsets = {} if self._effects else self._blind_offsets
        return {site: offset * self._calibration.slope for site, offset in offsets.items()}

    @property
    def _sites_differ(self) -> bool:
        return bool(self._effects) or any(its.any() for its in self._blind_offsets.values())

    def _base_model(self, site: str) -> Model:
        return self._at_site(self._effects.get(site, self._usual_effect))

    def _model_at(self, effect: Effect) -> Model:
        return at_site(self._fit.model, effect)

    def _table(self, site: str, shifts: Floats) -> Ints:
        return self._confusions(self._judged[site], shifts, SHIFTS)

    def _confusions(self, at: Ints, shifts: Floats, thresholds: Floats) -> Ints:
        scores, positive = self._scores[at] + shifts, self._training.run.positive
        return confusions(self._classes, scores, self._rows.truth[at], positive, thresholds)

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        def among(at: Ints) -> Confusion:
            return at_shift(self._confusions(at, shifts, np.zeros(1)))

        at = self._judged[site]
        return replace(
            among(at), subgroups={g: among(at[its[at]]) for g, its in self._members.items()}
        )

    @cached_property
    def _members(self) -> dict[str, Bools]:
        members: dict[str, Bools] = {}
        for partition in self._training.run.partitions:
            codes = partition.predict(self._rows.rows.features).codes
            members |= {name: codes == code for code, name in enumerate(partition.outcome.names)}
        return members
