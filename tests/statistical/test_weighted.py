"""The weighted test is valid with any doubt, and saves labels where the doubt is honest."""

import numpy as np
import pytest
from scipy.stats import binomtest

from collab_core.stats.doubt import EDGES, Doubt
from collab_core.stats.wagers import Wager
from tests.statistical.weighted import DELTA, LIMIT, WEIGHTED, audit_weighted, weighted_test

HONEST = WEIGHTED["weighted, honest doubt"]


def false_passes(name, rate, runs):
    passed = sum(audit_weighted(name, rate, run)["false_certificate"] for run in range(runs))
    return binomtest(passed, runs).proportion_ci()


@pytest.mark.parametrize("seed", range(30))
def test_no_designed_wager_is_expected_to_gain_at_the_limit(seed):
    rng, strata = np.random.default_rng(seed), len(EDGES) + 1
    limit = rng.uniform(0.01, 0.45)
    believed = Doubt(rng.dirichlet(np.ones(strata)), rng.uniform(0.001, 0.5, strata))
    wager = believed.design(limit, 3, 10 ** rng.uniform(1, 6)).wager
    shares, possible = rng.dirichlet(np.ones(strata)), rng.uniform(0.2, 1, strata)
    rates = rng.uniform(0.5, 1, strata)
    rates *= limit * (shares @ possible) / (shares @ (possible * rates))
    picked = np.column_stack([1 - possible, possible * (1 - rates), possible * rates])
    fates = np.column_stack([1 - wager.chances, wager.chances[:, None] * picked])
    one_row = np.eye(fates.size, dtype=int).reshape(-1, *fates.shape)
    factors = np.exp(wager.log_evidence(one_row))
    assert wager.bet > 0
    assert factors @ (shares[:, None] * fates).ravel() == pytest.approx(1)


def test_a_wager_that_could_lose_all_is_refused():
    with pytest.raises(ValueError, match="lose all"):
        Wager(0.2, 0.2, np.array([0.1]), np.array([0.1]))


@pytest.mark.parametrize("name", WEIGHTED)
def test_false_passes_stay_rare_however_misleading_the_doubt(name):
    assert false_passes(name, 0.201, 40).low <= DELTA


def test_that_check_fails_if_the_evidence_is_not_weighted(monkeypatch):
    name, after = "weighted, wrong only where surest", Doubt.after
    monkeypatch.setattr(Doubt, "after", lambda counts, belief: after(0 * counts, belief))
    assert false_passes(name, 0.21, 20).low <= DELTA  # though it never learns where mistakes are
    as_if_at_random = np.log([1, 1, 0.88 / (1 - LIMIT), 0.12 / LIMIT])
    monkeypatch.setattr(Wager, "log_evidence", lambda _, counts: counts.sum(1) @ as_if_at_random)
    assert false_passes(name, 0.21, 20).low > DELTA


def test_honest_doubt_saves_labels_and_gives_a_fair_estimate():
    labels, errors = {}, []
    for log_odds in (0, 8):
        tests = [weighted_test(HONEST.player(0.13, seed), log_odds) for seed in range(30)]
        assert all((found.labelled is not None) == bool(log_odds) for _, found in tests)
        labels[log_odds] = np.mean([run.labelling.bill.total for run, _ in tests])
        errors = [found.seen.mistakes / found.seen.rows for _, found in tests]
    assert labels[8] < 0.85 * labels[0]
    assert np.mean(errors) == pytest.approx(0.13, abs=0.02)


@pytest.mark.parametrize("budget", [15, 95, 400])
def test_it_keeps_within_a_budget_of_labels(budget):
    run, found = weighted_test(HONEST.player(0.195, 0), most_labels=budget)
    assert found is None
    assert 0 < run.labelling.bill.total <= budget
