"""The tests' error rates, computed exactly: no sampling, so no slack."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from collab_core.outcomes.metrics import ERROR, Confusion, Tally
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.stats.boundaries import cheapest_boundary
from collab_core.stats.bounds import fixed_size_upper_bound
from collab_core.stats.forecast import Belief
from collab_core.stats.noisy_bounds import CountNoise, LookNoise, one_look_upper_bound
from tests.support import threshold_model

ALPHA = 0.05


def chance_of_ever(event, error, rows):
    """The probability that `event(tally)` holds at some point, looking after every row.

    With the rows fixed, the event must hold exactly when the mistakes are few enough.
    """
    alive, happened, cut = np.array([1.0]), 0.0, 0
    for n in range(1, rows + 1):
        alive = np.convolve(alive, [1 - error, error])
        while cut <= n and event(Tally(cut, n)):
            cut += 1
        happened += alive[:cut].sum()
        alive[:cut] = 0
    return happened


@pytest.mark.parametrize("belief", [Belief(1, 100), Belief(30, 400), Belief(50, 50)])
@pytest.mark.parametrize("epsilon", [0.05, 0.2])
def test_a_model_at_epsilon_passes_with_at_most_alpha_however_often_we_look(belief, epsilon):
    alternatives = belief.alternatives(epsilon)

    def passes(tally):
        return alternatives.log_evidence(tally, epsilon) >= -math.log(ALPHA)

    assert ALPHA / 3 < chance_of_ever(passes, epsilon, 3_000) <= ALPHA


@pytest.mark.parametrize("error", [0.02, 0.1, 0.11, 0.4, 0.9])
def test_the_sequential_bound_covers_errors_below_and_above_epsilon(error):
    alternatives = Belief(5, 95).alternatives(epsilon=0.1)
    missed = chance_of_ever(
        lambda tally: alternatives.upper_bound(tally, ALPHA) < error, error, 400
    )
    assert 0 < missed <= ALPHA


@pytest.mark.parametrize("rows", [10, 200])
def test_the_fixed_size_bound_covers_every_error(rows):
    mistakes = np.arange(rows + 1)
    bounds = np.array([fixed_size_upper_bound(Tally(s, rows), ALPHA) for s in mistakes])
    misses = [binom.pmf(mistakes[bounds < p], rows, p).sum() for p in np.linspace(0, 1, 500)]
    assert ALPHA / 2 < max(misses) <= ALPHA


def test_looking_repeatedly_at_a_fixed_size_bound_would_break_it():
    assert chance_of_ever(lambda t: fixed_size_upper_bound(t, ALPHA) < 0.1, 0.1, 1_000) > 3 * ALPHA


@pytest.mark.parametrize("belief", [Belief(1, 100), Belief(30, 400), Belief(50, 50)])
@pytest.mark.parametrize("epsilon", [0.05, 0.2])
@pytest.mark.parametrize("sizes", [(80, 160, 400, 900), tuple(range(20, 1_000, 20))])
def test_a_boundary_is_crossed_with_at_most_alpha(belief, epsilon, sizes):
    boundary = cheapest_boundary(sizes, epsilon, ALPHA, belief, 4_000, 0.02)

    def crossing(error):
        alive, crossed = np.array([1.0]), 0.0
        for rows in range(1, sizes[-1] + 1):
            alive = np.convolve(alive, [1 - error, error])
            passes = [rows in sizes and boundary.passes(s, rows) for s in range(rows + 1)]
            crossed, alive = crossed + alive[passes].sum(), np.where(passes, 0, alive)
        return crossed

    assert ALPHA / 5 < crossing(epsilon) <= ALPHA
    assert crossing(1.1 * epsilon) < crossing(epsilon)


def discrete_gaussian(scale, reach):
    odds = np.exp(-(np.arange(-reach, reach + 1) ** 2) / 2 / scale**2)
    return odds / odds.sum()


@pytest.mark.parametrize("belief", [Belief(1, 100), Belief(128, 725)])
@pytest.mark.parametrize(("scale", "cells"), [(1.4, 1), (2, 3), (9, 1)])
def test_a_boundary_allows_for_the_noise_of_every_look(belief, scale, cells):
    sizes, reach = (60, 120, 200, 300, 450, 700, 1_100), 150

    def crossing(boundary, error):
        alive, least, crossed = np.array([1.0]), 0, 0.0
        for before, size in zip((0, *sizes), sizes, strict=False):
            alive = np.convolve(alive, binom.pmf(range(size - before + 1), size - before, error))
            for _ in range(cells):
                alive, least = np.convolve(alive, discrete_gaussian(scale, reach)), least - reach
            passes = np.arange(len(alive)) + least <= boundary.mistakes[sizes.index(size)]
            crossed, alive = crossed + alive[passes].sum(), np.where(passes, 0, alive)
        return crossed

    noisy = cheapest_boundary(sizes, 0.2, ALPHA, belief, 4_096, 0.02, LookNoise(scale, cells))
    # A model that is believed to pass the first look has no use for more of alpha.
    assert ALPHA / 3 * (belief.mean > 0.1) < crossing(noisy, 0.2) <= ALPHA
    assert crossing(noisy, 0.22) < crossing(noisy, 0.2)
    if scale > 2:
        assert crossing(cheapest_boundary(sizes, 0.2, ALPHA, belief, 4_096, 0.02), 0.2) > 2 * ALPHA


@pytest.mark.parametrize(("positive", "cells"), [(None, 1), ("1", 3)])
@pytest.mark.parametrize(("scale", "rows", "error"), [(1.4, 200, 0.1), (9, 500, 0.1)])
def test_one_look_allows_for_the_noise_of_every_cell(positive, cells, scale, rows, error):
    noise = CountNoise(scale, Mistakes(threshold_model(0), positive).meanings)
    chances = binom.pmf(range(rows + 1), rows, error)
    for _ in range(cells):
        chances = np.convolve(chances, discrete_gaussian(scale, 300))
    counts = np.arange(len(chances)) - 300 * cells
    first_true = next(
        count
        for count in range(-20, rows)
        if one_look_upper_bound(ERROR, Confusion(rows, count), noise, ALPHA) >= error
    )
    assert ALPHA / 2 < chances[counts < first_true].sum() <= ALPHA
