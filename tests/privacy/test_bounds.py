"""The laws that the privacy proof asks of every statistic, under odd cells and hostile requests."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Coded, Features, Measured, Rows
from collab_core.models.encoder import CategoryInput, Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Node, Trees
from collab_core.models.scored_rows import ScoredRows
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Intervals, Numbers
from collab_core.protocol.partitions import by_cuts, by_levels
from collab_core.protocol.statistics import derivatives, histograms
from collab_core.protocol.statistics.derivatives import Basis, Curvature, Gradient
from collab_core.protocol.statistics.histograms import Histograms, Residuals
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.moments import Moments
from collab_core.protocol.statistics.odd_cells import OddCells
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.statistics.summing import Summer
from collab_core.protocol.sums import STATISTICS

NUMBERS, CATEGORIES = ("x", "y", "z"), ("ward", "sex")
LEVELS = ("east", "west", "north")
CLASSES = tuple(f"class {i}" for i in range(40))
ODD_CELLS = (np.nan, 1e100, -1e100, 0.0, -0.0, 5e-324, -5e-324, 1e-160, 1.0, -1.0)
ODD_WEIGHTS = (0.0, -0.0, 5e-324, 1e-160, 1e-9, 1.0, -1.0, 40.0, 1e9, -1e100, 1e300, -1e300)
ROWS = 24
OUTCOMES = {
    "number": Numbers(-1, 1, 0.5, 0.3, 1),
    "least squares": Numbers(0, 0, -1e100, 1e-100, 0, 1_000),
    "intervals": Intervals(0, 5, 1, 2),
    "event": Events(CLASSES[:2], (0.1, 1.0), (0.7, 1.0), -1),
}


class Hostile:
    """Rows and requests from a seed. `oddness` is the share of their numbers that are extreme."""

    def __init__(self, seed, oddness, classes, caseless):
        self._rng, self._oddness = np.random.default_rng(seed), oddness
        self._outcome = OUTCOMES.get(classes) or Classes(CLASSES[:classes])
        self._classes, self._case = self._outcome.names, LetterCase(caseless)
        self._given = seed, oddness, classes, caseless

    def __repr__(self):
        return f"Hostile{self._given}"

    def rounds_alike(self, statistic):
        """Where extremes cancel or overflow in a product of matrices, its shape decides how."""
        has_no_product = isinstance(statistic, Histograms) or (
            isinstance(statistic.model.rule, Trees) and not hasattr(statistic, "basis")
        )
        return has_no_product or not self._oddness

    def rows(self):
        def coded(levels):
            return Coded(levels, self._rng.integers(-1, len(levels), ROWS).astype(np.int32))

        texts = {name: coded((*LEVELS, "EAST", "unknown")) for name in CATEGORIES}
        classes = (*self._classes, "CLASS 0", "unknown")
        labels = Coded(classes, self._rng.integers(len(classes), size=ROWS).astype(np.int32))
        if type(self._outcome) is not Classes:
            labels = Measured(labels.levels, labels.codes, self._numbers(ROWS, ODD_CELLS))
        rows = Rows(Features(NUMBERS, self._numbers((ROWS, 3), ODD_CELLS), texts), labels)
        return self._case.rows(rows)

    def model(self, *kinds):
        votes = [Hostile.vote] * (type(self._outcome) is Classes)
        model = self._pick(kinds or (Hostile.linear, Hostile.trees, *votes))(self)
        return replace(model, case=self._case).exact

    def linear(self):
        encoder, count = self._encoder(has_fills=True), len(self._classes)
        rule = Linear(self._numbers((count, encoder.width)), self._numbers(count))
        return Model(self._outcome, encoder, rule)

    def trees(self):
        encoder = self._encoder(has_fills=False)
        parts = [self._tree(encoder) for _ in range(self._pick([0, 1, 3]))]
        start = Trees.from_nodes(self._numbers(len(self._classes)))
        return Model(self._outcome, encoder, Trees.joined([start, *parts]))

    def vote(self):
        return Model.vote([self.linear(), self.trees(), Model.constant("unknown")])

    def mistakes(self):
        partitions = [by_cuts("x", [-1, 0], "abcd"), by_levels("ward", LEVELS, "efgh")]
        positive = self._pick([None, "class 0", "unknown", "absent"])
        classes = self._pick([(), self._classes, ("unknown", "class 0", "CLASS 0")])
        widenings = tuple(self._cuts()) if isinstance(self._outcome, Intervals) else ()
        partitions = tuple(partitions[: self._pick([0, 1, 2])])
        return Mistakes(
            self.model(), None if widenings else positive, partitions, classes, widenings
        )

    def profile(self):
        if type(self._outcome) is Classes:
            self.__init__(*self._given[:2], self._pick([*OUTCOMES]), self._given[3])
        return Profile(
            self.model(), self._cuts(), self._cuts(), self._pick(range(self._outcome.width))
        )

    def margins(self):
        if type(self._outcome) is not Classes:
            self.__init__(*self._given[:2], 2, self._given[3])
        model, slope = self.model(), self._pick([0, 0, 5e-324, 1, 1e300])
        offsets = tuple(self._numbers(model.outcome.width))
        calibration = Calibration(slope, offsets) if slope else None
        return Margins(model, self._pick(["class 0", "absent"]), tuple(self._cuts()), calibration)

    def histograms(self):
        model = self.model()
        return Histograms(model, tuple(self._cuts() for _ in model.encoder.numbers))

    def gradient(self):
        model = self.model(Hostile.linear, Hostile.linear, Hostile.trees)
        width = model.encoder.width
        basis = Basis.of(self._numbers(width), self._numbers((width, self._pick([0, 1, 6]))))
        return Gradient(model, basis, self._pick([1e-6, 0.1, 1, 1e6]))

    def curvature(self):
        gradient = self.gradient()
        return Curvature(gradient.model, gradient.basis, gradient.clip, self._pick([1e-6, 1, 1e6]))

    def residuals(self):
        model = self.model(Hostile.trees)
        encoder, shape = model.encoder, self._tree(model.encoder)
        size = (shape.feature == LEAF).sum(), self._pick([1, 2, 9])  # so that columns repeat
        columns = self._rng.integers(len(encoder.numbers) + len(encoder.categories) + 1, size=size)
        cuts = tuple(self._cuts() for _ in encoder.numbers)
        return Residuals(model, cuts, shape, columns, self._pick([1e-6, 0.3, 2]))

    def odd_cells(self):
        while not (
            (model := self.model(Hostile.trees)).encoder.numbers or model.encoder.categories
        ):
            pass
        lows, highs = np.sort(self._numbers((2, len(model.encoder.numbers))), axis=0)
        return OddCells(model, lows, highs, self._pick([1, 1.5, 2]))

    def moments(self):
        model = self.model(Hostile.trees)
        lows = self._rng.normal(size=len(model.encoder.numbers) + 1)
        return Moments(model, lows, lows + self._pick([1e-9, 0.5, 1e100]))

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _numbers(self, shape, odd=ODD_WEIGHTS):
        is_odd = self._rng.random(shape) < self._oddness
        return np.where(is_odd, self._rng.choice(odd, shape), self._rng.normal(size=shape))

    def _cuts(self):
        return np.unique(self._numbers(self._pick([0, 1, 8])))

    def _encoder(self, has_fills):
        def some(columns):  # any of them may come more than once
            return [self._pick(columns) for _ in range(self._pick([0, 1, 4]))]

        def number():
            return float(self._numbers(()))

        return Encoder(
            tuple(NumberInput(c, number() if has_fills else None) for c in some(NUMBERS)),
            tuple(some(NUMBERS)),
            tuple(CategoryInput(c, LEVELS[: self._pick([1, 3])]) for c in some(CATEGORIES)),
            tuple(HingeInput(c, number()) for c in some(NUMBERS)),
        )

    def _tree(self, encoder):
        """A chain of splits, which share the later nodes that they branch off to."""
        splits, leaves = self._pick([0, 1, 5, 64]) * bool(encoder.width), self._pick([1, 4])
        rng, count = self._rng, splits + leaves
        nodes = [
            Node(rng.integers(encoder.width), 0, *rng.permutation([i + 1, other]), i % 2)
            for i, other in enumerate(rng.integers(np.arange(splits) + 1, count))
        ]
        tree = Trees.from_nodes(np.zeros(len(self._classes)), nodes + [Node()] * leaves)
        target = rng.integers(len(self._classes), size=count)
        return replace(tree, value=self._numbers(count), target=target)


hostiles = st.builds(
    Hostile,
    seed=st.integers(0, 2**32),
    oddness=st.sampled_from([0, 0.1, 0.5, 1]),
    classes=st.sampled_from([2, 2, 3, 1, 40, *OUTCOMES]),
    caseless=st.booleans(),
)
every_kind = pytest.mark.parametrize("kind", [kind.field for kind in STATISTICS])
pytestmark = pytest.mark.filterwarnings("error")  # a warning would depend on the cells


def check_laws(hostile, kind):
    statistic, rows = getattr(hostile, kind)(), hostile.rows()
    summer, places = Summer(rows.__getitem__, steady=True), np.arange(ROWS)

    def add(*parts):
        return sum(summer.sum(statistic, part) for part in parts)

    each = np.array([add(places[i : i + 1]) for i in places])
    most = statistic.most_in_a_cell
    assert each.shape == (ROWS, statistic.size)
    assert -most * statistic.is_signed <= each.min() <= each.max() <= most, "past a bound"
    # Every row takes the place of the first, in turn.
    tables = np.array([add(np.append(i, places[1:])) for i in places])
    for cells in (each, tables):
        moves = [np.linalg.norm((cells - one).astype(float), axis=1).max() for one in cells]
        assert max(moves) <= statistic.sensitivity * (1 + 1e-12), "past a bound"
    whole = tables[0]
    # No row's share depends on the others: two tables can swap any rows that stand alike.
    other, is_swapped = places[::-1], places % 3 == 0
    swapped = np.where(is_swapped, [other, places], [places, other])
    assert np.array_equal(add(*swapped), add(places, other))
    if hostile.rounds_alike(statistic):
        assert np.array_equal(each.sum(axis=0), whole)
        assert np.array_equal(add(*np.split(places, [0, 7])), whole)
    statistic.check_cells(whole, ROWS, 0)


@every_kind
@settings(max_examples=25)
@given(hostile=hostiles)
def test_one_row_moves_a_statistic_within_its_bounds(kind, hostile):
    check_laws(hostile, kind)


@pytest.mark.slow
@every_kind
@settings(max_examples=400)
@given(hostile=hostiles)
def test_the_bounds_hold_over_many_more_requests(kind, hostile):
    check_laws(hostile, kind)


@pytest.mark.parametrize("kind", ["gradient", "curvature", "residuals"])
def test_the_check_fails_without_clipping(kind, monkeypatch):
    def unclipped(vectors, longest):
        return np.rint(np.nan_to_num(vectors) * longest)

    for module in (derivatives, histograms):
        monkeypatch.setattr(module, "fixed_point", unclipped)

    @settings(max_examples=400, phases=[Phase.generate], report_multiple_bugs=False)
    @given(hostiles)
    def check(hostile):
        check_laws(hostile, kind)

    with pytest.raises(AssertionError, match="past a bound"):
        check()


@settings(max_examples=150)
@given(hostiles)
def test_a_site_predicts_as_the_model_does_with_or_without_noise(hostile):
    model, rows = hostile.model(), hostile.rows()
    with np.errstate(all="ignore"):
        predicted = model.predict(rows.features).texts()
        for steady in (False, True):
            scores = ScoredRows(rows, steady=steady).scores(model)
            assert model.outcome.predictions(scores).texts() == predicted


@pytest.mark.parametrize("kind", ["residuals", "gradient", "vote"])
def test_a_wide_request_is_summed_a_few_rows_at_a_time(kind):
    wide, sizes = 20_000, []
    rows, start = Hostile(0, 0, 2, False).rows(), Trees.from_nodes(np.zeros(2), [Node()])
    model = Model(Classes(CLASSES[:2]), Encoder((NumberInput("x"),)), start)
    voter = replace(model, encoder=Encoder(missing_flags=("x",) * wide))
    statistic = {
        "residuals": Residuals(model, (np.zeros(0),), start, np.ones((1, wide), int), 1),
        "gradient": Gradient(model, Basis.of(np.zeros(1), np.ones((1, wide))), 1),
        "vote": Mistakes(Model.vote([voter, model])),
    }[kind]

    def read(places):
        sizes.append(len(places))
        return rows[places % ROWS]

    Summer(read, steady=True).sum(statistic, np.arange(500))
    assert max(sizes) * wide <= 2**23


def test_a_rare_spelling_of_a_class_moves_no_other_row():
    counting = Mistakes(Model.constant("no"), counted_labels=("no", "yes"))
    features, codes = Features(("x",), np.zeros((100, 1))), np.arange(100, dtype=np.int32) % 2
    usual = Rows(features, Coded(("No", "Yes"), codes))
    odd = Rows(features, Coded(("No", "Yes", "yes"), np.append(codes[:-1], 2).astype(np.int32)))
    for steady in (True, False):
        one, other = (
            counting.compute(ScoredRows(LetterCase.IGNORED.rows(its), steady=steady))
            for its in (usual, odd)
        )
        assert np.linalg.norm(one - other) <= counting.sensitivity
