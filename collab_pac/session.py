"""What a researcher's own algorithm works with."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.loop import conclude, make_attempt
from collab_core.algorithms.policies.saved_model import GivenModels
from collab_core.algorithms.steering.assessment import assess
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Conclusion, Task
from collab_core.base.errors import InputError, listing
from collab_core.learners.groups.staged_pool import pool_for
from collab_core.learners.groups.training import models_of
from coordinator.network.driver import Network, drive

_MAX_ATTEMPTS = 30

Algorithm: TypeAlias = Callable[["Session"], object]


class Session:
    """A run in progress. Whatever an algorithm does with it, the certificate and the bill hold.

    An algorithm is a function of a session. When it returns, the latest fits are the run's
    models, and what is left of delta goes to bounds for those that are not yet certified.
    """

    def __init__(self, task: Task, network: Network) -> None:
        self._task, self._run, self._network = task, task.run, network
        self._allowances = Allowances(task)
        self._pool = pool_for(task)
        self._policy = GivenModels(task, self._allowances, {})

    @property
    def sites(self) -> list[str]:
        return list(self._run.sites)

    def draw(self, rows: int | Mapping[str, int]) -> int:
        """Add fresh training rows: so many from every site, or from each that is named.

        Counts are rounded up to whole blocks, and cut to what the owners' caps, the budget and
        the rows kept for testing allow. Rows of a failed attempt are added too. Gives how many
        rows were added in all, so 0 means that there are no more.
        """
        wanted = rows if isinstance(rows, Mapping) else dict.fromkeys(self.sites, rows)
        self._require_sites(list(wanted))
        counts, budget = {}, self._allowances.for_training
        for site in filter(self._allowances.can_train, wanted):
            rounded = wanted[site] + self._run.sites[site].block - 1
            least = self._allowances.step(site) if wanted[site] else 0
            most = min(max(rounded, least), self._allowances.to_train(site))
            counts[site] = self._run.whole_blocks(site, min(most, budget))
            budget -= counts[site]
        self._run.round += 1
        before = sum(map(self._pool.size, self.sites))
        drive(self._pool.grow(counts), self._network)
        return sum(map(self._pool.size, self.sites)) - before

    def fit(self, groups: Sequence[Sequence[str]] | None = None) -> dict[str, float]:
        """Fit one model on all the rows so far or, in personalized mode, one for each group.

        Gives each site's estimated error. With per-class targets, it is the rate nearest its limit.
        """
        partition = [tuple(group) for group in groups or [self.sites]]
        if sorted(site for group in partition for site in group) != sorted(self.sites):
            raise InputError("The groups must hold every site once. Check their names.")
        if len(partition) > 1 and not self._task.personalized:
            raise InputError("Several groups make several models. Set mode='personalized'.")
        if empty := [group for group in partition if not any(map(self._pool.size, group))]:
            raise InputError(f"There are no rows to fit for {listing(empty[0])}. Draw some first.")
        task = self._task
        if task.subgroups and not self._run.partitions:
            facts = self._pool.facts
            drive(fix_subgroups(task.subgroups, facts, self._run, task.certifier), self._network)
        estimated = drive(
            assess(self._task, self._pool, self._allowances, partition), self._network
        )
        fitted = drive(self._pool.fitted(partition), self._network)
        self._policy = GivenModels(task, self._allowances, fitted)
        return {site: p.worst_rate for group in estimated for site, p in group.estimates.items()}

    def certify(self, share: float = 0.5) -> bool:
        """Try to certify the latest fits at every site, with this share of the delta left."""
        certifier = self._task.certifier
        if not 0 < share < 1:
            raise InputError(f"The share of delta is {share:g}. Give one between 0 and 1.")
        if len(certifier.spends) >= _MAX_ATTEMPTS:
            raise InputError(f"{_MAX_ATTEMPTS} attempts have used up delta. Attempt less often.")
        policy = self._latest_fits()
        if attempt := policy.attempt_at(share * certifier.alpha_left):
            drive(make_attempt(policy, attempt), self._network)
        return certifier.all_certified(models_of(policy.fitted))

    def _latest_fits(self) -> GivenModels:
        if not self._policy.fitted:
            raise InputError("The algorithm has fitted no model. Call draw, and then fit.")
        return self._policy

    def _require_sites(self, names: Sequence[str]) -> None:
        if unknown := [repr(name) for name in names if name not in self._run.sites]:
            raise InputError(f"There is no site {listing(unknown)}. Choose from `session.sites`.")


def play(algorithm: Algorithm, task: Task, network: Network) -> Conclusion:
    algorithm(session := Session(task, network))
    return drive(conclude(session._latest_fits()), network)
