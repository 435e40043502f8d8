"""The chain, --best, subgroups, --recalibrate and labels on demand: valid, or else caught."""

import numpy as np
import pytest
from scipy.stats import binomtest

from collab_core.certify.site_tests import SequentialPlan
from collab_core.site.labels.desk import LabelDesk
from collab_core.stats.forecast import Belief
from coordinator.network.driver import drive
from tests.statistical.scenarios import JUST_ABOVE, LIMIT, SCENARIOS, audit_scenario
from tests.support import expecting, noisy_player, open_run, threshold_model

DELTA, SITES = 0.05, [f"s{i}" for i in range(8)]
GOOD, BAD = threshold_model(0), threshold_model(2 * JUST_ABOVE)


def interval(events):
    return binomtest(sum(events), len(events)).proportion_ci()


def noiseless(seed):
    return open_run([noisy_player(s, 0, f"{seed} {s}") for s in SITES], LIMIT, DELTA)


def plan(model):
    return SequentialPlan(model, expecting(Belief(12, 88), LIMIT), 150, 150, least_chance=0)


def lucky_sites(seed):
    """Those whose test rows would pass the bad model, as a learner that saw them would know."""
    lucky = set()
    for site in SITES:
        network, _, certifier = noiseless(seed)
        if drive(certifier.certify_together({site: plan(BAD)}, DELTA, 10**6), network):
            lucky.add(site)
    return lucky


def worst_learner_is_certified(seed, lucky, waves, *, sees_own_wave):
    """It gives a site the bad model, unless it has seen that another site can pass with it."""
    (network, _, certifier), seen, models = noiseless(seed), set(), {}
    certifier.open_chain(SITES, DELTA)
    for wave in waves:
        seen |= set(wave) if sees_own_wave else set()
        models |= {site: GOOD if lucky & seen - {site} else BAD for site in wave}
        plans = {site: plan(models[site]) for site in wave}
        if not drive(certifier.extend_chain(plans, 10**6), network):
            break
        seen |= set(wave)
    return any(certifier.is_certified(site, BAD) for site in SITES)


def test_a_chain_keeps_its_alpha_and_one_wave_that_trains_itself_does_not():
    luck = [(seed, lucky_sites(seed)) for seed in range(250)]
    singly = [[site] for site in SITES]
    chain = [worst_learner_is_certified(*its, singly, sees_own_wave=False) for its in luck]
    wave = [worst_learner_is_certified(*its, [SITES], sees_own_wave=True) for its in luck]
    assert 0 < interval(chain).low <= DELTA
    assert interval(wave).low > 2 * DELTA


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_false_claims_stay_rare(name):
    runs = 4 if "trees" in name else 15
    records = [audit_scenario(name, JUST_ABOVE, run) for run in range(runs)]
    assert interval([record["false_bound"] for record in records]).low <= DELTA


def test_that_check_fails_if_rows_that_have_labels_are_tested_first(monkeypatch):
    upcoming = LabelDesk._upcoming

    def labelled_first(desk, entry, wanted):
        rows = upcoming(desk, entry, wanted)
        return rows[np.argsort(~np.isin(rows, list(desk._book.with_table)), kind="stable")]

    monkeypatch.setattr(LabelDesk, "_upcoming", labelled_first)
    name = "on demand, easiest labelled"
    records = [audit_scenario(name, JUST_ABOVE, run) for run in range(5)]
    assert interval([record["false_bound"] for record in records]).low > DELTA
