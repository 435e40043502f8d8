"""Labels on demand: which rows to ask about in a round, and how to judge a model that chose them.

Rows that a model doubts teach most, and say nothing fair of its error. So each round also asks
about some next rows of the shuffle, on which the new fit is scored before it trains on them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.draws import apportion
from collab_core.algorithms.steering.groups import Comparison, GroupFit
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.task import Task
from collab_core.protocol.labels import MOST_CANDIDATES, AskLabels
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass


class Asking:
    """Asks for all the labels of a round at once. Without such sites, it does nothing."""

    def __init__(self, task: Task, allowances: Allowances, *, steer: bool) -> None:
        self._task, self._run, self._allowances = task, task.run, allowances
        # A threshold, or a subgroup's rate, could not be judged on rows that a model chose.
        self._chooses = steer and not (task.settings.per_class or task.subgroups)
        # By site: counts on random rows, each with the training rows of the fit that it judged.
        self._record: defaultdict[str, list[tuple[Confusion, float]]] = defaultdict(list)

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
            run.labelling.expected[site] = (
                run.frontier(site) + rows + probe + self._later(rows, estimates.get(site))
            )
        yield from run.ask_labels(queries, rooms)
        return {site: 0 if site in choosing else rows for site, rows in draw.items()}

    def judge(self, group: GroupFit) -> Steps[Comparison | None]:
        """Score a fit on the rows that were labelled for that, and compare it with early ones."""
        run, sites = self._run, [s for s in group.training_sites if s in self._run.labelling]
        chosen = [site for site in sites if self.has_chosen(site)]
        for site in (site for site in sites if site not in chosen):
            self._record[site] = [(group.held_out[site], group.size * group.fitted_share(site))]
        spans = {s: range(run.frontier(s), run.labelled_to(s)) for s in chosen if run.may_steer(s)}
        spans = {site: span for site, span in spans.items() if span}
        models = {site: group.model_for(site) for site in spans}
        self.note((yield from run.score(spans, models)), group.size)
        return self._comparison(chosen, group.size)

    def note(self, seen: Mapping[str, Confusion], rows: int) -> None:
        for site, its in seen.items():
            self._record[site].append((its, rows))

    def has_chosen(self, site: str) -> bool:
        return site in self._run.labelling and self._run.labelling.progress[site].chosen > 0

    def seen(self, site: str, rows: int, factor: Callable[[float], float]) -> Confusion:
        """As if all had been scored by today's fit. The older counts weigh less."""
        shares = [(seen, min(1, size / rows)) for seen, size in self._record[site]]
        mistakes = sum(seen.mistakes * share / factor(share) for seen, share in shares)
        return Confusion.of((sum(seen.rows * share for seen, share in shares), mistakes, 0, 0, 0))

    def _comparison(self, sites: Sequence[str], rows: int) -> Comparison | None:
        record = [(seen, size / rows) for site in sites for seen, size in self._record[site]]
        early, late = (
            [(s, share) for s, share in record if (share > 0.7) == is_late and s.rows]
            for is_late in (False, True)
        )
        if not (early and late):
            return None
        first, last = (sum((seen for seen, _ in part), Confusion()) for part in (early, late))
        small = math.exp(
            np.average([math.log(share) for _, share in early], weights=[s.rows for s, _ in early])
        )
        return Comparison(
            last.rows, first.mistakes * last.rows / first.rows, last.mistakes, small, 1
        )

    def _to_judge_by(self, draw: Mapping[str, int], choosing: Sequence[str]) -> dict[str, int]:
        """Rows beyond the draw, at each site whose own training rows will not show its rates."""
        run, allowances = self._run, self._allowances
        sites = [
            site
            for site in filter(run.may_steer, run.labelling.progress)
            if self.has_chosen(site)
            or site in choosing
            or not allowances.lends(site)
            or (self._task.subgroups and run.sites[site].share.sums)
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
            return int(tuning.LABELS_AFTER_FIRST * max(rows, fewest))
        evidence = evidence_to_pass(certifier.alpha_left)
        longest = np.array([tuning.EASY_TESTS * estimate.easy_test(evidence)])
        return int(lengths([estimate], evidence, longest)[0])
