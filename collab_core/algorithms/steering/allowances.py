"""How each table, and the budget, is divided among training, attempts and the closing test."""

import math
import sys
from collections.abc import Sequence

from collab_core.algorithms.settings import AlgorithmName
from collab_core.algorithms.steering import tuning
from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.learners.learner import SumLearner
from collab_core.protocol.policy import Share
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass


class Allowances:
    """How many rows training, attempts and the closing test may each take at a site.

    It divides what is untouched when it is made: proof constants may already have used some.
    """

    def __init__(
        self,
        task: Task,
        most_a_site: int = sys.maxsize,
        *,
        trains: bool = True,
        noisy: bool = False,
    ) -> None:
        """Private sites lend rows only to an algorithm that asks for `noisy` sums."""
        self._run = run = task.run
        self.reserve_share = 1 - tuning.TRAINING_SHARE if trains else 1
        learner = task.learner
        self._summing = learner if isinstance(learner, SumLearner) else None
        self._noisy = noisy
        self._budget = 0 if run.budget is None else run.budget_left
        self._starts = {name: run.frontier(name) for name in run.sites}
        counted = tuning.RAREST_CLASS if run.positive is not None or task.subgroups else 1
        endless = int(tuning.ENDLESS_MISTAKES / task.certifier.epsilon / counted)
        self.sizes = {
            name: min(most_a_site, endless if site.rows is None else run.fresh_rows(name))
            for name, site in run.sites.items()
        }
        self._lendable = self._training_rows(task) if trains and task.certifier.targets else {}
        self._one_block_each = sum(site.block for site in run.sites.values())
        if run.budget_left < (least := (2 if trains else 1) * self._one_block_each):
            work = "train and test" if trains else "test"
            raise InputError(
                f"A budget of {run.budget:,} cannot {work} at "
                f"{len(run.sites)} site(s). Raise --budget to {least:,} at the very least."
            )

    def start(self, site: str) -> int:
        return self._starts[site]

    def spare(self, site: str) -> None:
        """Take no more of its rows."""
        self.sizes[site] = 0

    def lends(self, site: str) -> bool:
        return self._suits_learner(site) and self.training_stop(site) >= self.first_stop(site)

    def first_stop(self, site: str) -> int:
        """The fewest rows that a site can train with."""
        described = self._run.sites[site]
        needed = self._summing.needs(described)[0] if self._summing and described.batch else 0
        return self._round_up(site, max(1, described.batch, needed))

    def next_stop(self, site: str) -> int:
        """The position that a site's training rows must reach, for the learner to get any more."""
        found = self._run.coverage.get(site)
        return self._round_up(site, found.next_stop) if found else self.first_stop(site)

    def step(self, site: str) -> int:
        """The fewest fresh rows that are worth drawing."""
        run = self._run
        if not run.sites[site].batch:
            return run.sites[site].block
        frontier = run.frontier(site)
        useful = min(tuning.LEAST_BATCH_GROWTH * frontier, self.training_stop(site) - frontier)
        return self._round_up(site, max(1, useful, self.next_stop(site) - frontier))

    def _round_up(self, site: str, rows: float) -> int:
        block = self._run.sites[site].block
        return math.ceil(rows / block) * block

    def _suits_learner(self, site: str) -> bool:
        described = self._run.sites[site]
        if described.privacy:
            return self._noisy and described.share.sums
        by_sums = self._summing is not None and described.share.includes(self._summing.share)
        return by_sums or described.share is Share.ROWS

    def training_stop(self, site: str) -> int:
        """The position at which training must stop taking fresh rows."""
        return min(self.before_reserve(site), self._run.lendable(site))

    def before_reserve(self, site: str) -> int:
        """The position at which the site's reserve begins."""
        share = tuning.TRAINING_SHARE * self.sizes[site]
        return self.start(site) + self._run.whole_blocks(
            site, min(share, self._lendable.get(site, share))
        )

    def _training_rows(self, task: Task) -> dict[str, float]:
        """The most that each site can lend and still be tested.

        A small site keeps what a good model would need if the others can make up for it, and
        otherwise what a perfect one would. One that cannot pass anyway lends its usual share.
        """
        run, targets = self._run, task.certifier.targets
        alpha = tuning.ATTEMPT_ALPHA_SHARE * task.settings.delta
        fewest = max(fewest_rows(target, alpha) for target in targets)
        evidence = evidence_to_pass(alpha)
        easy = max(float(rows_to_pass(t.limit / 2, t.limit, evidence)) for t in targets)
        usual = {site: tuning.TRAINING_SHARE * size for site, size in self.sizes.items()}

        def keeping(rows: float) -> dict[str, float]:
            lendable = {}
            for site, size in self.sizes.items():
                block = run.sites[site].block
                room = run.whole_blocks(site, size - self._kept_to_close(site))
                left = max(0, room - math.ceil(rows / block) * block)
                lendable[site] = min(usual[site], left) if room >= fewest else usual[site]
            return lendable

        able = [name for name, site in run.sites.items() if self._suits_learner(name)]
        # Under noise, a small site's rows add little to a fit, and its test is longer.
        wishes = [tuning.NOISY_TEST * easy, easy] if self._noisy else [easy]
        for generous in map(keeping, wishes):
            offered, most = (
                sum(min(r[s], run.lendable(s)) for s in able) for r in (generous, usual)
            )
            # A personalized site may need a model of its own, and so rows of its own.
            if 2 * offered >= most and offered and not self._may_stand_alone(task):
                return generous
        return {site: max(rows, run.sites[site].block) for site, rows in keeping(fewest).items()}

    def _may_stand_alone(self, task: Task) -> bool:
        settings = task.settings
        return settings.algorithm == AlgorithmName.ALONE if self._noisy else settings.personalized

    def _kept_to_close(self, site: str) -> float:
        return min(tuning.CLOSING_ROWS, tuning.CLOSING_SHARE * self.sizes[site])

    def to_train(self, site: str) -> int:
        """Fresh rows that training may still take."""
        room = self.training_stop(site) - self._run.frontier(site)
        return room if self.lends(site) and room >= self.step(site) else 0

    def is_capped(self, site: str) -> bool:
        """Whether its owner's cap on rows or queries has stopped the run from asking for more."""
        run = self._run
        stop, trained = run.lendable(site), run.trained_to(site)
        lent_all = self.reserve_share < 1 and stop <= trained and stop < self.before_reserve(site)
        return run.queries_left(site) < 1 or (lent_all and self._suits_learner(site))

    def to_attempt(self, site: str) -> int:
        """Fresh rows that an attempt may take, leaving some for the closing test."""
        if self._run.queries_left(site) < 2:
            return 0
        return self._run.whole_blocks(site, self.to_close(site) - self._kept_to_close(site))

    def to_close(self, site: str) -> int:
        left = self.start(site) + self.sizes[site] - self._run.frontier(site)
        return max(0, min(left, self._run.fresh_rows(site)))

    @property
    def for_training(self) -> int:
        """What is left of the budget for training."""
        run = self._run
        reserve = (1 - tuning.TRAINING_SHARE_OF_BUDGET) * self._budget
        return max(0, min(int(run.budget_left - reserve), self.for_attempt))

    @property
    def for_attempt(self) -> int:
        run = self._run
        kept = min(tuning.CLOSING_SHARE * self._budget, tuning.CLOSING_ROWS * len(run.sites))
        return max(0, run.budget_left - max(int(kept), self._one_block_each))

    @property
    def budget_is_spent(self) -> bool:
        return self.for_training < self._budget / 20

    def first_draw(
        self, partition: Sequence[Sequence[str]], rows: int = tuning.FIRST_DRAW
    ) -> dict[str, int]:
        """A few rows from every site that lends any."""
        run, draw = self._run, {}
        spare = max(0, self.for_training - self._one_block_each) / len(run.sites)
        for sites in partition:
            training_sites = [site for site in sites if self.lends(site)]
            if not training_sites:
                raise self._nothing_to_train(sites)
            for site in training_sites:
                block = run.sites[site].block
                wanted = math.ceil(rows / len(training_sites) / block) * block
                draw[site] = run.whole_blocks(site, min(wanted, block + spare, self.to_train(site)))
        return self._in_batches(draw, partition)

    def _nothing_to_train(self, sites: Sequence[str]) -> InputError:
        problem = f"There are no rows to train on at {listing(sites)}."
        able = [site for site in sites if self._suits_learner(site) and self._run.lendable(site)]
        if able and all(self._run.sites[site].batch for site in able):
            return InputError(
                f"{problem} A sum needs a batch of {min(map(self.first_stop, able)):,} rows or "
                "more, for the columns and for --min-batch rows of each class, and at most half "
                "of a table may train. Add a larger site, drop columns, or have a site share rows."
            )
        return InputError(
            f"{problem} A site lends rows only at a --share level that the learner can use, within "
            "its --max-released and --max-queries, and if it has "
            f"{2 * min(map(self.first_stop, sites)):,} or more after any holdout and, with "
            "--fresh, untouched."
        )

    def _in_batches(
        self, draw: dict[str, int], partition: Sequence[Sequence[str]]
    ) -> dict[str, int]:
        """Batches are large, so as many sites lend one as the budget allows."""
        batched = {
            s: max(rows, self.step(s)) for s, rows in draw.items() if self._run.sites[s].batch
        }
        draw = {site: rows for site, rows in draw.items() if site not in batched}
        budget = self.for_training - sum(draw.values())
        for site in sorted(batched, key=batched.__getitem__):
            if batched[site] <= budget:
                draw[site], budget = batched[site], budget - batched[site]
        for sites in (sites for sites in partition if draw.keys().isdisjoint(sites)):
            least = min(batched[site] for site in sites if site in batched)
            raise InputError(
                f"A batch at {listing(sites)} needs {least:,} rows, and the budget leaves too few "
                f"to train on. Raise --budget to {2 * least * len(partition):,} at the very least."
            )
        return draw
