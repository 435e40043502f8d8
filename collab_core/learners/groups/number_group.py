"""A group whose label is a number. It is fitted from totals, also where its rows were released."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from collab_core.data.rows import Floats
from collab_core.learners.groups.group_fit import Comparison, GroupFit
from collab_core.learners.groups.noisy_group import Judging, counted_with_noise
from collab_core.learners.groups.site_effects import without_site_input
from collab_core.learners.groups.summed_group import compared_with_own_rows, share_fitted
from collab_core.learners.groups.training import Fitted, Training
from collab_core.learners.learner import SumFit
from collab_core.learners.survey import Survey
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.numbers import Intervals, middles_of, widenings
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.profile import Profile
from collab_core.run.totals import Totals

# Of the allowance for intervals, the portion that finds how wide they must be. Higher: a better
# first guess at that, and noisier differences between rows.
_FOR_SCALE = 0.15
# Intervals start out missing this share of what their target allows, which leaves a later test room
# to pass. Higher: narrower intervals, and longer tests.
_MISSES_ALLOWED = 0.7
# An interval's width is this power of its residual's expected size. Higher: coverage is more even
# between sure rows and doubtful ones, and intervals are wider on average.
_WIDTH_POWER = 0.7


class NumberGroup(GroupFit):
    """It is judged by counts of its mistakes: by folds, or with noise on its own training rows."""

    def __init__(self, sizes: Mapping[str, int], fit: SumFit) -> None:
        super().__init__(sizes)
        self._fit, self._at_site = fit, cache(partial(without_site_input, fit.model))
        self._seen: dict[str, Confusion] = {}
        self._fitted_mistakes: int | None = None
        self._loss = 0.0

    @classmethod
    def judged(
        cls, training: Training, totals: Totals, survey: Survey, fit: SumFit, judging: Judging
    ) -> Steps["NumberGroup"]:
        if isinstance(training.run.outcome, Intervals):
            model = yield from _with_intervals(training, totals.within(judging.widths), survey, fit)
            group = cls(totals.sizes, replace(fit, model=model))
        else:
            group = cls(totals.sizes, fit)
        if judging.mistakes and totals.noise:
            counting = totals.within(judging.mistakes)
            group._seen = yield from counted_with_noise(training, counting, group, fit.optimism)
        if fit.held_out:
            yield from group._count_by_folds(training, totals, fit)
        return group

    def _count_by_folds(self, training: Training, totals: Totals, fit: SumFit) -> Steps[None]:
        for fold, model in fit.held_out:
            tests = {site: training.run.test_of(site, model) for site in totals.sizes}
            for site, total in (yield from totals.among(fold).each(tests)).items():
                seen = tests[site].confusion(total.values.round().astype(int), round(total.rows))
                self._seen[site] = self._seen.get(site, Confusion()) + seen
        fold, model = fit.held_out[0]
        profile = replace(Profile.of(model, noisy=False), edges=np.zeros(0))
        total = yield from totals.among(fold).total(profile)
        self._loss = float(total.values @ abs(middles_of(profile.cuts))) / max(1, total.rows)
        if len(fit.held_out) > 1:
            self._fitted_mistakes = round((yield from totals.total(Mistakes(fit.model))).values[0])

    def model_for(self, site: str) -> Model:
        return self._at_site(site)

    def fitted_for(self, site: str) -> Fitted:
        return Fitted(self.model_for(site))

    @property
    def plain_model(self) -> Model:
        return self._at_site(None)

    @property
    def held_out(self) -> dict[str, Confusion]:
        return {site: self._seen.get(site, Confusion()) for site in self.training_sites}

    @property
    def loss(self) -> float:
        """The mean absolute error, on the one fold that every learner holds out."""
        return self._loss

    @property
    def comparison(self) -> Comparison | None:
        seen = sum(self._seen.values(), Confusion())
        return compared_with_own_rows(seen, self._fitted_mistakes, self.fitted_share(""))

    def fitted_share(self, site: str) -> float:
        return share_fitted(self._fit)

    def mistakes_at(self, site: str) -> int:
        return self.held_out[site].mistakes

    def judged_at(self, site: str) -> int:
        return self.held_out[site].rows


def _with_intervals(
    training: Training, totals: Totals, survey: Survey, fit: SumFit
) -> Steps[Model]:
    """Widths are fitted to the residuals of rows that the fit had not seen, where it has some."""
    model = fit.model
    if len(fit.held_out) == 1 and totals.among(fit.held_out[0][0]).rows:
        totals, model = totals.among(fit.held_out[0][0]), fit.held_out[0][1]
    widths = yield from training.sum_learner.fit_widths(
        totals.within(1 - _FOR_SCALE), survey, replace(fit, model=model), training.rng
    )
    widths *= _WIDTH_POWER
    test = Mistakes(model.with_widths(widths), widenings=widenings(noisy=bool(totals.noise)))
    each = (yield from totals.each(test, _FOR_SCALE)).values()
    shares = np.sum([its.values for its in each], axis=0) / sum(its.rows for its in each)
    allowed = _MISSES_ALLOWED * min((its.limit for its in training.targets), default=0.1)
    step = _widening_for(allowed, shares, test.widenings)
    return fit.model.with_widths(widths).shifted(np.array([0, step]))


def _widening_for(misses: float, shares: Floats, steps: tuple[float, ...]) -> float:
    """`shares` are of the rows for which each step is the widest that misses them."""
    missed = np.maximum.accumulate(shares[::-1].cumsum()) + 1e-9 * np.arange(len(steps))
    return float(np.interp(misses, missed, steps[::-1]))
