"""A model's true rates at a synthetic site. Apart from the sites, since nodes load no SciPy."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.integrate import quad
from scipy.special import ndtr

from collab_core.data.rows import Features, Floats, Rows
from collab_core.data.seeds import generator
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.metrics import ERROR, METRICS, Confusion, Metric
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.summing import Summer
from collab_core.simulation.populations.gaussian import CLASSES, GaussianSite
from collab_core.simulation.populations.hard import PointSite
from collab_core.simulation.populations.site import NoisySite, SyntheticSite

_DRAWS, _ROWS_EACH = 10, 10_000


def true_rates(
    site: SyntheticSite, model: Model, seed: int, positive: str | None = None
) -> dict[Metric, float]:
    """Exact on finitely many points and for Gaussian halfspaces; else from 100,000 other rows."""
    classes = site.draw(generator(seed), 1).labels.levels
    return _rates(_chances(site, model, seed, classes), classes, positive)


def measured_rates(rows: Rows, model: Model, positive: str | None) -> dict[Metric, float]:
    test = Mistakes(model.exact, positive and model.case.key(positive))
    cells = Summer(model.case.rows(rows).__getitem__).sum(test, np.arange(len(rows)))
    seen = test.confusion(cells, len(rows))
    rates = {metric: metric.tally(seen).rate for metric in (METRICS if positive else [ERROR])}
    return {metric: rate for metric, rate in rates.items() if rate is not None}


def _rates(table: Floats, classes: Sequence[str], positive: str | None) -> dict[Metric, float]:
    """`table` has the chance of each true class, by row, and predicted class, by column."""
    whole, metrics = table.sum(), [ERROR]
    chances = [whole, whole - table.trace()]
    if positive in classes:
        i, metrics = classes.index(positive), list(METRICS)
        hits, positives = table[i, i], table[i].sum()
        chances += [positives, positives - hits, table[:, i].sum() - hits]
    tallies = {metric: metric.tally(Confusion(*chances)) for metric in metrics}
    return {
        m: float(max(0, tally.mistakes) / tally.rows) for m, tally in tallies.items() if tally.rows
    }


def _chances(site: SyntheticSite, model: Model, seed: int, classes: Sequence[str]) -> Floats:
    if isinstance(site, NoisySite):
        clean = _chances(site.clean, model, seed, classes)
        return (1 - site.noise) * clean + site.noise * clean[::-1]
    if isinstance(site, PointSite):
        return _tabulate(site.rows_at(np.arange(len(site.chances))), model, classes, site.chances)
    if isinstance(site, GaussianSite) and (exact := _halfspace_chances(site, model)) is not None:
        return exact
    rng = generator(seed, "truth", site.name)
    draws = (site.draw(rng, _ROWS_EACH) for _ in range(_DRAWS))
    return np.asarray(np.mean([_tabulate(rows, model, classes) for rows in draws], axis=0))


def _tabulate(
    rows: Rows, model: Model, classes: Sequence[str], chances: Floats | None = None
) -> Floats:
    truth, predicted = (
        model.case.cells(labels).codes_in(classes)
        for labels in (rows.labels, model.predict(rows.features))
    )
    size = len(classes)
    return np.bincount(truth * size + predicted, chances, size**2).reshape(size, size).astype(float)


def _halfspace_chances(site: GaussianSite, model: Model) -> Floats | None:
    if not isinstance(model.rule, Linear) or model.outcome.names != CLASSES or model.encoder.hinges:
        return None
    # The margin is affine in z: read it off at z = 0 and at each unit vector.
    points = site.mean + np.vstack([np.zeros_like(site.spread), np.diag(site.spread)])
    scores = model.rule.scores(model.encoder.encode(Features(site.columns, points)))
    margins = scores[:, 1] - scores[:, 0]
    ours, theirs = margins[1:] - margins[0], site.target * site.spread
    our_norm, their_norm = np.linalg.norm(ours), np.linalg.norm(theirs)
    if not our_norm:
        return None
    h, k = margins[0] / our_norm, (site.target @ site.mean - site.cut) / their_norm
    angle = math.acos(np.clip(ours @ theirs / our_norm / their_norm, -1, 1))

    def density(t: float) -> float:
        return math.exp(-((h - k) ** 2 / math.sin(t) ** 2 / 2 + h * k / (1 + math.cos(t))))

    # Parallel halfspaces differ on a slab; turning one by t adds the bivariate normal density.
    turned = quad(density, 0, min(angle, math.pi - 1e-6))[0] / math.pi if angle > 1e-9 else 0
    called, positive = ndtr(h), ndtr(k)
    misses, alarms = max(0, positive - called) + turned / 2, max(0, called - positive) + turned / 2
    return np.array([[1 - positive - alarms, alarms], [misses, positive - misses]])
