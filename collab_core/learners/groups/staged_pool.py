"""The training rows of a run in which some of them come with noise.

A fit spends all that the run allows of its rows' privacy. So each stage fits new rows, and starts
from copy import copy
from what the earlier stages taught. Rows without noise are used again in every stage.
"""

import math
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from collab_core.base.errors import InputError, listing
from collab_core.learners.groups.group_fit import GroupFit
from collab_core.learners.groups.noisy_group import Judging, NoisyGroup
from collab_core.learners.groups.number_group import NumberGroup
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.pulls import Pulls, Sites, pulls_on
from collab_core.learners.groups.training import Training
from collab_core.learners.logistic.learner import smooth_fit
from collab_core.learners.logistic.newton import Optimum
from collab_core.outcomes.numbers import Numbers
from collab_core.protocol.queries import Steps
from collab_core.run.totals import Totals

# The rows of a first stage, for each term and each unit of a total's noise. More give a better
# first model, and may be more than an easy task needs.
_ROWS_A_TERM = 65
_LEVELS_A_COLUMN = 6  # the most that count as terms for that, so more make that stage larger
# Portions of the training rows' privacy allowance. Raising one makes its answer truer, and adds to
# the noise in the fit itself.
_FOR_THE_SURVEY = 0.08  # the columns' scales and cuts
_FOR_A_FIRST_LOOK, _FOR_PULLS = 0.12, 0.06  # a rough fit, and how each site would move it
# What a split must show, in standard errors and in log loss. Higher: fewer and later splits.
_NOISY_SPLIT_GAIN, _SPLIT_LOSS = 3.5, 0.02


def pool_for(training: Training, *, may_advise: bool = True) -> Pool:
    """A run that `may_advise` another mode keeps some allowance to see whether sites conflict."""
    return StagedPool(training, may_advise) if training.noisy_sites else Pool(training)


