import pytest

from collab_core.certify.account import DeltaAccount, OverdrawnError
from collab_core.certify.site_tests import FixedPlan, SequentialPlan
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.queries import Action
from collab_core.stats.forecast import Belief
from coordinator.network.driver import drive
from tests.support import expecting, noisy_player, open_run, threshold_model

MODEL = threshold_model(0)
PLAN = SequentialPlan(MODEL, expecting(Belief(2, 60), 0.1), max_rows=2_000, patience=2_000)


def study_of(*noises, budget=None):
    players = [noisy_player(f"s{i}", noise, seed=i) for i, noise in enumerate(noises)]
    return open_run(players, epsilon=0.1, delta=0.05, budget=budget)


def test_the_account_pays_out_delta_and_no_more():
    account = DeltaAccount(0.05)
    each = account.left / 7
    for _ in range(7):
        account.spend("bound", ("a",), each)
    for alpha in (1e-9, 0, -1, float("nan")):
        with pytest.raises(OverdrawnError):
            account.spend("bound", ("a",), alpha)
    assert len(account.spends) == 7


def test_a_claim_is_paid_for_before_a_row_is_touched():
    network, run, certifier = study_of(0.01)
    with pytest.raises(OverdrawnError):
        drive(certifier.certify_together({"s0": PLAN}, 0.06, 10_000), network)
    assert run.spent == 0


def test_a_certificate_is_for_the_tested_model_and_on_fresh_rows():
    network, run, certifier = study_of(0.01, 0.02)
    drive(run.sample({"s0": range(50, 70)}), network)
    steps = certifier.certify_together(dict.fromkeys(run.sites, PLAN), 0.03, 10_000)
    ((_, first),) = next(steps)
    assert first.query.action is Action.CERTIFY
    assert first.span.start == 70
    assert drive(certifier.certify_together(dict.fromkeys(run.sites, PLAN), 0.02, 10**4), network)
    assert certifier.finding("s1", MODEL).bounds[ERROR] == 0.1
    assert not certifier.is_certified("s1", threshold_model(0.001))


def test_a_failed_attempt_certifies_nothing_and_stops_at_the_failure():
    network, run, certifier = study_of(0.01, 0.4, 0.01, 0.01, 0.01)
    plans = dict.fromkeys(run.sites, PLAN)
    assert not drive(certifier.certify_together(plans, 0.03, 10_000), network)
    assert [certifier.finding(site, MODEL) for site in run.sites] == [None] * 5
    assert run.bills()["s4"].total == 0
    assert certifier.alpha_left == pytest.approx(0.02)


def test_separate_bounds_each_pay_their_own_alpha():
    network, _, certifier = study_of(0.01, 0.4)
    drive(certifier.bound_each({"s0": PLAN, "s1": FixedPlan(MODEL, 200)}, 0.04), network)
    assert [spend.alpha for spend in certifier.spends] == [0.02, 0.02]
    assert certifier.is_certified("s0", MODEL)
    assert 0.4 < certifier.finding("s1", MODEL).bounds[ERROR] < 0.6


def test_the_study_refuses_to_go_over_budget():
    network, run, _ = study_of(0.01, budget=30)
    drive(run.score({"s0": range(30)}, {"s0": MODEL}), network)
    drive(run.sample({"s0": range(30)}), network)
    with pytest.raises(RuntimeError, match="budget"):
        drive(run.sample({"s0": range(30, 40)}), network)
