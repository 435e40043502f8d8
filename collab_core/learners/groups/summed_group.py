"""A group in which some site answers with sums, and how its model is judged."""

from collections.abc import Mapping
from functools import cache, cached_property, partial

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.learners.groups.calibrating import Scored, calibrated, unchanged
from collab_core.learners.groups.class_group import ClassGroup
from collab_core.learners.groups.group_fit import Comparison
from collab_core.learners.groups.row_group import SMALL_FIT_SHARE
from collab_core.learners.groups.site_effects import without_site_input
from collab_core.learners.groups.training import Training
from collab_core.learners.learner import SumFit
from collab_core.models.model import Model
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.thresholds import FEW_SHIFTS, SHIFTS, at_shift, confusions_from
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.profile import Profile
from collab_core.run.totals import Total, Totals


def margins_of(model: Model, positive: str, *, noisy: bool) -> Margins | Profile:
    """An event's profile has the same kinds of row, with the censored as the third."""
    edges = FEW_SHIFTS if noisy else SHIFTS
    if isinstance(model.outcome, Events):
        return Profile(model, edges, np.zeros(0), model.outcome.main_score)
    return Margins(model, positive, tuple(edges.tolist()))


def table_of(margins: Margins | Profile, total: Total) -> Ints:
    counts, edges = total.values.reshape(margins.kinds, -1), np.array(margins.edges)
    return confusions_from(counts, edges, round(total.rows), censored=isinstance(margins, Profile))


def share_fitted(fit: SumFit | None) -> float:
    """Of the rows, by the fits that judge it."""
    return 1 - 1 / fit.held_out[0][0].count if fit and fit.held_out else 1


def compared_with_own_rows(seen: Confusion, on_own: int | None, large: float) -> Comparison | None:
    """The error above its floor falls as 1/n, and the fit's own error is as far below it."""
    if on_own is None:
        return None
    excess = max(0, seen.mistakes - on_own) / (1 + 1 / large)
    worse = min(seen.rows, seen.mistakes + (1 / SMALL_FIT_SHARE - 1 / large) * excess)
    return Comparison(seen.rows, worse, seen.mistakes, SMALL_FIT_SHARE, large)


class SummedGroup(ClassGroup):
    """A model that is judged by each site's `confusions`, of rows that it was not fitted to.

    Those count one class against all others, so only two classes are calibrated.
    """

    def __init__(
        self,
        training: Training,
        sizes: Mapping[str, int],
        model: Model,
        tables: Mapping[str, Ints],
        fit: SumFit | None = None,
    ) -> None:
        reference = training.run.reference
        others = [name for name in model.outcome.names if name != reference]
        self._at_site, self._tables, self._fit = (
            cache(partial(without_site_input, model)),
            tables,
            fit,
        )
        self._has_hazards = isinstance(model.outcome, Events)
        self._is_binary = len(others) == model.outcome.width - 1 == 1
        self._fitted_mistakes: int | None = None
        self._on_first_fold: SummedGroup | None = None
        super().__init__(
            training, sizes, Classes((others[0] if self._is_binary else "", reference))
        )

    @classmethod
    def judged(cls, training: Training, totals: Totals, fit: SumFit) -> Steps["SummedGroup"]:
        """From exact sums, by the fit's own folds."""
        tables: dict[str, Ints] = {}
        on_first_fold = None
        for fold, model in fit.held_out:
            margins = margins_of(model, training.run.reference, noisy=False)
            for site, total in (yield from totals.among(fold).each(margins)).items():
                tables[site] = tables.get(site, 0) + table_of(margins, total)
            on_first_fold = on_first_fold or cls(training, totals.sizes, fit.model, {**tables}, fit)
        group = cls(training, totals.sizes, fit.model, tables, fit)
        if len(fit.held_out) > 1:
            group._on_first_fold = on_first_fold
            margins = margins_of(fit.model, training.run.reference, noisy=False)
            on_own_rows = table_of(margins, (yield from totals.total(margins)))
            group._fitted_mistakes = at_shift(on_own_rows).mistakes
        return group

    @property
    def loss(self) -> float:
        """On the one fold that every learner holds out, so that chance favours none of them."""
        if self._on_first_fold:
            return self._on_first_fold.loss
        if self._has_hazards and self._scored:  # which rank people as log odds would
            scored = Scored.joined(self._scored.values())
            return scored.loss(calibrated(scored)) / float(scored.weights.sum())
        return super().loss

    @property
    def plain_model(self) -> Model:
        return self._at_site(None)

    def _base_model(self, site: str) -> Model:
        return self._at_site(site)

    @property
    def comparison(self) -> Comparison | None:
        seen = sum(map(at_shift, self._tables.values()), Confusion())
        return compared_with_own_rows(seen, self._fitted_mistakes, self.fitted_share(""))

    def fitted_share(self, site: str) -> float:
        return share_fitted(self._fit)

    def mistakes_at(self, site: str) -> int:
        return self._held_out(site, self._to_even_odds(site)).mistakes

    def judged_at(self, site: str) -> int:
        return at_shift(self._tables[site]).rows

    @cached_property
    def _scored(self) -> Mapping[str, Scored] | None:
        scored = {site: Scored.from_table(table) for site, table in self._tables.items()}
        return scored if any(len(its.truth) for its in scored.values()) else None

    @cached_property
    def _calibration(self) -> Calibration:
        return unchanged(2) if self._has_hazards else super()._calibration

    @property
    def _has_site_offsets(self) -> bool:
        """The fit itself has had the site as an input."""
        return False

    def _offsets(self, site: str) -> Floats:
        return super()._offsets(site) if self._is_binary else np.zeros(2)

    def _table(self, site: str, shifts: Floats) -> Ints:
        nearest = abs(SHIFTS[:, None] + shifts[1] - shifts[0] - SHIFTS).argmin(axis=1)
        return np.asarray(self._tables[site][nearest])

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        seen = at_shift(self._table(site, shifts))
        return seen if self._training.run.positive else Confusion(seen.rows, seen.mistakes)
