"""False claims from repeated people and look-alikes. Each check is also shown to fail."""

from player_node.state.same_people import _Moves
from tests.statistical.people import LOOK_ALIKE_ERROR, certify_after_a_large_table, run_on_visits

SEEDS = range(3)


def false_on_visits(seed, **options):
    result, error = run_on_visits(seed, **options)
    return any(site.error_bound < error for site in result.sites)


def test_repeated_visits_give_no_false_claim_without_an_id_column():
    assert not any(false_on_visits(seed) for seed in SEEDS)


def test_that_check_fails_when_every_visit_is_used():
    assert all(false_on_visits(seed, independent_rows=True) for seed in SEEDS)


def test_look_alikes_are_not_tested_around_and_the_result_says_why():
    (site,) = certify_after_a_large_table(0).sites
    assert (site.bill.total, site.error_bound, list(site.caveats)) == (0, 1, ["cannot_tell"])


def test_declared_new_people_are_all_tested():
    (site,) = certify_after_a_large_table(0, new_people=True).sites
    assert (site.bill.total, list(site.caveats)) == (1_500, ["new_people"])
    assert abs(site.observed_error - LOOK_ALIKE_ERROR) < 0.04  # four standard errors


def test_that_check_fails_when_look_alikes_are_taken_for_touched_rows(monkeypatch):
    monkeypatch.setattr("player_node.state.known_rows.may_be_look_alikes", lambda *_, **__: False)
    monkeypatch.setattr("player_node.state.same_people._moves", lambda *_: _Moves(1, 0, 0, False))
    for seed in SEEDS:
        assert certify_after_a_large_table(seed).sites[0].error_bound < LOOK_ALIKE_ERROR
