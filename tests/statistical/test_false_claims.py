"""Seeded runs against sites whose true error is known. Each check is also shown to fail."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.stats import binomtest

from collab_core.certify.account import DeltaAccount, Spend
from collab_core.certify.certifier import Certifier
from collab_core.certify.site_tests import FixedPlan, SequentialPlan
from collab_core.outcomes.metrics import ERROR, METRICS, Target
from collab_core.protocol.policy import ShareLevel
from collab_core.run.state import RunState
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import Belief
from coordinator.network.driver import MemoryNetwork, drive
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from tests.support import expecting, learn, noisy_player, open_run, threshold_model

EPSILON, DELTA = 0.2, 0.2
JUST_ABOVE = 0.201
HOPEFUL = Belief(10, 90)


class BottomlessAccount(DeltaAccount):
    """The bypass: it never runs down, so every claim gets all of delta."""

    def spend(self, claim, sites, alpha):
        self._spends.append(Spend(claim, sites, alpha))


def players(noises, seed):
    return [noisy_player(f"s{i}", noise, seed * 100 + i) for i, noise in enumerate(noises)]


def false_certificate(seed):
    """Offer twelve candidates, each just too poor at one site, until one is certified."""
    network, run, certifier = open_run(players([JUST_ABOVE, 0, 0], seed), EPSILON, DELTA)
    for candidate in range(12):
        plan = SequentialPlan(
            threshold_model(candidate * 1e-6), expecting(HOPEFUL, EPSILON), 300, 300
        )
        plans = dict.fromkeys(run.sites, plan)
        if drive(certifier.certify_together(plans, certifier.alpha_left / 2, 10**6), network):
            return True
    return False


def some_false_bound(seed):
    """Close a run with both kinds of bound, for errors on both sides of epsilon."""
    noises = [0.05, 0.15, JUST_ABOVE, JUST_ABOVE, 0.3, 0.3, 0.45, 0.45]
    network, run, certifier = open_run(players(noises, seed), EPSILON, DELTA)
    model = threshold_model(0)
    kinds = [
        SequentialPlan(model, expecting(HOPEFUL, EPSILON), 300, 300, min_rows=100),
        FixedPlan(model, 200),
    ]
    plans = {site: kinds[i % 2] for i, site in enumerate(run.sites)}
    drive(certifier.bound_each(plans, certifier.alpha_left), network)
    bounds = [certifier.finding(site, model).bounds[ERROR] for site in run.sites]
    return bool(np.less(bounds, noises).any())


def rate(event, runs):
    return binomtest(sum(map(event, range(runs))), runs).proportion_ci(0.95)


def test_false_certificates_are_no_more_common_than_delta():
    interval = rate(false_certificate, 400)
    assert 0 < interval.low < interval.high <= DELTA


def test_that_check_fails_when_the_delta_account_is_bypassed(monkeypatch):
    monkeypatch.setattr("collab_core.certify.certifier.DeltaAccount", BottomlessAccount)
    assert rate(false_certificate, 100).low > DELTA


def test_all_bounds_hold_together_as_often_as_promised():
    interval = rate(some_false_bound, 400)
    assert 0 < interval.low < interval.high <= DELTA


def test_that_check_fails_when_each_bound_takes_all_of_delta(monkeypatch):
    monkeypatch.setattr("collab_core.certify.certifier.DeltaAccount", BottomlessAccount)
    monkeypatch.setattr(BottomlessAccount, "left", 8 * DELTA)
    assert rate(some_false_bound, 100).low > DELTA


@pytest.fixture
def reckless(monkeypatch):
    """Steering that believes in every model, so that the bad site is really attempted."""
    steering = "collab_core.algorithms.steering"
    monkeypatch.setattr(
        f"{steering}.assessment.shrink", lambda sites, *_: dict.fromkeys(sites, HOPEFUL)
    )
    monkeypatch.setattr(
        "collab_core.learners.logistic.linear.fit_linear",
        lambda r, _: threshold_model(len(r) / 1e9),
    )


def whole_run_prints_something_false(seed):
    noises = [JUST_ABOVE, 0.02]
    result = learn(players(noises, seed), EPSILON, seed, delta=DELTA)
    return any(site.error_bound < noise for site, noise in zip(result.sites, noises, strict=True))


@pytest.mark.slow
def test_everything_that_whole_runs_print_holds_together(reckless):
    interval = rate(whole_run_prints_something_false, 200)
    assert 0 < interval.low < interval.high <= DELTA


@pytest.mark.slow
def test_that_check_fails_when_whole_runs_bypass_the_account(reckless, monkeypatch):
    monkeypatch.setattr("collab_core.certify.certifier.DeltaAccount", BottomlessAccount)
    assert rate(whole_run_prints_something_false, 80).low > DELTA


PER_CLASS = {"positive": "1", "max_miss_rate": EPSILON, "max_false_alarm_rate": EPSILON}


def certify_prints_something_false(seed):
    """The best model, where both its miss rate and its false-alarm rate are the noise."""
    noises = [JUST_ABOVE, JUST_ABOVE, 0.3]
    overrides = Overrides(under_test=Predictor(Mode.CENTRALIZED, {"any": threshold_model(0)}))
    settings = overrides.settings_to_certify(
        PER_CLASS | {"delta": DELTA, "budget": 4_000, "unseen": True}
    )
    network = MemoryNetwork(players(noises, seed))
    result = conduct(replace(settings, fresh=False), network, "run", overrides=overrides)
    pairs = zip(result.sites, noises, strict=True)
    return any(site.bound(kind) < noise for site, noise in pairs for kind in result.limits)


def test_per_class_bounds_from_certify_hold_together():
    interval = rate(certify_prints_something_false, 200)
    assert 0 < interval.low < interval.high <= DELTA


def test_that_check_fails_when_each_class_and_site_takes_all_of_delta(monkeypatch):
    monkeypatch.setattr("collab_core.certify.certifier.DeltaAccount", BottomlessAccount)
    monkeypatch.setattr(BottomlessAccount, "left", 6 * DELTA)
    monkeypatch.setattr("collab_core.algorithms.tuning.ATTEMPT_ALPHA_SHARE", 0.01)
    assert rate(certify_prints_something_false, 60).low > DELTA


def noisy_test_passes(seed, metric):
    """At dp-epsilon 0.2 the noise has a standard deviation of 7, or 14 with a positive class."""
    network = MemoryNetwork(
        [noisy_player("a", JUST_ABOVE, seed, ShareLevel.COUNTS, dp_epsilon=0.2)]
    )
    run = RunState(network.describe(), "run", positive="1" if metric.per_class else None)
    target = Target(metric, EPSILON)
    estimate = SiteEstimate(
        (RateEstimate(target, HOPEFUL, Belief(1, 1) if metric.per_class else None),)
    )
    plan = SequentialPlan(threshold_model(0), estimate, 2_000, 2_000)
    return drive(Certifier(run, [target], DELTA).certify_together({"a": plan}, 0.1, 10**6), network)


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_noisy_tests_keep_their_alpha_and_do_not_if_the_noise_is_ignored(metric, monkeypatch):
    event = partial(noisy_test_passes, metric=metric)
    assert 0 < rate(event, 300).high <= 0.1
    monkeypatch.setattr(Certifier, "_noise", lambda *_: None)
    assert rate(event, 100).low > 0.1
