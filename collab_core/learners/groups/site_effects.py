"""A few numbers for each site, which trees take as inputs so that one fit can serve them all.

The first is the site's offset. The others place it along the directions in which sites' residuals
differ, so a site borrows from those that are like it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from collab_core.data.rows import Features, Floats
from collab_core.data.site_input import SITE, level_of
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Trees

Effect: TypeAlias = tuple[float, ...]
_NAME = "\0site effect {}"  # an input that no table's column can be taken for
# The most directions. More tell more kinds of difference between sites, from noisier inputs.
_SITE_DIRECTIONS = 4
# In standard errors. A higher bar finds fewer false directions, and finds true ones later.
_DIRECTION_GAIN = 3.0


def with_effects(features: Features, effects: Floats) -> Features:
    """`effects` has a line for each row."""
    names = map(_NAME.format, range(effects.shape[1]))
    numbers = np.column_stack([features.numbers, effects])
    return Features((*features.numeric, *names), numbers, features.categorical)


def at_site(model: Model, effect: Effect) -> Model:
    """With the site's effect built in."""
    for i, value in enumerate(effect):
        model = _with_fixed(model, _NAME.format(i), value)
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
    directions = proposed.Vh[:_SITE_DIRECTIONS].T
    noise = (np.concatenate(gradients) @ directions).std(axis=0).clip(1e-12)
    agreement = (proposed.U[:, : len(noise)] * (judging @ directions)).sum(axis=0) / noise
    real = int((agreement > _DIRECTION_GAIN).sum())
    found = np.linalg.svd(whole, full_matrices=False).Vh[:real]
    return np.asarray(whole @ found.T / np.sqrt(sizes))


def without_site_input(model: Model, site: str | None) -> Model:
    """The model for one site's rows, or for a site that it does not know."""
    encoder, rule = model.encoder, model.rule
    if SITE not in encoder.columns:
        return model
    own = f"= {level_of(site)}" if site is not None else None
    values = np.array([what == own if name == SITE else np.nan for name, what in encoder.names])
    is_fixed = ~np.isnan(values)
    if isinstance(rule, Linear):
        bias = rule.bias + rule.weights[:, is_fixed] @ values[is_fixed]
        rule = Linear(rule.weights[:, ~is_fixed], bias)
    else:
        assert isinstance(rule, Trees)
        rule = _pruned(rule, values)
    categories = tuple(its for its in encoder.categories if its.column != SITE)
    return replace(model, encoder=replace(encoder, categories=categories), rule=rule)


def _with_fixed(model: Model, column: str, value: float) -> Model:
    """The model for rows in which a column always has this value. It no longer reads it."""
    encoder = model.encoder
    if not any(number.column == column for number in encoder.numbers):
        return model
    assert isinstance(model.rule, Trees)
    numbers = tuple(number for number in encoder.numbers if number.column != column)
    values = np.array([value if name == (column, "") else np.nan for name in encoder.names])
    return replace(
        model, encoder=replace(encoder, numbers=numbers), rule=_pruned(model.rule, values)
    )


def _pruned(trees: Trees, values: Floats) -> Trees:
    """Without the inputs that have a fixed one of these `values`. The others have NaN."""
    is_free = np.append(np.isnan(values), True)  # the last is for LEAF
    taken = np.where(np.append(values, 0)[trees.feature] <= trees.value, trees.left, trees.right)
    onward = np.where(is_free[trees.feature], np.arange(len(taken)), taken)
    while not is_free[trees.feature[onward]].all():
        onward = onward[onward]
    left, right, level = onward[trees.left], onward[trees.right], onward[trees.roots]
    is_kept = np.zeros(len(taken), dtype=bool)
    while len(level):
        is_kept[level] = True
        level = level[trees.feature[level] != LEAF]
        level = np.append(left[level], right[level])
    place, feature = np.cumsum(is_kept) - 1, trees.feature[is_kept]
    return Trees(
        bias=trees.bias,
        roots=place[onward[trees.roots]],
        target=trees.target[is_kept],
        feature=np.where(feature == LEAF, LEAF, is_free.cumsum()[feature] - 1),
        value=trees.value[is_kept],
        left=np.where(feature == LEAF, 0, place[left[is_kept]]),
        right=np.where(feature == LEAF, 0, place[right[is_kept]]),
        missing_goes_left=trees.missing_goes_left[is_kept],
    )
