"""Boosted trees with no row leaving, from totals with any noise down to none.

A smooth logistic fit comes first, since it learns each column's own effect from few sums. Trees
then learn what is left. The less noise there is, the more of them there are, the deeper they grow
and the more columns each node tries. With none, it is ordinary histogram boosting.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.learners.learner import FOLDS, SumFit, SumLearner
from collab_core.learners.logistic.design import Curve
from collab_core.learners.logistic.learner import ERROR_A_LOSS, smooth_fit
from collab_core.learners.logistic.newton import Optimum
from collab_core.learners.survey import Survey
from collab_core.learners.trees.from_rows import fit_trees
from collab_core.learners.trees.growing import Grower, TreeShape
from collab_core.learners.trees.steps import as_trees
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Rule, Trees
from collab_core.outcomes.outcome import LONGEST_SIDES
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.statistic import MAX_CELLS
from collab_core.protocol.sums import Fold
from collab_core.run.totals import Totals

_TRIPS = 176  # for the trees, so that a whole fit stays within 200 round trips
_AT_HAND = 2  # times as many, where none takes a round trip. Higher: closer fits, more slowly.
# The trees of an interval's width. More, deeper or faster ones follow chance in the residuals more.
_WIDTH_TREES, _WIDTH_DEPTH, _WIDTH_RATE = 20, 4, 0.2
_SMOOTH_STEPS = 8  # of two round trips each
_MOST_LEVELS = 1_000
_HELD = Fold(FOLDS, 0)  # exact totals leave it out of the first half of the trees, to judge by
# The signal is the rows over the noise of a total of sensitivity 1 that spends the whole allowance.
_SIGNAL_FOR_TREES = 1_500  # below it, the smooth fit gets all of the allowance
_AMPLE_SIGNAL = 4_000  # below it, a run says that noise may have held its trees back
_SIGNAL_A_TREE = 250  # fewer trees, each with less noise
_SIGNAL_A_LEAF, _SIGNAL_A_COLUMN = 350, 8_000  # shallower trees; fewer columns tried at a node
_FOR_SMOOTH, _LEAST_FOR_SMOOTH = 0.6, 0.15  # of the allowance, at that least signal and at any
_EXACT_START = 0.6  # of the smooth fit: better on smooth tables, and worse where rules are sharp
_ROWS_A_LEAF = 25
_FEW_ROWS = 10_000  # are fitted better by trees that differ, so a node tries half of the columns


class BoostedTrees(SumLearner):
    """The `trees` learner. If all the rows are released, scikit-learn grows them instead."""

    curve = Curve.LEVELLED
    levels = frozenset({ShareLevel.ROWS, ShareLevel.TREES})
    reads_site_effects = takes_many_round_trips = True

    def __call__(self, rows: Rows) -> Model:
        return fit_trees(rows)

    def fit_from_sums(
        self, totals: Totals, survey: Survey, earlier: Optimum | None, rng: np.random.Generator
    ) -> Steps[SumFit]:
        free = survey.outcome.free
        signal = _signal(totals, free)
        for_trees = 0.0
        if signal >= _SIGNAL_FOR_TREES:
            for_trees = 1 - max(
                _LEAST_FOR_SMOOTH, _FOR_SMOOTH * (_SIGNAL_FOR_TREES / signal) ** 0.5
            )
        first = totals if totals.noise else totals.among(replace(_HELD, others=True))
        first = first if first.rows else totals

        numbers = tuple(NumberInput(name) for name in sorted(survey.numbers))
        encoder = Encoder(numbers, categories=survey.commonest_levels(_MOST_LEVELS))
        smoothing = first.within(1 - for_trees)
        smooth = yield from smooth_fit(smoothing, survey, self.curve, earlier, _SMOOTH_STEPS)
        linear = smooth.design.model(smooth.weights * (1 if totals.noise else _EXACT_START))
        model = Model(linear.outcome, encoder, as_trees(linear, encoder, survey))

        shape = _shape(totals, signal, encoder, free)
        count = (
            _count(totals.within(for_trees), signal, shape) if for_trees and encoder.width else 0
        )
        grower, judged = _grower(shape, survey, smooth, encoder, rng), model
        for tree in range(count):
            rows = first if 2 * tree < count else totals
            grown = yield from grower.grow(rows.within(for_trees / count), model)
            assert isinstance(model.rule, Trees)
            model = replace(model, rule=model.rule + grown)
            judged = model if rows is first else judged

        leaves = count * shape.rate * 2**shape.depth
        optimism = ERROR_A_LOSS * (2 * smooth.excess_losses[0] + leaves / totals.rows)
        held_out = [] if totals.noise else [(_HELD, judged)]
        return SumFit(model, smooth, held_out, optimism, signal < _AMPLE_SIGNAL)

    def fit_widths(
        self, totals: Totals, survey: Survey, fit: SumFit, rng: np.random.Generator
    ) -> Steps[Rule]:
        encoder, signal = fit.model.encoder, _signal(totals, 1)
        shape = _shape(totals, signal, encoder, 1)
        rate = shape.rate if totals.noise else _WIDTH_RATE
        shape = replace(shape, depth=min(shape.depth, _WIDTH_DEPTH), rate=rate)
        count = min(_WIDTH_TREES, _count(totals, signal, shape)) if encoder.width else 0
        grower, widths = (
            _grower(shape, survey, fit.optimum, encoder, rng),
            Trees.from_nodes(np.zeros(2)),
        )
        for _ in range(count):
            widths += yield from grower.grow(
                totals.within(1 / count), fit.model.with_widths(widths)
            )
        return widths


def _signal(totals: Totals, free: int) -> float:
    return totals.rows / totals.noise / math.sqrt(free) if totals.noise else math.inf


def _count(totals: Totals, signal: float, shape: TreeShape) -> int:
    """Of the trees to grow."""
    trips = shape.depth + bool(totals.noise)
    most_trips = _TRIPS * (_AT_HAND if totals.are_at_hand else 1)
    return int(min(most_trips // trips, signal / _SIGNAL_A_TREE, totals.most_queries / (2 * trips)))


def _grower(
    shape: TreeShape, survey: Survey, smooth: Optimum, encoder: Encoder, rng: np.random.Generator
) -> Grower:
    cuts = tuple(survey.numbers[number.column].cuts(shape.bins) for number in encoder.numbers)
    return Grower(shape, cuts, _worth(smooth, encoder), rng)


def _shape(totals: Totals, signal: float, encoder: Encoder, free: int) -> TreeShape:
    rows, columns = totals.rows, len(encoder.columns)
    leaves = min(rows * free / _ROWS_A_LEAF, signal / _SIGNAL_A_LEAF)
    depth = int(np.clip(math.log2(leaves), 2, 7))
    bins = int(np.clip(min(rows / _ROWS_A_LEAF / free, math.sqrt(signal / 30)), 16, 200))
    widest = max([bins + 4, *(len(category.levels) + 1 for category in encoder.categories)])
    while depth > 1 and 2**depth * free * widest > MAX_CELLS:
        depth -= 1
    tried = min(columns, MAX_CELLS // (2**depth * free * widest), 3 + signal / _SIGNAL_A_COLUMN)
    if rows < _FEW_ROWS:
        tried = min(tried, max(5, columns / 2))
    # There are only so many trees, so more rows and more classes call for longer steps.
    rate = float(np.clip(0.1 * (rows / 200) ** 0.3 * free**0.3, 0.15, 0.6))
    rate /= math.sqrt(_AT_HAND) if totals.are_at_hand else 1
    if totals.noise:
        return TreeShape(
            depth, max(1, int(tried)), bins, clip=LONGEST_SIDES, rate=0.5, ridge=2 / free
        )
    return TreeShape(depth, max(1, int(tried)), bins, clip=2, rate=rate, ridge=1.5 / free)


def _worth(smooth: Optimum, encoder: Encoder) -> Floats:
    """How far each of the encoder's numbers and categories moves the smooth fit's scores."""
    design = smooth.design
    effects = (smooth.weights**2).mean(axis=0) * design.variances
    inputs = dict(zip(design.basis.terms.tolist(), design.basis.inputs.tolist(), strict=True))
    squares: defaultdict[str, float] = defaultdict(float)
    for term, place in inputs.items():
        squares[design.encoder.names[place][0]] += effects[term]
    names = [*(n.column for n in encoder.numbers), *(c.column for c in encoder.categories)]
    return np.sqrt([squares[name] for name in names])
