"""Labels on demand: which rows to ask about in a round, and how to judge a model that chose them.

Rows that a model doubts teach most, and say nothing fair of its error. So each round also asks
about some next rows of the shuffle, on which the new fit is scored before it trains on them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.draws import apportion
from collab_core.algorithms.steering.groups import Comparison, GroupFit
from collab_core.algorithms.steering.learning_curve import Judged, LearningCurve, Trend, trend_of
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.task import Task
from collab_core.protocol.labels import MOST_CANDIDATES, AskLabels
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass

_SAME_SIZE = 1.2


class Asking:
    """Asks for all the labels of a round at once. Without such sites, it does nothing."""

    def __init__(self, task: Task, allowances: Allowances, *, steer: bool) -> None:
        self._task, self._run, self._allowances = task, task.run, allowances
        # A threshold, or a subgroup's rate, could not be judged on rows that a model chose. And
        # with noise, the choice itself would tell of the cells.
        self._chooses = steer and not (
            task.settings.per_class or task.subgroups or task.noisy_sites
        )
        self._record: defaultdict[str, list[Judged]] = defaultdict(list)
        # By site: the last comparison before it chose any row, and the training rows then.
        self._first: dict[str, tuple[Comparison | None, int]] = {}

    def first_rows(self, usual: int) -> int:
        columns = max(len(site.columns) for site in self._run.sites.values())
        wanted = max(tuning.FIRST_LABELS, tuning.FIRST_LABELS_A_COLUMN * columns)
        return max(usual, wanted) if self._run.labelling else usual

    def label(
        self,
        draw: Mapping[str, int],
        pool: Pool,
        partition: Sequence[Sequence[str]],
        estimates: Mapping[str, SiteEstimate],
    ) -> Steps[dict[str, int]]:
        """Gives what is left to draw: rows that were chosen are the run's already."""
        run = self._run
        if not (run.labelling and draw):
            return dict(draw)
        choosing = [s for s in draw if s in run.labelling and s in estimates and self._chooses]
        ahead = self._to_judge_by(draw, choosing)
        fitted = (yield from pool.fitted(partition, choosing)) if choosing else {}
        queries, rooms = {}, dict(draw)
        for site in run.labelling.progress:
            rows, probe = draw.get(site, 0), ahead.get(site, 0)
            lacking = max(0, run.frontier(site) + rows + probe - run.labelled_to(site))
            if site in choosing:
                model, error = fitted[site].model, estimates[site].worst_rate
                queries[site] = AskLabels(probe, model, rows, self._candidates(site, rows, error))
                rooms[site] = probe + min(self._allowances.to_train(site), tuning.MOST_FREE * rows)
            elif lacking:
                queries[site], rooms[site] = AskLabels(lacking), lacking
            else:
                rooms.pop(site, None)
            expected = run.frontier(site) + rows + probe + self._later(rows, estimates.get(site))
            run.labelling.expected[site] = min(expected, run.sites[site].capacity)
        yield from run.ask_labels(queries, rooms)
        return {site: 0 if site in choosing else rows for site, rows in draw.items()}

    def judge(self, group: GroupFit) -> Steps[tuple[LearningCurve | None, dict[str, Confusion]]]:
        """Where rows were chosen: the curve, and counts as if today's fit had all been scored."""
        run, sites = self._run, [s for s in group.training_sites if s in self._run.labelling]
        chosen = [site for site in sites if self._has_chosen(site)]
        for site in (site for site in sites if site not in chosen):
            self._record[site] = []
            self.note({site: group.held_out[site]}, group.size * group.fitted_share(site))
            self._first[site] = group.comparison, group.size
        spans = {s: range(run.frontier(s), run.labelled_to(s)) for s in chosen if run.may_steer(s)}
        spans = {site: span for site, span in spans.items() if span}
        models = {site: group.model_for(site) for site in spans}
        self.note((yield from run.score(spans, models)), group.size)
        record = {site: self._record[site] for site in chosen}
        if not (pooled := _by_fit(record.values())):
            return None, {}
        trend = trend_of(pooled, group.size, *self._first.get(chosen[0], (None, 1)))
        return trend.curve, _counts_by_site(record, trend, group.size)

    def note(self, seen: Mapping[str, Confusion], fitted_on: float) -> None:
        for site, its in seen.items():
            self._record[site].append(Judged(its.rows, its.mistakes, fitted_on))

    def _has_chosen(self, site: str) -> bool:
        return site in self._run.labelling and self._run.labelling.progress[site].chosen > 0

    def _to_judge_by(self, draw: Mapping[str, int], choosing: Sequence[str]) -> dict[str, int]:
        """Rows beyond the draw, at each site whose own training rows will not show its rates."""
        run, allowances = self._run, self._allowances
        sites = [
            site
            for site in filter(run.may_steer, run.labelling.progress)
            if self._has_chosen(site)
            or site in choosing
            or not allowances.lends(site)
            or (self._task.subgroups and run.sites[site].share.sums and not self._task.noisy_sites)
        ]
        if not sites:
            return {}
        rows = tuning.RANDOM_SHARE * sum(draw.values()) * len(sites) / len(run.sites)
        rows = min(rows, allowances.for_training - sum(draw.values()))
        blocks = np.array([run.sites[site].block for site in sites])
        limits = [
            min(allowances.before_reserve(s) - run.frontier(s), run.fresh_rows(s) // 2)
            - draw.get(s, 0)
            for s in sites
        ]
        counts = apportion(rows, np.ones(len(sites)), blocks, np.maximum(limits, 0), self._task.rng)
        return dict(zip(sites, counts.tolist(), strict=True))

    def _candidates(self, site: str, rows: int, error: float) -> int:
        """New ones. The rarer its mistakes, the more rows it takes to find those near them."""
        run, passed_over = self._run, self._run.labelling.progress[site].passed_over
        wanted = rows * float(np.clip(tuning.CANDIDATES / error, *tuning.CANDIDATES_RANGE))
        room = self._allowances.before_reserve(site) - run.frontier(site) - passed_over
        return int(max(0, rows - passed_over, min(wanted - passed_over / 2, room, MOST_CANDIDATES)))

    def _later(self, rows: int, estimate: SiteEstimate | None) -> int:
        """The labels that a site's test will take, or at first, all that is to come."""
        certifier = self._task.certifier
        if estimate is None:
            fewest = max(fewest_rows(target, certifier.alpha_left) for target in certifier.targets)
            if self._task.noisy_sites:  # its first stage is already most of its training
                return int(max(rows, tuning.LABELS_AFTER_FIRST * fewest))
            return int(tuning.LABELS_AFTER_FIRST * max(rows, fewest))
        evidence = evidence_to_pass(certifier.alpha_left)
        longest = np.array([tuning.EASY_TESTS * estimate.easy_test(evidence)])
        return int(lengths([estimate], evidence, longest)[0])


def _by_fit(records: Iterable[Sequence[Judged]]) -> list[Judged]:
    """The sites' counts together, for fits of about one size."""
    by_size: defaultdict[int, list[Judged]] = defaultdict(list)
    for judged in (judged for record in records for judged in record if judged.rows):
        by_size[round(math.log(judged.fitted_on, _SAME_SIZE))].append(judged)
    return [
        Judged(sum(j.rows for j in its), sum(j.mistakes for j in its), its[0].fitted_on)
        for its in by_size.values()
    ]


def _counts_by_site(
    record: Mapping[str, Sequence[Judged]], trend: Trend, rows: int
) -> dict[str, Confusion]:
    """Each site's share of the rows that the trend is worth, and of its mistakes."""
    counted, mistakes, foretold = np.array(
        [
            np.sum(
                [
                    (j.rows, j.mistakes, j.rows * trend.curve.factor(min(1, j.fitted_on / rows)))
                    for j in its
                ],
                axis=0,
            )
            if its
            else np.zeros(3)
            for its in record.values()
        ]
    ).T
    counted *= trend.worth / counted.sum()
    mistakes *= counted / foretold.clip(1)
    mistakes *= trend.error * trend.worth / max(1e-9, mistakes.sum())
    # Rounding running totals keeps the sums, which tell more than any site's count.
    counted, mistakes = (np.diff(its.cumsum().round(), prepend=0) for its in (counted, mistakes))
    return {
        site: Confusion.of((n, min(n, wrong), 0, 0, 0))
        for site, n, wrong in zip(record, counted, mistakes, strict=True)
    }
