"""The training rows so far: those that were released, and those that their sites only sum."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from collab_core.base.errors import PeerError, listing
from collab_core.data.moments import ColumnFacts
from collab_core.data.rows import Rows
from collab_core.data.site_input import SITE, level_of
from collab_core.learners.groups.group_fit import GroupFit, Mistakes
from collab_core.learners.groups.noisy_group import Judging
from collab_core.learners.groups.number_group import NumberGroup
from collab_core.learners.groups.pulls import Pulls, pulls_on
from collab_core.learners.groups.row_group import RowGroup
from collab_core.learners.groups.summed_group import SummedGroup
from collab_core.learners.groups.training import Fitted, Training
from collab_core.learners.learner import Learner, SumFit
from collab_core.learners.survey import Survey, joint_layout, surveyed
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.metrics import merged
from collab_core.outcomes.numbers import Numbers
from collab_core.protocol.queries import Steps
from collab_core.run.totals import Totals

TOGETHER = "the sites together"  # in place of a site's name, for what only a total shows
# The rows of a group's first fit, and of one that takes many round trips. More save rounds, and
# may be more than an easy task needs.
FIRST_ROWS, _FIRST_SLOW_ROWS = 60, 400


class Pool:
    """A run's training rows: the start of each site's stream. Released ones stay in memory."""

    def __init__(self, training: Training) -> None:
        self._training, self._run = training, training.run
        self._rows: dict[str, Rows] = {}
        self._summed: dict[str, range] = {}  # the spans that the next fit is over
        self._survey: Survey | None = None
        self._groups: dict[tuple[str, ...], GroupFit] = {}
        self._fits: dict[tuple[str, ...], SumFit] = {}
        self._last_groups: dict[tuple[str, ...], RowGroup] = {}
        self.probed: dict[str, list[range]] = {}  # spans, at sites that were scored with noise

    def size(self, site: str) -> int:
        """How many of the site's rows are trained on."""
        return len(self._summed.get(site) or self._rows.get(site, ()))

    def frontier(self, site: str) -> int:
        """The position from which no row is touched, or waits for a fit."""
        return max(self._run.frontier(site), self._summed.get(site, range(0)).stop)

    @property
    def may_refit(self) -> bool:
        """Whether the same rows can be fitted again, with other sites or another learner."""
        return self._run.may_refit

    @property
    def drowned(self) -> list[str]:
        """The sites whose noise, more than their data, held their model back."""
        return []

    def first_rows(self, sites: Sequence[str]) -> int:
        """The fewest rows that are worth fitting for these sites."""
        return _FIRST_SLOW_ROWS if self._training.fits_slowly else FIRST_ROWS

    def grow(self, fresh: Mapping[str, int]) -> Steps[bool]:
        """Take these many fresh rows, and all that training sites have since been tested on."""
        counts = dict.fromkeys([*self._rows, *self._summed], 0) | dict(fresh)
        return self.extend_to({site: self.frontier(site) + n for site, n in counts.items()})

    def extend_to(self, stops: Mapping[str, int]) -> Steps[bool]:
        """Take each site's rows up to a position, or its owner's cap. Says whether any was new."""
        run = self._run
        spans = {
            s: range(self._next_row(s), min(stop, run.training_cap(s))) for s, stop in stops.items()
        }
        spans = {site: span for site, span in spans.items() if span}
        released = {site: span for site, span in spans.items() if not run.sites[site].share.sums}
        drawn = yield from run.sample(released)
        for site, rows in drawn.items():
            self._rows[site] = Rows.concat([self._rows[site], rows]) if self.size(site) else rows
        summed = yield from run.labelled(
            {s: span for s, span in spans.items() if s not in released}
        )
        for site, span in summed.items():
            self._add_span(site, span)
        grown = {*drawn, *summed}
        self._groups = {k: group for k, group in self._groups.items() if grown.isdisjoint(k)}
        if grown:
            yield from self._survey_new_rows()
        return bool(grown)

    def group(self, sites: Sequence[str]) -> Steps[GroupFit]:
        training_sites = self._with_rows(sites)
        if not training_sites:
            raise PeerError(f"No row at {listing(sites)} could be labelled. Add rows or sites.")
        if training_sites not in self._groups:
            self._groups[training_sites] = yield from self._new_group(training_sites)
        return self._groups[training_sites]

    def fitted(
        self, partition: Sequence[Sequence[str]], only: Container[str] | None = None
    ) -> Steps[dict[str, Fitted]]:
        fitted: dict[str, Fitted] = {}
        for sites in partition:
            group = yield from self.group(sites)
            fitted |= {s: group.fitted_for(s) for s in sites if only is None or s in only}
        return fitted

    def pulls(self, sites: Sequence[str]) -> Steps[Pulls]:
        group, with_rows = (yield from self.group(sites)), self._with_rows(sites)
        if isinstance(group, RowGroup):
            return group.pulls()
        return (
            yield from pulls_on(
                self._fits[with_rows].optimum, self.totals(with_rows), self._training.rng
            )
        )

    @property
    def facts(self) -> ColumnFacts:
        """What all the training rows show of the columns."""
        if self._survey:
            return ColumnFacts(self._survey.moments, self._survey.categories)
        return ColumnFacts.of(Rows.concat(list(self._rows.values())).features)

    def for_learner(self, training: Training) -> "Pool":
        """A pool of the same rows, for another learner."""
        pool = copy(self)
        pool._training, pool._groups, pool._fits, pool._last_groups = training, {}, {}, {}
        return pool

    def fit_aside(self, sites: Sequence[str], portion: float) -> Steps[GroupFit]:
        """One more fit, for no site in particular, with that portion of any privacy allowance."""
        training = replace(self._training, personalized=False, targets=())
        return self.for_learner(training).spending_only(portion).group(sites)

    def spending_only(self, portion: float) -> "Pool":
        return self

    def set_aside(self, portion: float) -> None:
        """Keeps that portion of any privacy allowance from its own fits."""

    @property
    def learner(self) -> Learner:
        return self._training.learner

    @property
    def learner_fits_slowly(self) -> bool:
        return self._training.fits_slowly

    @property
    def training_sites(self) -> tuple[str, ...]:
        return self._with_rows(list(self._run.sites))

    @property
    def sum_fits(self) -> dict[tuple[str, ...], SumFit]:
        """Those of its groups, by their sites, that have had all their rows so far."""
        return {sites: fit for sites, fit in self._fits.items() if sites in self._groups}

    def mistakes(self, site: str, model: Model, among: int) -> Steps[Mistakes]:
        """Its mistakes on the site's training rows. A count is scaled to be `among` so many."""
        if site in self._rows and among == self.size(site):
            return model.failures(self._rows[site])
        if site in self._rows:
            return round(float(model.failures(self._rows[site]).mean()) * among)
        seen = (yield from self._run.score({site: self._summed[site]}, {site: model}))[site]
        return round(seen.mistakes * among / seen.rows)

    def _with_rows(self, sites: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(filter(self.size, sites)))

    def _next_row(self, site: str) -> int:
        return self.size(site)

    def _add_span(self, site: str, span: range) -> None:
        self._summed[site] = range(span.stop)

    def totals(self, sites: Sequence[str]) -> Totals:
        rows = {site: self._rows[site] for site in sites if site in self._rows}
        return Totals(self._run, rows, {s: self._summed[s] for s in sites if s in self._summed})

    def _survey_new_rows(self, portion: float = 1.0) -> Steps[None]:
        """One survey serves every group. Classes need none where all rows are released."""
        run, summed = self._run, sorted(self._summed)
        if not summed and self._fits_rows:
            return
        totals = self.totals(self.training_sites).within(portion)
        layout = joint_layout((site.layout for site in run.sites.values()), self._rows.values())
        self._survey = survey = yield from surveyed(totals, layout, run.outcome.first_stage)
        if summed:
            run.spreads.add_total(summed, survey.moments, survey.gaps)
        if isinstance(outcome := run.outcome, Classes):
            counts = np.round(outcome.class_shares(survey.label_shares) * survey.rows).astype(int)
            run.classes_seen[TOGETHER] = Counter(
                dict(zip(outcome.names, counts.tolist(), strict=True))
            )
        if isinstance(outcome, Events):
            run.censored_by = outcome.censored_by(survey.label_shares)

    @property
    def _fits_rows(self) -> bool:
        """Whether the learner itself is given released rows. Otherwise they are summed here."""
        return type(self._run.outcome) is Classes

    def survey_of(self, sites: Sequence[str]) -> Survey:
        """In personalized mode, the site is one more column."""
        training = self._training
        survey = self._survey or Survey.of_rows(Rows.concat([self._rows[site] for site in sites]))
        # Under noise the sites share a threshold, which suits none if their scores differ.
        shares_a_threshold = training.per_class and training.noisy_sites
        if not training.personalized or len(sites) == 1 or shares_a_threshold:
            return survey
        rows = sum(map(self.size, sites))
        shares = merged((level_of(site), self.size(site) / rows) for site in sites)
        return replace(survey, categories={**survey.categories, SITE: shares})

    def _new_group(self, sites: tuple[str, ...]) -> Steps[GroupFit]:
        training = self._training
        if self._fits_rows and all(site in self._rows for site in sites):
            rows = {site: self._rows[site] for site in sites}
            self._last_groups[sites] = RowGroup(training, rows, self._last_groups.get(sites))
            return self._last_groups[sites]
        totals, survey = self.totals(sites), self.survey_of(sites)
        fit = yield from training.sum_learner.fit_from_sums(totals, survey, None, training.rng)
        self._fits[sites] = fit
        if isinstance(survey.outcome, Numbers):
            judging = Judging.of(training)
            return (yield from NumberGroup.judged(training, totals, survey, fit, judging))
        return (yield from SummedGroup.judged(training, totals, fit))
