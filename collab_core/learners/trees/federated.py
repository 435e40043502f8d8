"""Boosted trees with no row leaving.

In each round, some sites propose shapes from their own rows, with cuts from one grid. Every site
then sums its residuals in each leaf, and the totals give the leaves their values.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.data.seeds import generator
from collab_core.learners.encoding import useful_levels
from collab_core.learners.learner import Learner, SumFit, constant_fit
from collab_core.learners.trees.leaf_values import with_values
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import HELD_SHARE, Part, Shapes, trees_of
from collab_core.protocol.sums.leaves import SumLeaves, SumThresholds
from collab_core.protocol.sums.logistic import free_classes
from collab_core.protocol.sums.moments import Moment, Moments
from collab_core.protocol.sums.shapes import MAX_DEPTH, ProposeShapes
from collab_core.run.sums import TrainingSums, total

_TREES_A_ROUND = 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 18, 24  # each is two round trips
_STEP = 0.15  # of each tree; a round's trees see the same residuals, so together they step about 1
_RIDGE = 0.5
_JUDGED_AFTER = 0.5  # of the rounds; the held rows then join the fit
_FIRST_ROWS = 100  # at a site: with fewer, the floor leaves a shape little to split
_MOST_LEVELS = 1_000
_SPREADS = np.sinh(np.arange(-36, 37) / 12) * 0.75  # cuts around the mean, closest near it
_RATIOS = 1.12 ** np.arange(-48, 13)  # and cuts in proportion to it, for a skewed column


@dataclass
class BoostedTrees:
    """The `trees` learner: `from_rows` if all rows are released, else from shapes and sums."""

    from_rows: Learner
    share = Share.TREES

    def __call__(self, rows: Rows) -> Model:
        return self.from_rows(rows)

    def check(self, sites: Sequence[Description]) -> None:
        pass

    def needs(self, site: Description) -> tuple[int, int]:
        return _FIRST_ROWS, 0

    def fit_from_sums(
        self, sums: TrainingSums, moments: Mapping[str, Moments], earlier: SumFit | None
    ) -> Steps[SumFit]:
        pooled: Moments = total(moments)
        numbers = tuple(NumberInput(name) for name in sorted(pooled.numeric))
        encoder = Encoder(numbers, categories=useful_levels(pooled, _MOST_LEVELS))
        classes = dict(sorted(pooled.classes.items()))
        if len(classes) == 1 or not encoder.width:
            return constant_fit(moments, sums.positive)
        logs = np.log(list(classes.values()))
        model = Model(tuple(classes), encoder, Trees.from_nodes(logs - logs[0]))
        cuts = [_cuts(pooled.numeric[number.column]) for number in numbers]
        grid = (*cuts, *[np.array([0.5])] * (encoder.width - len(cuts)))
        sizes = {site: len(its) for site, its in moments.items()}
        booster = _Booster(sums, sizes, grid, model)
        rounds = int(np.clip(math.sqrt(len(pooled)) / 3, _FEWEST_ROUNDS, _MOST_ROUNDS))
        for _ in range(judged_after := round(_JUDGED_AFTER * rounds)):
            yield from booster.add_round(Part.FITTING)
        held_out = yield from sums.by_site(SumThresholds(booster.model, Part.HELD, sums.positive))
        for _ in range(rounds - judged_after):
            yield from booster.add_round(Part.ALL)
        return SumFit(booster.model, held_out, booster.pulls, 1 - HELD_SHARE)


class _Booster:
    """A model that grows by rounds of proposed shapes."""

    def __init__(
        self, sums: TrainingSums, sizes: Mapping[str, int], grid: tuple[Floats, ...], model: Model
    ) -> None:
        self.model, self._sums, self._sizes, self._grid = model, sums, sizes, grid
        self._rng = generator(0, "proposers", *sizes.values())
        self._proposed: dict[str, Shapes] = {}  # each site's first
        self._trees = 0

    def add_round(self, part: Part) -> Steps[None]:
        free, sizes = free_classes(len(self.model.classes)), np.array(list(self._sizes.values()))
        # Sites with more rows find better shapes.
        proposers = Counter(
            self._rng.choice(list(self._sizes), _TREES_A_ROUND, p=sizes / sizes.sum()).tolist()
        )
        queries = {}
        for site, count in sorted(proposers.items()):
            targets = tuple((self._trees + i) % free for i in range(count))
            queries[site] = ProposeShapes(self.model, part, self._grid, targets, MAX_DEPTH)
            self._trees += count
        if not (proposed := (yield from self._sums.each(queries))):
            return
        self._proposed = proposed | self._proposed
        shapes = _joined(proposed)
        leaves = total((yield from self._sums.by_site(SumLeaves(self.model, part, shapes))))
        values = -_STEP * leaves.gradients / (leaves.hessians + _RIDGE)
        self.model = replace(self.model, rule=trees_of(self.model) + with_values(shapes, values))

    def pulls(self) -> Steps[tuple[Floats, Floats]]:
        """By the leaves of the other sites' shapes. A site's own were chosen to fit its noise."""
        sites = list(self._sizes)
        proposed = dict(list(self._proposed.items())[:_TREES_A_ROUND])
        owners = np.repeat(list(proposed), [shapes.leaves for shapes in proposed.values()])
        halves = []
        for part in (Part.EVEN, Part.ODD):
            replies = yield from self._sums.by_site(SumLeaves(self.model, part, _joined(proposed)))
            scaled = [
                replies[s].gradients / np.sqrt(replies[s].hessians + 1) * (owners != s)[:, None]
                for s in sites
            ]
            halves.append(np.reshape(scaled, (len(sites), -1)) / math.sqrt(len(proposed)))
        return halves[0], halves[1]


def _joined(proposed: Mapping[str, Shapes]) -> Shapes:
    return Shapes(Trees.joined([shapes.trees for shapes in proposed.values()]))


def _cuts(moment: Moment) -> Floats:
    """From the mean and spread alone: a quantile would be a cell's value."""
    cuts = moment.mean + moment.spread * _SPREADS
    if moment.spread > abs(moment.mean) / 2:
        cuts = np.append(
            cuts, math.copysign(max(abs(moment.mean), moment.spread), moment.mean) * _RATIOS
        )
    return np.unique(cuts)
