"""A model's true error at a synthetic site. Apart from the sites, since nodes load no SciPy."""

import math

import numpy as np
from scipy.integrate import quad
from scipy.special import ndtr

from collab_core._data import Features
from collab_core._models.model import Model
from collab_core._models.rules import Linear
from collab_core._populations.gaussian import CLASSES, GaussianSite
from collab_core._populations.hard import PointSite
from collab_core._populations.site import NoisySite, Site
from collab_core._seeds import generator

_DRAWS, _ROWS_EACH = 10, 10_000


def true_error(site: Site, model: Model, seed: int) -> float:
    """Exact on finitely many points and for Gaussian halfspaces; else from 100,000 other rows."""
    if isinstance(site, NoisySite):
        return site.noise + (1 - 2 * site.noise) * true_error(site.clean, model, seed)
    if isinstance(site, PointSite):
        return float(site.chances @ model.mistakes(site.rows_at(np.arange(len(site.chances)))))
    if isinstance(site, GaussianSite) and (error := _halfspace_error(site, model)) is not None:
        return error
    rng = generator(seed, "truth", site.name)
    draws = (site.draw(rng, _ROWS_EACH) for _ in range(_DRAWS))
    return float(np.mean([model.mistakes(rows).mean() for rows in draws]))


def _halfspace_error(site: GaussianSite, model: Model) -> float | None:
    if not isinstance(model.rule, Linear) or model.classes != CLASSES:
        return None
    # The margin is affine in z: read it off at z = 0 and at each unit vector.
    points = site.mean + np.vstack([np.zeros_like(site.spread), np.diag(site.spread)])
    scores = model.rule.scores(model.encoder.encode(Features(site.columns, points)))
    margins = scores[:, 1] - scores[:, 0]
    ours, theirs = margins[1:] - margins[0], site.target * site.spread
    our_norm, their_norm = np.linalg.norm(ours), np.linalg.norm(theirs)
    if not our_norm:
        return None
    h, k = margins[0] / our_norm, site.target @ site.mean / their_norm
    angle = math.acos(np.clip(ours @ theirs / our_norm / their_norm, -1, 1))

    def density(t: float) -> float:
        return math.exp(-((h - k) ** 2 / math.sin(t) ** 2 / 2 + h * k / (1 + math.cos(t))))

    # Parallel halfspaces differ on a slab; turning one by t adds the bivariate normal density.
    turned = quad(density, 0, min(angle, math.pi - 1e-6))[0] / math.pi if angle > 1e-9 else 0
    return float(abs(ndtr(h) - ndtr(k)) + turned)
