"""What a user could do instead: pool rows, fit scikit-learn, and give each site a binomial test.

It has hindsight: it knows each model's error at each site, and picks the cheapest sizes by that.
"""

import math

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binom
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from threadpoolctl import threadpool_limits

from collab_core.data.rows import Rows
from collab_core.learners.encoding import fit_encoder
from tests.benchmarks.runs import sites_of

DELTA, PASSING = 0.05, 0.9
ENDLESS_ROWS = 2_000  # of a synthetic site


def rows_to_test(errors, epsilon, room):
    """The fewest, at one size for all sites that have the room, with which all probably pass."""
    sizes = np.minimum(np.geomspace(10, 20_000, 200).astype(int)[:, None], room)
    most = binom.ppf(DELTA, sizes, epsilon) - 1
    is_enough = binom.cdf(most, sizes, errors).prod(axis=1) >= PASSING
    return sizes.sum(axis=1)[is_enough].min() if is_enough.any() else math.inf


def floor_of_testing(errors, epsilon):
    """Wald's bound on the rows of any test that passes, with the errors known beforehand."""
    evidence_a_row = rel_entr(errors, epsilon) + rel_entr(1 - errors, 1 - epsilon)
    return (-math.log(DELTA) / evidence_a_row).sum() if errors.max() < epsilon else math.inf


def site_errors(training, others, learner, knows_site):
    encoder = fit_encoder(Rows.concat(training).features, fill_missing=learner == "linear")

    def inputs(tables):
        cells = encoder.encode(Rows.concat(tables).features)
        which = np.eye(len(tables)).repeat([*map(len, tables)], axis=0)
        return np.hstack([cells, which]) if knows_site else cells

    estimator = HistGradientBoostingClassifier(random_state=0)
    if learner == "linear":
        estimator = LogisticRegressionCV(Cs=[0.1, 10, 1_000], cv=3)
    labels = Rows.concat(training).labels
    estimator.fit(inputs(training), labels.codes)
    wrong = estimator.predict(inputs(others)) != Rows.concat(others).labels.codes_in(labels.levels)
    return np.array([part.mean() for part in np.split(wrong, np.cumsum([*map(len, others)])[:-1])])


def pooled_costs(source, seed, epsilon, learner):
    """The testing floor, and the least cost of training and testing."""
    players = [site.player for site in sites_of(source, seed).values()]
    sizes = np.array([player.description.rows or ENDLESS_ROWS for player in players])
    tables = [p._stream.read(range(size)) for p, size in zip(players, sizes, strict=True)]
    others, floor, cheapest = [table[len(table) // 2 :] for table in tables], math.inf, math.inf
    shares = np.geomspace(10, sizes.max() // 2, 14).astype(int)
    for rows in [*shares[shares * len(tables) < 40_000], sizes.max() // 2]:
        training = [table[: min(rows, len(table) // 2)] for table in tables]
        taken = np.array([*map(len, training)])
        room = sizes - taken if players[0].description.rows else np.full(len(sizes), 10**9)
        for knows_site in (False, True) if learner == "trees" else (False,):
            if taken.sum() < cheapest or rows == sizes.max() // 2:
                with threadpool_limits(1):
                    errors = site_errors(training, others, learner, knows_site)
                floor = min(floor, floor_of_testing(errors, epsilon))
                cheapest = min(cheapest, taken.sum() + rows_to_test(errors, epsilon, room))
    return floor, cheapest
