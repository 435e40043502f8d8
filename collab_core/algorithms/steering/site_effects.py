"""A few numbers for each site, which trees take as inputs so that one fit can serve them all.

The first is the site's offset. The others place it along the directions in which sites' residuals
differ, so a site borrows from those that are like it.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.data.rows import Features, Floats
from collab_core.models.fixing import with_fixed
from collab_core.models.model import Model

Effect: TypeAlias = tuple[float, ...]
_NAME = "\0site effect {}"  # an input that no table's column can be taken for


def with_effects(features: Features, effects: Floats) -> Features:
    """`effects` has a line for each row."""
    names = map(_NAME.format, range(effects.shape[1]))
    numbers = np.column_stack([features.numbers, effects])
    return Features((*features.numeric, *names), numbers, features.categorical)


def at_site(model: Model, effect: Effect) -> Model:
    """With the site's effect built in."""
    for i, value in enumerate(effect):
        model = with_fixed(model, _NAME.format(i), value)
    return model


def places_of(gradients: Sequence[Floats]) -> Floats:
    """A line for each site, from its rows' gradients, with a column for each real direction.

    Half the rows propose a direction and the other half judge it, or noise alone would give one.
    """
    sizes = np.array([len(its) for its in gradients])[:, None]
    if len(gradients) < 3 or sizes.min() < 2 or not gradients[0].shape[1]:
        return np.zeros((len(gradients), 0))

    def standardised(rows: slice) -> Floats:
        parts = [its[rows] for its in gradients]
        mean = np.concatenate(parts).mean(axis=0)
        return np.array([(its - mean).sum(axis=0) / len(its) ** 0.5 for its in parts])

    proposing, judging, whole = map(standardised, np.s_[::2, 1::2, :])
    proposed = np.linalg.svd(proposing, full_matrices=False)
    directions = proposed.Vh[: tuning.SITE_DIRECTIONS].T
    noise = (np.concatenate(gradients) @ directions).std(axis=0).clip(1e-12)
    agreement = (proposed.U[:, : len(noise)] * (judging @ directions)).sum(axis=0) / noise
    real = int((agreement > tuning.DIRECTION_GAIN).sum())
    found = np.linalg.svd(whole, full_matrices=False).Vh[:real]
    return np.asarray(whole @ found.T / np.sqrt(sizes))
