"""The one loop that every run goes through: train, attempt, and close.

A stopping policy decides what to train on, and when an attempt is due. It can only change what a
run costs, since every claim comes from the certifier.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.closing import close
from collab_core.algorithms.estimating import coefficients_of
from collab_core.algorithms.one_answer import sites_with_one_answer
from collab_core.algorithms.other_rows import not_negligible
from collab_core.algorithms.task import Conclusion, SiteValidation, Task, Withheld
from collab_core.certify.site_tests import SequentialPlan
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.training import Fitted, models_of
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate


@dataclass(frozen=True)
class Attempt:
    """Some models to certify, with a test for each, in the order in which to try them."""

    fitted: Mapping[str, Fitted]
    plans: Mapping[str, SequentialPlan]
    alpha: float
    # The sites of a chain, which this attempt opens or extends. With none, it is a single claim.
    chain: Collection[str] = ()


class StoppingPolicy(ABC):
    """What the loop asks of an algorithm. A policy serves one run."""

    def __init__(self, task: Task, allowances: Allowances) -> None:
        self.task, self.allowances = task, allowances
        self.estimates: dict[str, SiteEstimate] = {}  # of the latest models
        self.passed: dict[str, Fitted] = {}  # these sites are certified, and keep their models
        self.pool: Pool | None = None  # its training rows, if they serve one joint fit
        self.left_out: Mapping[str, SiteValidation] = {}

    @abstractmethod
    def train(self) -> Steps[bool]:
        """Trains for one more round. It gives False once there is nothing new to try."""

    def propose(self) -> Steps[Attempt | None]:
        """The attempt to make after that round, if one is worth its rows and alpha."""
        yield from ()
        return None

    def review(self, *, has_failed: bool) -> None:  # noqa: B027 - most have nothing to do
        """Hears how the attempt went. `estimates` and `passed` are up to date by then."""

    @abstractmethod
    def latest(self, sites: Collection[str]) -> Steps[Mapping[str, Fitted]]:
        """The models that these sites end with, if no attempt has certified them."""

    @property
    def is_short_of_budget(self) -> bool:
        return self.allowances.budget_is_spent

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        """Spends the rest of delta on bounds for the sites that are not certified, and advises."""
        self.task.run.report("closing")
        was_short, models = self.is_short_of_budget, models_of(fitted)
        advice = yield from close(self.task, self.allowances, models, self.estimates)
        is_to_blame = was_short and not self.task.certifier.all_certified(models)
        return Conclusion(fitted, replace(advice, more_budget=is_to_blame))


def learn_and_certify(policy: StoppingPolicy) -> Steps[Conclusion]:
    while not _is_settled(policy) and (yield from policy.train()):
        if attempt := (yield from policy.propose()):
            yield from make_attempt(policy, attempt)
    return (yield from conclude(policy))


def make_attempt(policy: StoppingPolicy, attempt: Attempt) -> Steps[None]:
    certifier, rows = policy.task.certifier, policy.allowances.for_attempt
    policy.task.run.report("certifying")
    if attempt.chain:
        if not certifier.chain_alpha:
            certifier.open_chain(sorted(attempt.chain), attempt.alpha)
        has_passed = yield from certifier.extend_chain(attempt.plans, rows)
    else:
        has_passed = yield from certifier.certify_together(attempt.plans, attempt.alpha, rows)
    for site, seen in certifier.last_attempt.items():
        policy.estimates[site] = policy.estimates[site].after(seen)
    for site, fitted in attempt.fitted.items():
        if certifier.is_certified(site, fitted.model):
            policy.passed[site] = fitted
    policy.review(has_failed=not has_passed)


def conclude(policy: StoppingPolicy) -> Steps[Conclusion]:
    sites = policy.task.run.sites
    latest = yield from policy.latest(sites.keys() - policy.passed.keys())
    fitted = {site: policy.passed.get(site) or latest[site] for site in sites}
    conclusion = Conclusion(fitted)
    if not policy.task.certifier.all_certified(conclusion.models):
        conclusion = yield from policy.close(fitted)
    withheld = yield from _withheld(policy.task, conclusion.models)
    coefficients = (yield from coefficients_of(policy.task, policy.pool)) if policy.pool else None
    return replace(
        conclusion, withheld=withheld, left_out=policy.left_out, coefficients=coefficients
    )


def _withheld(task: Task, models: Mapping[str, Model]) -> Steps[Withheld]:
    """Looks for certificates that would be true and yet mislead."""
    certifier = task.certifier
    passed = {
        s: its for s, its in models.items() if certifier.targets and certifier.is_certified(s, its)
    }
    one_answer = yield from sites_with_one_answer(task, passed)
    unclaimed = {
        site: certifier.unclaimed.get(site, ()) for site in passed if site not in one_answer
    }
    shares = yield from not_negligible(task.run, unclaimed)
    return Withheld(one_answer, {key: share.estimate for key, share in shares.items()})


def _is_settled(policy: StoppingPolicy) -> bool:
    """Whether training must end. One model for all cannot change once a site has passed with it."""
    if policy.task.personalized:
        return policy.passed.keys() == policy.task.run.sites.keys()
    return bool(policy.passed)
