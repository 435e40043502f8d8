"""Labels on demand: which rows to ask about in a round, and how to judge a model that chose them.

Rows that a model doubts teach most, and say nothing fair of its error. So each round also asks
about some next rows of the shuffle, on which the new fit is scored before it trains on them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import Forecast
from collab_core.algorithms.steering.draws import Drawing, apportion
from collab_core.algorithms.steering.learning_curve import Judged, LearningCurve, Trend, trend_of
from collab_core.algorithms.task import Task
from collab_core.learners.groups.group_fit import Comparison, GroupFit
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.training import models_of
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.labels import MOST_CANDIDATES, AskLabels
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass

# The labels of a first round, and so many for each column. Higher: fewer rounds, but more than an
# easy task needs.
FIRST_LABELS, FIRST_LABELS_A_COLUMN = 240, 8
# The least growth of the training rows in a round: as a rule, and while training is cheap and an
# attempt nearly hopeless. Higher: fewer rounds, and more overshoot.
ASKING_STEP, _CHEAP_STEP = 1.4, 3.0
# The chance that is nearly hopeless, and the share of the tests' rows under which training is
# cheap. Raising either makes the larger step commoner.
_FAR_FROM_PASSING, _CHEAP_TRAINING = 0.01, 0.04
# The random rows that are asked about for each chosen one. Higher: surer estimates, from rows that
# teach less.
RANDOM_SHARE = 0.3
# A model chooses each row from among one over its error, within this range. More candidates give
# rows that are nearer its boundary, and whose labels are noisier.
_CANDIDATES_RANGE = (4, 40)
# Labels that came with a table may add up to this many times a draw. Higher: more rows leave.
_MOST_FREE = 8
# Only for telling people what is to come: it is at most so many times a perfect model's test, or
# the labels so far. Higher: it is nearer the truth on hard tasks, and too high on easy ones.
_FORETOLD = 2
_SAME_SIZE = 1.2  # fits whose sizes are within this ratio are counted together


class Asking(Drawing):
    """Asks for all the labels of a round at once."""

    least_growth = ASKING_STEP

    def __init__(self, task: Task, allowances: Allowances, pool: Pool, *, steer: bool) -> None:
        super().__init__(task, allowances, pool, steer=steer)
        self._labelling = task.run.labelling
        columns = max(len(site.columns) for site in task.run.sites.values())
        self.first_rows = max(FIRST_LABELS, FIRST_LABELS_A_COLUMN * columns)
        self._may_choose = steer and _may_choose_rows(task)
        self._record: defaultdict[str, list[Judged]] = defaultdict(list)
        # By site: the last comparison before it chose any row, and the training rows then.
        self._first: dict[str, tuple[Comparison | None, int]] = {}

    def worthwhile_growth(self, trained: int, attempt: Forecast) -> float:
        is_cheap = trained < _CHEAP_TRAINING * attempt.rows.sum()
        is_far_off = attempt.chances.prod() < _FAR_FROM_PASSING
        return _CHEAP_STEP if is_cheap and is_far_off else ASKING_STEP

    def take(
        self,
        draw: Mapping[str, int],
        partition: Sequence[Sequence[str]],
        estimates: Mapping[str, SiteEstimate],
    ) -> Steps[bool]:
        # Chosen rows get the positions after the spare ones, so those must all have trained.
        able = (s for s in draw if s in self._labelling and not self._run.spare_rows(s))
        choosing = [site for site in able if self._may_choose and site in estimates]
        if draw:
            fitted = (yield from self._pool.fitted(partition, choosing)) if choosing else {}
            yield from self._ask(draw, models_of(fitted), estimates)
        # Rows that were chosen are the run's already.
        return (yield from self._pool.grow({s: n * (s not in choosing) for s, n in draw.items()}))

    def before_attempt(self) -> Steps[None]:
        """The rows that judged the last fit can train too."""
        if self._pool.may_refit:
            yield from self._pool.grow({})

    def _ask(
        self,
        draw: Mapping[str, int],
        choosers: Mapping[str, Model],
        estimates: Mapping[str, SiteEstimate],
    ) -> Steps[None]:
        """Asks about the draw's rows, and about some beyond them to judge the next fit by."""
        run, labelling = self._run, self._labelling
        beyond, queries, positions = self._to_judge_by(draw, list(choosers)), {}, {}
        for site in labelling.progress:
            rows, random_rows = draw.get(site, 0), beyond.get(site, 0)
            stop = run.frontier(site) + rows + random_rows
            if site in choosers:
                candidates = self._candidates(site, rows, estimates[site].worst_rate)
                queries[site] = AskLabels(random_rows, choosers[site], rows, candidates)
                with_free_labels = min(self._allowances.to_train(site), _MOST_FREE * rows)
                positions[site] = random_rows + with_free_labels
            elif (lacking := stop - labelling.labelled_to(site)) > 0:
                queries[site], positions[site] = AskLabels(lacking), lacking
            expected = stop + self._later(stop, estimates.get(site))
            labelling.expected[site] = min(expected, run.sites[site].capacity)
        if queries:
            elsewhere = sum(rows for site, rows in draw.items() if site not in labelling)
            yield from labelling.ask(queries, positions, elsewhere)

    def judge(self, group: GroupFit) -> Steps[tuple[LearningCurve | None, dict[str, Confusion]]]:
        """Where rows were chosen, both come from the record of every fit on random rows."""
        run, sites = self._run, [s for s in group.training_sites if s in self._labelling]
        chosen = [site for site in sites if self._has_chosen(site)]
        for site in (site for site in sites if site not in chosen):
            self._record[site] = []
            self.note({site: group.held_out[site]}, group.size * group.fitted_share(site))
            self._first[site] = group.comparison, group.size
        spans = {
            s: range(run.frontier(s), self._labelling.labelled_to(s))
            for s in chosen
            if run.may_steer(s)
        }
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
        return site in self._labelling and self._labelling.progress[site].chosen > 0

    def _to_judge_by(self, draw: Mapping[str, int], choosing: Sequence[str]) -> dict[str, int]:
        """Rows beyond the draw, at each site whose own training rows will not show its rates."""
        run, allowances = self._run, self._allowances
        sites = [
            site
            for site in filter(run.may_steer, self._labelling.progress)
            if self._has_chosen(site)
            or site in choosing
            or not allowances.can_train(site)
            or (self._task.subgroups and run.sites[site].share.sums and not self._task.noisy_sites)
        ]
        if not sites:
            return {}
        rows = RANDOM_SHARE * sum(draw.values()) * len(sites) / len(run.sites)
        rows = min(rows, allowances.for_training - sum(draw.values()))
        blocks = np.array([run.sites[site].block for site in sites])
        limits = [
            min(allowances.tests_start(s) - run.frontier(s), run.fresh_rows(s) // 2)
            - draw.get(s, 0)
            for s in sites
        ]
        counts = apportion(rows, np.ones(len(sites)), blocks, np.maximum(limits, 0), self._task.rng)
        return dict(zip(sites, counts.tolist(), strict=True))

    def _candidates(self, site: str, rows: int, error: float) -> int:
        """How many new candidates to score. The rarer a model's mistakes, the more it takes."""
        run, passed_over = self._run, self._labelling.progress[site].passed_over
        wanted = rows * float(np.clip(1 / error, *_CANDIDATES_RANGE))
        left = self._allowances.tests_start(site) - run.frontier(site) - passed_over
        return int(max(0, rows - passed_over, min(wanted - passed_over / 2, left, MOST_CANDIDATES)))

    def _later(self, so_far: int, estimate: SiteEstimate | None) -> int:
        """A low guess at a site's further labels. How hard the task is shows only later."""
        certifier = self._task.certifier
        fewest = max(fewest_rows(target, certifier.alpha_left) for target in certifier.targets)
        if estimate is None:
            return int(max(so_far / 2, _FORETOLD * fewest))
        longest = np.array([_FORETOLD * max(so_far, fewest)], dtype=float)
        return int(lengths([estimate], evidence_to_pass(certifier.alpha_left), longest)[0])


def _may_choose_rows(task: Task) -> bool:
    """A threshold, or a subgroup's rate, could not be judged on rows that a model chose.

    With noise, the choice itself would tell of the cells. And only classes have rows in doubt.
    """
    has_classes = type(task.run.outcome) is Classes
    return has_classes and not (task.per_class or task.subgroups or task.noisy_sites)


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

    def sums(judged: Sequence[Judged]) -> tuple[float, float, float]:
        """The rows, the mistakes, and the rows weighed by how much worse their fits were."""
        worse = [trend.curve.factor(min(1, its.fitted_on / rows)) for its in judged]
        weighed = sum(its.rows * factor for its, factor in zip(judged, worse, strict=True))
        return sum(its.rows for its in judged), sum(its.mistakes for its in judged), weighed

    counted, mistakes, foretold = np.array([*map(sums, record.values())], dtype=float).T
    counted *= trend.worth / counted.sum()
    mistakes *= counted / foretold.clip(1)
    mistakes *= trend.error * trend.worth / max(1e-9, mistakes.sum())
    # Rounding running totals keeps the sums, which tell more than any site's count.
    counted, mistakes = (np.diff(its.cumsum().round(), prepend=0) for its in (counted, mistakes))
    return {
        site: Confusion.of((n, min(n, wrong), 0, 0, 0))
        for site, n, wrong in zip(record, counted, mistakes, strict=True)
    }
