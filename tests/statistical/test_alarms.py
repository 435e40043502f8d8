"""A monitor's two claims are as rare as it says when they are false, and a naive one's are not."""

import numpy as np
import pytest

from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR, MISS_RATE, Confusion, Target
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.stats import alarms
from collab_core.stats.alarms import Look, first_breach, running_bound
from collab_core.stats.noisy_bounds import CountNoise

LIMIT, ROWS, DAYS, ALPHA = 0.15, 20, 40, 0.2
BY_CLASS = Mistakes(Model.constant("any"), "any")


def days(rng, rates, scale, positives=0.5):
    """Both classes fail at each day's rate."""
    looks = []
    for rate in rates:
        shares = np.outer([1 - positives, positives], [1 - rate, rate]).ravel()
        _, alarm, hit, miss = rng.multinomial(ROWS, shares)
        cells = np.array([0, alarm, hit, miss]) + rng.normal(0, scale, 4).round().astype(int)
        looks.append(Look(BY_CLASS.confusion(cells, ROWS), CountNoise(scale, BY_CLASS.meanings)))
    return looks


def share_with_an_alarm(metric, scale, rate=LIMIT):
    rng, target = np.random.default_rng(0), Target(metric, LIMIT)
    # A day's rows share its weather: most days are nearly flawless, and a few are very bad.
    studies = (days(rng, rng.beta(rate, 1 - rate, DAYS), scale) for _ in range(300))
    return np.mean([first_breach(looks, target, ALPHA, DAYS) is not None for looks in studies])


@pytest.mark.parametrize("metric", [ERROR, MISS_RATE], ids=lambda metric: metric.name)
@pytest.mark.parametrize("scale", [0, 2, 30])
def test_false_breaches_are_rare_though_days_differ(metric, scale):
    assert share_with_an_alarm(metric, scale) <= ALPHA
    assert scale > 2 or share_with_an_alarm(metric, scale, 0.5) > 0.8


def test_that_check_fails_if_noise_is_only_floored(monkeypatch):
    monkeypatch.setattr(alarms, "_mean_shortfall", lambda *_: 0)
    assert share_with_an_alarm(ERROR, 30) > ALPHA


@pytest.mark.parametrize("scale", [0, 2])
def test_a_rate_at_its_limit_is_seldom_said_to_hold_however_often_that_is_asked(scale):
    rng, target = np.random.default_rng(1), Target(ERROR, LIMIT)

    def ever_holds(rate):
        looks = days(rng, [rate] * DAYS, scale)
        return any(running_bound(looks[:n], target, ALPHA) <= LIMIT for n in range(4, DAYS, 7))

    assert np.mean([ever_holds(LIMIT + 0.001) for _ in range(80)]) <= ALPHA
    assert np.mean([ever_holds(0.04) for _ in range(20)]) > 0.8


def test_the_parts_of_a_cohort_and_a_table_that_repeats_get_no_further_chances():
    noise, target = CountNoise(0, ()), Target(ERROR, LIMIT)
    at_the_limit, over = Confusion(100, 15), Confusion(100, 30)
    assert first_breach([Look(at_the_limit, noise)] * 300, target, ALPHA, DAYS)
    assert not first_breach([Look(at_the_limit, noise, continues=True)] * 300, target, ALPHA, DAYS)
    assert not first_breach([Look(over, noise, starts_anew=True)] * 300, target, ALPHA, DAYS)
