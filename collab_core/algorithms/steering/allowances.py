"""How each table, and the budget, is divided among training, attempts and the closing test."""

import math
import sys
from collections.abc import Sequence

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

    def __init__(self, task: Task, most_a_site: int = sys.maxsize, *, trains: bool = True) -> None:
        self._run = run = task.run
        self.reserve_share = 1 - tuning.TRAINING_SHARE if trains else 1
        self._usable = {Share.ROWS}  # the share levels that the learner can train at
        if isinstance(task.learner, SumLearner):
            self._usable.add(task.learner.share)
        self._budget = 0 if run.budget is None else run.budget_left
        self._starts = {name: run.frontier(name) for name in run.sites}
        counted = 1 if run.positive is None else tuning.RAREST_CLASS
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
        return self._run.sites[site].share in self._usable and self.training_stop(site) > 0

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

        able = [name for name, site in run.sites.items() if site.share in self._usable]
        generous = keeping(easy)
        offered = [sum(min(rows[s], run.lendable(s)) for s in able) for rows in (generous, usual)]
        # A personalized site may need a model of its own, and so rows of its own.
        if 2 * offered[0] >= offered[1] and offered[0] and not task.settings.personalized:
            return generous
        return {site: max(rows, run.sites[site].block) for site, rows in keeping(fewest).items()}

    def _kept_to_close(self, site: str) -> float:
        return min(tuning.CLOSING_ROWS, tuning.CLOSING_SHARE * self.sizes[site])

    def to_train(self, site: str) -> int:
        """Fresh rows that training may still take."""
        room = self.training_stop(site) - self._run.frontier(site)
        return max(0, room) if self.lends(site) else 0

    def is_capped(self, site: str) -> bool:
        """Whether its owner's cap on rows or queries has stopped the run from asking for more."""
        run = self._run
        stop, trained = run.lendable(site), run.trained_to(site)
        lent_all = self.reserve_share < 1 and stop <= trained and stop < self.before_reserve(site)
        return run.queries_left(site) < 1 or (lent_all and run.sites[site].share in self._usable)

    def to_attempt(self, site: str) -> int:
        """Fresh rows that an attempt may take, leaving some for the closing test."""
        if self._run.queries_left(site) < 2:
            return 0
        return self._run.whole_blocks(site, self.to_close(site) - self._kept_to_close(site))

    def to_close(self, site: str) -> int:
        return max(0, self.start(site) + self.sizes[site] - self._run.frontier(site))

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

    def first_draw(self, partition: Sequence[Sequence[str]]) -> dict[str, int]:
        """A few rows from every site that lends any."""
        run, draw = self._run, {}
        spare = max(0, self.for_training - self._one_block_each) / len(run.sites)
        for sites in partition:
            training_sites = [site for site in sites if self.lends(site)]
            if not training_sites:
                raise InputError(
                    f"There are no rows to train on at {listing(sites)}. A site lends rows only "
                    "with --share rows or summaries, within its --max-released and --max-queries, "
                    f"and if it has {2 * run.sites[sites[0]].block} or more after any holdout "
                    "and, with --fresh, untouched."
                )
            for site in training_sites:
                block = run.sites[site].block
                wanted = math.ceil(tuning.FIRST_DRAW / len(training_sites) / block) * block
                draw[site] = run.whole_blocks(site, min(wanted, block + spare, self.to_train(site)))
        return draw