class StagedPool(Pool):
    """A pool that knows what portion of the allowance each noisy site's latest rows have left."""

    def __init__(self, training: Training, may_advise: bool) -> None:
        super().__init__(training)
        self._learner, self._may_advise = training.sum_learner, may_advise
        self._trained: Counter[str] = Counter()  # each noisy site's rows, over all stages
        self._left: dict[str, float] = {}
        self._unfitted: set[str] = set()  # noisy sites whose latest rows no fit has had
        self._starts: dict[Sites, Optimum] = {}

    def size(self, site: str) -> int:
        return self._trained[site] or super().size(site)

    @property
    def may_refit(self) -> bool:
        return False

    @property
    def drowned(self) -> list[str]:
        fitted = (sites for sites in self._groups if sites in self._fits)
        held_back = (sites for sites in fitted if self._fits[sites].is_drowned)
        return [site for sites in held_back for site in sites if site in self._trained]

    def first_rows(self, sites: Sequence[str]) -> int:
        """The signal in a total grows with its rows, and its noise does not."""
        run, noisy = self._run, [site for site in sites if site in self._training.noisy_sites]
        variance = sum(party.variance for party in run.privacy.parties(noisy, run.helpers))
        layout = run.sites[max(sites, key=lambda site: run.sites[site].capacity)].layout
        levels = sum(min(len(its), _LEVELS_A_COLUMN) for its in layout.levels.values())
        numbers = len(layout.ranges) * (1 + len(self._learner.curve.value) / 3)
        terms = (1 + numbers + levels) * math.sqrt(max(1, run.outcome.width - 1))
        wanted = _ROWS_A_TERM * terms * math.sqrt(variance) * len(noisy) / len(sites)
        return max(super().first_rows(sites), round(wanted))

    def parted(self, sites: Sites) -> Steps[list[Sites]]:
        """The groups that these sites' pulls call for. A fit of each would cost too much to try."""
        with_rows = self._with_rows(sites)
        if with_rows in self._groups:  # its fit has left a portion only if it kept one for advice
            asked = tuple(s for s in with_rows if self._left.get(s, 1) > _FOR_PULLS / 2)
        else:
            asked = self._stage_of(with_rows)
        if len(asked) < 2 or self._trained.keys().isdisjoint(asked):
            return [sites]
        fit = yield from self._first_look(with_rows)
        pulls = yield from pulls_on(fit, self._spending(asked, _FOR_PULLS), self._training.rng)
        groups = _clusters(pulls, sites, _SPLIT_LOSS + sum(fit.excess_losses))
        if len(groups) > 1:
            self._hand_down(fit, groups)
        return groups

    def spending_only(self, portion: float) -> Pool:
        pool = copy(self)
        pool._left, pool._unfitted = dict.fromkeys(self._left, portion), set(self._unfitted)
        return pool

    def set_aside(self, portion: float) -> None:
        self._left = {site: left - portion for site, left in self._left.items()}

    def divide(self, sites: Sites, groups: Sequence[Sites]) -> None:
        """The groups' first fits will start from these sites' last."""
        if fit := self._fits.get(self._with_rows(sites)):
            self._hand_down(fit.optimum, groups)

    def _hand_down(self, fit: Optimum, groups: Sequence[Sites]) -> None:
        self._starts |= {self._with_rows(its): replace(fit, carried=0) for its in groups}

    def _next_row(self, site: str) -> int:
        if site not in self._training.noisy_sites:
            return super()._next_row(site)
        return self.frontier(site)

    def _add_span(self, site: str, span: range) -> None:
        if site not in self._training.noisy_sites:
            super()._add_span(site, span)
            return
        self._trained[site] += len(span)
        if site in self._unfitted and self._summed[site].stop == span.start:
            span = range(self._summed[site].start, span.stop)
        else:
            self._left[site] = 1.0
        self._summed[site] = span
        self._unfitted.add(site)

    def _survey_new_rows(self, portion: float = _FOR_THE_SURVEY) -> Steps[None]:
        """Only once, since each stage must have the terms of the one before."""
        if self._survey is None and (self._summed or not self._fits_rows):
            yield from super()._survey_new_rows(portion)
            self.set_aside(portion)

    def _stage_of(self, sites: Sites) -> Sites:
        """Those of the sites that have rows for a fit now."""
        return tuple(site for site in sites if site in self._unfitted or site not in self._trained)

    def _spending(self, sites: Sites, portion: float) -> Totals:
        self._left |= {site: self._left[site] - portion for site in sites if site in self._left}
        return self.totals(sites).within(portion)

    def _keeps_for_advice(self, sites: Sites) -> bool:
        return self._may_advise and len(sites) > 1 and not self._training.personalized

    def _first_look(self, sites: Sites) -> Steps[Optimum]:
        """A fit to take pulls on: the last stage's, or else a rough one of this stage."""
        if sites in self._fits:
            return self._fits[sites].optimum
        totals = self._spending(self._stage_of(sites), _FOR_A_FIRST_LOOK)
        rough = yield from smooth_fit(totals, self.survey_of(sites), self._learner.curve, None)
        self._starts[sites] = replace(rough, carried=0)  # the real fit has the same rows
        return rough

    def _new_group(self, sites: Sites) -> Steps[GroupFit]:
        training, stage = self._training, self._stage_of(sites)
        if self._trained.keys().isdisjoint(sites):
            return (yield from super()._new_group(sites))
        if not stage:
            raise InputError(
                f"A fit has used the privacy allowance of the rows drawn at {listing(sites)}. "
                "Draw more before fitting them in other groups."
            )
        survey, judging = self.survey_of(sites), Judging.of(training)
        kept = judging.portion + _FOR_PULLS * self._keeps_for_advice(sites)
        left = min(self._left.get(site, 1) for site in stage)
        earlier = self._fits[sites].optimum if sites in self._fits else self._starts.get(sites)
        totals = self._spending(stage, left - kept)
        self._fits[sites] = fit = yield from self._learner.fit_from_sums(
            totals, survey, earlier, training.rng
        )
        self._unfitted -= set(stage)
        self._left |= {site: kept - judging.portion for site in stage if site in self._left}
        group: GroupFit
        if isinstance(survey.outcome, Numbers):
            group = yield from NumberGroup.judged(
                training, self.totals(stage), survey, fit, judging
            )
        else:
            group = yield from NoisyGroup.judged_within(training, self.totals(stage), fit, judging)
        group.size = sum(map(self.size, sites))
        return group


def _clusters(pulls: Pulls, sites: Sites, least_saving: float) -> list[Sites]:
    halves, agreement = pulls.halves(sites)
    if agreement < _NOISY_SPLIT_GAIN or pulls.loss_a_unit * agreement**2 < least_saving:
        return [sites]
    return [its for half in halves for its in _clusters(pulls.among(half), half, 2 * least_saving)]
