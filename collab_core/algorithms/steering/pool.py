"""The training rows so far: those that were released, and those that their sites only sum."""

from collections.abc import Mapping, Sequence

from collab_core.algorithms.steering.groups import GroupFit, Mistakes, RowGroup
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Task
from collab_core.data.rows import Rows
from collab_core.learners.learner import SumLearner
from collab_core.models.model import Model
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.moments import Moments
from collab_core.run.sums import TrainingSums


class Pool:
    """A run's training rows: the start of each site's stream. Released ones stay in memory."""

    def __init__(self, task: Task) -> None:
        self._task, self._run = task, task.run
        self._rows: dict[str, Rows] = {}
        self._moments: dict[str, Moments] = {}
        self._groups: dict[tuple[str, ...], GroupFit] = {}

    def size(self, site: str) -> int:
        return len(self._rows.get(site) or self._moments.get(site, ()))

    def grow(self, fresh: Mapping[str, int]) -> Steps[bool]:
        """Take these many fresh rows, and all that training sites have since been tested on."""
        counts = dict.fromkeys([*self._rows, *self._moments], 0) | dict(fresh)
        return self.extend_to({site: self._run.frontier(site) + n for site, n in counts.items()})

    def extend_to(self, stops: Mapping[str, int]) -> Steps[bool]:
        """Take each site's rows up to a position, or its owner's cap. Says whether any was new."""
        run = self._run
        spans = {s: range(self.size(s), min(stop, run.lendable(s))) for s, stop in stops.items()}
        spans = {site: span for site, span in spans.items() if span}
        released = {s: span for s, span in spans.items() if run.sites[s].share is Share.ROWS}
        for site, rows in (yield from run.sample(released)).items():
            self._rows[site] = Rows.concat([self._rows[site], rows]) if self.size(site) else rows
        # From the start each time, so that a category is suppressed only while it is rare in all.
        summed = {site: range(span.stop) for site, span in spans.items() if site not in released}
        self._moments |= yield from run.sum_moments(summed)
        self._groups = {k: group for k, group in self._groups.items() if spans.keys().isdisjoint(k)}
        return bool(spans)

    def group(self, sites: Sequence[str]) -> Steps[GroupFit]:
        training_sites = tuple(sorted(site for site in sites if self.size(site)))
        if training_sites not in self._groups:
            self._groups[training_sites] = yield from self._new_group(training_sites)
        return self._groups[training_sites]

    def models(self, partition: Sequence[Sequence[str]]) -> Steps[dict[str, Model]]:
        models: dict[str, Model] = {}
        for sites in partition:
            group = yield from self.group(sites)
            models |= {site: group.model_for(site) for site in sites}
        return models

    def mistakes(self, site: str, model: Model) -> Steps[Mistakes]:
        """On the site's training rows."""
        if site in self._rows:
            return model.mistakes(self._rows[site])
        scored = yield from self._run.score({site: range(self.size(site))}, {site: model})
        return scored[site].mistakes

    def _new_group(self, training_sites: Sequence[str]) -> Steps[GroupFit]:
        learner = self._task.learner
        rows = {site: self._rows[site] for site in training_sites if site in self._rows}
        moments = {site: self._moments[site] for site in training_sites if site in self._moments}
        if not moments:
            return RowGroup(self._task, rows)
        assert isinstance(learner, SumLearner)  # no other learner is lent sums
        sums = TrainingSums(self._run, rows, moments)
        return SummedGroup(self._task, sums.spans, (yield from learner.fit_from_sums(sums)))
