"""How the paper's constructions end: by their theorems, or in tests on fresh rows."""

from collections.abc import Collection, Mapping

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import testable
from collab_core.algorithms.loop import Attempt, StoppingPolicy
from collab_core.algorithms.paper.constants import Construction, Learned
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.practical import Practical
from collab_core.algorithms.paper.proof import Proof, check_supply
from collab_core.algorithms.paper.scoring import Scoring, rows_to_certify
from collab_core.algorithms.task import Conclusion, Task
from collab_core.base.errors import InputError
from collab_core.certify.site_tests import SequentialPlan
from collab_core.learners.groups.training import Fitted
from collab_core.learners.oracles.oracle import Oracle
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.queries import Steps


class _OfAConstruction(StoppingPolicy):
    """Attempts the models that a construction has made, when their estimates say so."""

    _scoring: Scoring

    def __init__(self, task: Task, allowances: Allowances, construction: Construction) -> None:
        super().__init__(task, allowances)
        self._construction, self._players = construction, list(task.run.sites)
        self._fitted: dict[str, Fitted] = {}
        self._is_last_chance = False

    def propose(self) -> Steps[Attempt | None]:
        yield from ()
        scoring, plans = self._scoring, {}
        sites = scoring.ready_sites(self.estimates, last_chance=self._is_last_chance)
        for site in sorted(sites, key=lambda site: -self.estimates[site].rate_over_limit):
            model, rows = self._fitted[site].model, self.allowances.to_attempt(site)
            patience = int(min(rows, scoring.longest_test))
            plans[site] = SequentialPlan(model, self.estimates[site], rows, patience)
        return Attempt(self._fitted, plans, scoring.alpha) if plans else None

    def latest(self, sites: Collection[str]) -> Steps[dict[str, Fitted]]:
        yield from ()
        return self._fitted

    def _keep(self, learned: Learned) -> None:
        self._fitted = {site: Fitted(model) for site, model in learned.models.items()}
        self.task.keep(self._fitted)


class ByDoubling(_OfAConstruction):
    """Practical constants. A pass that falls short is run again, on top of all its rows."""

    def __init__(self, task: Task, construction: Construction) -> None:
        super().__init__(task, Allowances(task), construction)
        self._constants = Practical(task, self.allowances, pooled=construction is not naive)
        self._scoring = self._constants.scoring

    def train(self) -> Steps[bool]:
        certifier = self.task.certifier
        if not self._fitted:
            yield from self._constants.start()
        elif self._is_over():
            return False
        learned = yield from self._construction(
            self._constants, self._players, certifier.epsilon, certifier.alpha_left
        )
        self._keep(learned)
        self.estimates = yield from self._scoring.estimate(learned.models)
        self._is_last_chance = self._constants.stuck
        return True

    def _is_over(self) -> bool:
        has_sites = bool(testable(self.allowances, self.task.targets, self._scoring.alpha))
        has_attempts = len(self.task.certifier.spends) < tuning.MAX_ATTEMPTS
        return self._is_last_chance or bool(self.passed) or not (has_sites and has_attempts)


class ByTheorem(_OfAConstruction):
    """Proof constants. If some fit was not consistent, tests take the theorem's place."""

    def __init__(self, task: Task, construction: Construction) -> None:
        if not isinstance(oracle := task.learner, Oracle):
            raise InputError(
                "--constants proof needs a learner with a known VC dimension, which trees and "
                "linear lack. Use an exact oracle such as --learner halfspace or box, or "
                "--constants practical."
            )
        # An oracle that tolerates errors may end in tests instead, so each ending gets half.
        certifier, may_need_tests = task.certifier, oracle.tolerates_errors
        self._delta = certifier.alpha_left / (2 if may_need_tests else 1)
        self._test_rows = rows_to_certify(certifier.epsilon, self._delta) if may_need_tests else 0
        check_supply(construction, task, oracle, self._delta, self._test_rows)
        super().__init__(task, Allowances(task), construction)
        self._constants, self._is_last_chance = Proof(task, oracle), True

    def train(self) -> Steps[bool]:
        task, certifier, proof = self.task, self.task.certifier, self._constants
        if self._fitted:
            return False
        certifier.open_theorem(tuple(self._players), self._delta)
        learned = yield from self._construction(
            proof, self._players, certifier.epsilon, self._delta
        )
        self._keep(learned)
        if proof.always_consistent:
            for site in learned.proven:
                model = learned.models[site]
                certifier.close_theorem(
                    site, model, proof.tallies.get((site, model.sha256), Confusion())
                )
            return False
        self.allowances = Allowances(task, self._test_rows)
        self._scoring = Scoring(task, self.allowances, trained_on=self.allowances.start)
        self.estimates = yield from self._scoring.estimate(learned.models)
        return True

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        if self._constants.always_consistent:  # the theorem has taken the delta
            return Conclusion(fitted)
        return (yield from super().close(fitted))
