"""A logistic fit of low polynomials in the inputs' ranks. On few rows, `trees` averages it in.

Boosting follows a steady trend in coarse and noisy steps, above all a trend in two inputs at once,
such as their difference. This fit has a term for each input, and for each pair of the strongest.
Each term is a table, and so a tree: a model needs no other kind of rule, and holds no row.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from collab_core.data.rows import Floats, Ints
from collab_core.learners.trees import boosted
from collab_core.learners.trees.stairs import Stairs, as_tree
from collab_core.models.rules import Trees

_MAX_ROWS, _MAX_INPUTS = 8_000, 200  # beyond these, boosting does as well by itself
# The steps of an input alone, and in a pair. Higher: finer terms, and a larger model.
_STEPS, _PAIRED_STEPS = 32, 16
_PAIRED = 7  # the inputs that bend and pair. Higher: more interactions are found, and more noise.
# The prior spread of the strongest input's slope, and of its other terms by their degrees.
# Higher: a closer fit, which needs more rows.
_SPREAD = 3.5
_ALONE: dict[tuple[int, ...], float] = {(1,): 1.0, (2,): 0.25, (3,): 0.06}
_IN_A_PAIR = {(1, 1): 0.7, (2, 1): 0.2, (1, 2): 0.2}
_FOCUS = 0.5  # an input's spread is its gain in boosting to this power. Higher: fewer count.

_JUDGING = 3  # one row in so many chooses the fit's share of the score
_SHARES = np.linspace(0, 0.8, 9)
_USUAL_SHARE, _SHARE_SPREAD = 0.4, 0.3  # of the prior
_LEAST_SHARE = 0.25  # a smaller one is mostly the prior's, and blurs sharp rules
_SHARPNESSES = np.array([0.6, 0.8, 1, 1.25, 1.6])  # a run calibrates, so each share gets its best


@dataclass(frozen=True, eq=False)
class _Term:
    """Some tables over the same one or two inputs. The fit gives each table a weight."""

    axes: tuple[Stairs, ...]
    tables: Floats  # the last axis counts them

    @classmethod
    def of(cls, axes: tuple[Stairs, ...], spreads: dict[tuple[int, ...], float]) -> "_Term":
        powers = [hermevander(stairs.heights, 3).T for stairs in axes]
        tables = [
            spread * reduce(np.multiply.outer, map(np.ndarray.__getitem__, powers, degrees))
            for degrees, spread in spreads.items()
        ]
        return cls(axes, np.stack(tables, axis=-1))

    @property
    def columns(self) -> Floats:
        return self.tables[tuple(stairs.steps for stairs in self.axes)]


class Blend(NamedTuple):
    """A fit, and its share of a model's score."""

    rule: Trees
    share: float


def suits(inputs: Floats, codes: Ints) -> bool:
    counts = np.bincount(codes)
    is_small = len(inputs) <= _MAX_ROWS and inputs.shape[1] <= _MAX_INPUTS
    return bool(is_small and len(counts) == 2 and counts.min() >= _JUDGING)


def fit(inputs: Floats, codes: Ints) -> Blend | None:
    """None where it would add nothing to boosting, as where the label follows sharp rules."""
    is_held = np.zeros(len(codes), dtype=bool)
    is_held[np.argsort(codes, kind="stable")[::_JUDGING]] = True
    rough = boosted.fit_roughly(inputs[~is_held], codes[~is_held])
    if not (gains := boosted.gains(rough)).any():
        return None
    terms = _terms(inputs, (gains / gains.max()) ** _FOCUS)
    design = np.hstack([term.columns for term in terms])
    found = LogisticRegression(C=_SPREAD**2, solver="newton-cholesky", tol=1e-3).fit(design, codes)
    by_smooth = _left_out(design, codes, found.decision_function(design))[is_held]
    share = _best_share(by_smooth, rough.decision_function(inputs[is_held]), codes[is_held])
    if share < _LEAST_SHARE:
        return None
    weights = np.split(found.coef_[0], np.cumsum([term.tables.shape[-1] for term in terms])[:-1])
    trees = [
        as_tree(term.tables @ its, term.axes) for term, its in zip(terms, weights, strict=True)
    ]
    return Blend(Trees.joined([Trees.from_nodes(np.append(0.0, found.intercept_)), *trees]), share)


def _terms(inputs: Floats, strengths: Floats) -> list[_Term]:
    used = np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)].tolist()
    terms = []
    for feature in used:
        stairs = Stairs.of(inputs, feature, _STEPS)
        bends = feature in used[:_PAIRED] and len(stairs.cuts) > 1
        spreads = {d: its * strengths[feature] for d, its in _ALONE.items() if bends or d == (1,)}
        terms.append(_Term.of((stairs,), spreads))
    for pair in combinations([Stairs.of(inputs, i, _PAIRED_STEPS) for i in used[:_PAIRED]], 2):
        strength = strengths[pair[0].feature] * strengths[pair[1].feature]
        terms.append(_Term.of(pair, {d: its * strength for d, its in _IN_A_PAIR.items()}))
    return terms


def _left_out(design: Floats, codes: Ints, margins: Floats) -> Floats:
    """Each row's margin in a fit without that row, by one Newton step."""
    design, chances = np.column_stack([design, np.ones(len(design))]), expit(margins)
    curvatures = chances * (1 - chances)
    hessian = design.T @ (design * curvatures[:, None]) + np.eye(design.shape[1]) / _SPREAD**2
    leverages = (design @ np.linalg.inv(hessian) * design).sum(axis=1)
    return np.asarray(margins - leverages * (codes - chances) / (1 - curvatures * leverages))


def _best_share(by_smooth: Floats, by_boosting: Floats, codes: Ints) -> float:
    """The posterior mean, from margins of rows that neither fit has seen."""
    margins = (np.outer(_SHARES, by_smooth) + np.outer(1 - _SHARES, by_boosting)) * (2 * codes - 1)
    losses = np.logaddexp(0, -np.multiply.outer(_SHARPNESSES, margins)).sum(axis=2).min(axis=0)
    return float(softmax(-losses - ((_SHARES - _USUAL_SHARE) / _SHARE_SPREAD) ** 2 / 2) @ _SHARES)
