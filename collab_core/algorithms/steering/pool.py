"""The training rows so far: those that were released, and those that their sites only sum."""

from collections.abc import Container, Iterable, Mapping, Sequence

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.groups import GroupFit, Mistakes
from collab_core.algorithms.steering.row_group import RowGroup
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Fitted, Task
from collab_core.base.errors import PeerError, listing
from collab_core.data.rows import Rows
from collab_core.learners.learner import SumFit, SumLearner, mistakes_query
from collab_core.models.model import Model
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Floors, Steps
from collab_core.protocol.sums.moments import NO_MOMENTS, Moments, SumMoments
from collab_core.protocol.sums.thresholds import at_shift
from collab_core.run.sums import TrainingSums


class Pool:
    """A run's training rows: the start of each site's stream. Released ones stay in memory."""

    def __init__(self, task: Task, allowances: Allowances) -> None:
        self._task, self._run, self._allowances = task, task.run, allowances
        self._rows: dict[str, Rows] = {}
        self._stops: dict[str, int] = {}  # of the spans that are summed
        self._moments: dict[str, Moments] = {}  # where the floors let anything be
        self._groups: dict[tuple[str, ...], GroupFit] = {}
        self._last_fits: dict[str, SumFit] = {}
        self._last_groups: dict[tuple[str, ...], RowGroup] = {}
        self.not_to_split: dict[tuple[str, ...], int] = {}  # groups, until they have so many rows

    def size(self, site: str) -> int:
        """The position up to which the site's rows are trained on."""
        return self._stops[site] if site in self._moments else len(self._rows.get(site, ()))

    def grow(self, fresh: Mapping[str, int]) -> Steps[bool]:
        """Take these many fresh rows, and all that training sites have since been tested on."""
        counts = dict.fromkeys([*self._rows, *self._stops], 0) | dict(fresh)
        return self.extend_to({site: self._run.frontier(site) + n for site, n in counts.items()})

    def extend_to(self, stops: Mapping[str, int]) -> Steps[bool]:
        """Take each site's rows up to a position, or its owner's cap. Says whether any was new."""
        run = self._run
        stops = {site: min(stop, run.lendable(site)) for site, stop in stops.items()}
        spans = {
            s: range(self.size(s), stop) for s, stop in stops.items() if not run.sites[s].share.sums
        }
        released = {site: span for site, span in spans.items() if span}
        for site, rows in (yield from run.sample(released)).items():
            self._rows[site] = Rows.concat([self._rows[site], rows]) if self.size(site) else rows
        # A span that reaches no further batch would only be touched.
        summed = {
            site: stop
            for site, stop in stops.items()
            if site not in spans
            and stop > self._stops.get(site, 0)
            and stop >= self._allowances.next_stop(site)
        }
        return self._grew({*released, *(yield from self._sum_to(summed))})

    def _grew(self, sites: set[str]) -> bool:
        self._groups = {k: group for k, group in self._groups.items() if sites.isdisjoint(k)}
        return bool(sites)

    def _sum_to(self, stops: Mapping[str, int]) -> Steps[set[str]]:
        """Gives the sites whose sums grew. One that is short of a fit's needs lends more."""
        run, learner, before = self._run, self._task.learner, dict(self._moments)

        def is_short(site: str) -> bool:
            assert isinstance(learner, SumLearner)  # no other learner is lent sums
            (rows, room), found = learner.needs(run.sites[site]), run.coverage[site]
            return found.rows < max(rows, len(before.get(site, ())) + 1) or found.room < room

        while stops:
            self._stops |= stops
            self._moments |= yield from run.sum_moments({s: range(n) for s, n in stops.items()})
            stops = self._further(filter(is_short, stops))
        return {s for s, moments in self._moments.items() if len(moments) > len(before.get(s, ()))}

    def _further(self, sites: Iterable[str]) -> dict[str, int]:
        """Stops that reach another batch, where the table and the budget have one."""
        run, allowances = self._run, self._allowances
        stops, budget = {}, allowances.for_training
        for site in sites:
            stop, least = self._stops[site], allowances.next_stop(site)
            most = min(allowances.training_stop(site), run.frontier(site) + budget)
            further = run.whole_blocks(site, min(max(least, tuning.SHORT_SITE_GROWTH * stop), most))
            if further > stop and further >= least:
                stops[site], budget = further, budget - max(0, further - run.frontier(site))
        return stops

    def group(self, sites: Sequence[str]) -> Steps[GroupFit]:
        training_sites = tuple(sorted(site for site in sites if self.size(site)))
        if not training_sites:
            raise PeerError(
                f"The floors at {listing(sites)} let nothing be summed from the rows that may "
                "train. A batch needs --min-batch rows of each class, and rows that earlier runs "
                "have not used up. Add rows or sites, or raise --budget."
            )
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

    @property
    def moments(self) -> Moments:
        """Of all the training rows."""
        return sum(map(self._moments_at, filter(self.size, self._run.sites)), NO_MOMENTS)

    def for_learner(self, task: Task) -> "Pool":
        """The same rows, for a task with another learner."""
        pool = Pool(task, self._allowances)
        pool._rows, pool._stops, pool._moments = self._rows, self._stops, self._moments
        return pool

    def _moments_at(self, site: str) -> Moments:
        return self._moments.get(site) or SumMoments().compute(self._rows[site], Floors())

    def mistakes(self, site: str, model: Model, among: int) -> Steps[Mistakes]:
        """On the site's training rows. A count is scaled to be `among` so many."""
        if site in self._rows and among == self.size(site):
            return model.mistakes(self._rows[site])
        if site in self._rows:
            return round(float(model.mistakes(self._rows[site]).mean()) * among)
        spans = {site: range(self.size(site))}
        counted = yield from self._run.sum(spans, {site: mistakes_query(model)})
        seen = at_shift(counted[site].table)
        return round(seen.mistakes * among / seen.rows)

    def _new_group(self, training_sites: Sequence[str]) -> Steps[GroupFit]:
        learner = self._task.learner
        rows = {site: self._rows[site] for site in training_sites if site in self._rows}
        spans = {site: range(self._stops[site]) for site in training_sites if site not in rows}
        if not spans:
            key, earlier_group = tuple(training_sites), self._last_groups.get(tuple(training_sites))
            self._last_groups[key] = RowGroup(self._task, rows, earlier_group)
            return self._last_groups[key]
        assert isinstance(learner, SumLearner)
        moments = {site: self._moments_at(site) for site in training_sites}
        earlier = next(filter(None, map(self._last_fits.get, training_sites)), None)
        # A logistic fit is calibrated as it is, so its sites need not count at every threshold.
        run, settings = self._run, self._task.settings
        by_threshold = settings.personalized or settings.best or learner.share is Share.TREES
        sums = TrainingSums(run, rows, spans, run.reference if by_threshold else run.positive)
        fit = yield from learner.fit_from_sums(sums, moments, earlier)
        self._last_fits |= dict.fromkeys(training_sites, fit)
        if self._grew((yield from self._sum_to(self._further(fit.starved)))):
            return (yield from self._new_group(training_sites))
        return SummedGroup(self._task, {site: len(its) for site, its in moments.items()}, fit)
