"""Where each column's values lie among the training rows, as far as histograms tell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from collab_core.data.layout import MAX_LEVELS, Layout
from collab_core.data.moments import Moment
from collab_core.data.rows import Floats, Rows
from collab_core.data.traits import Traits
from collab_core.data.truths import in_one_spelling, one_spelling
from collab_core.learners.encoding import MIN_LEVEL_ROWS
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.outcome import Outcome
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.histograms import Histograms
from collab_core.run.totals import Totals

_POINTS = (np.arange(1_000) + 0.5) / 1_000  # the quantiles by which a column is known
_MOST_INPUTS = 10_000
_FEWEST_BINS, _MOST_BINS = 4, 32
_BIN_OVER_NOISE = 3  # a bin's rows over its noise: steadier bins, but a coarser picture
_SURELY_THERE = 2.5  # times its noise, for a count to be believed: fewer false gaps and categories


@dataclass(frozen=True, eq=False)
class Spread:
    """A numeric column: evenly spaced quantiles of its values, and its share of gaps."""

    points: Floats
    gaps: float

    @property
    def varies(self) -> bool:
        return bool(self.points[-1] - self.points[0] > 1e-12 * abs(self.points[0]))

    def quantiles(self, shares: Sequence[float] | Floats) -> Floats:
        return np.interp(shares, _POINTS, self.points)

    def cuts(self, bins: int) -> Floats:
        """Between bins of about equal rows, with a smaller one at each end for the outliers."""
        shares = np.concatenate([[0.25 / bins], np.arange(1, bins) / bins, [1 - 0.25 / bins]])
        cuts, values = np.unique(self.quantiles(shares)), np.unique(self.points)
        if len(values) <= bins:
            return np.asarray(values[1:] + values[:-1]) / 2
        return np.asarray(cuts[cuts < values[-1]])


@dataclass(frozen=True, eq=False)
class Survey:
    """What so many rows look like. Categories, and the label's bins, have their shares of them."""

    rows: float
    outcome: Outcome
    label_shares: Floats
    numbers: Mapping[str, Spread]
    categories: Mapping[str, Mapping[str, float]]

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        features, size = rows.features, len(rows)
        numbers = {
            name: Spread(np.nanquantile(cells, _POINTS, method="nearest"), np.isnan(cells).mean())
            for name, cells in zip(features.numeric, features.numbers.T, strict=True)
            if not np.isnan(cells).all()
        }
        categories = {
            name: {
                v: n / size
                for v, n in in_one_spelling(column).counts_by_level().items()
                if n >= MIN_LEVEL_ROWS
            }
            for name, column in features.categorical.items()
            if not column.is_blank
        }
        labels = rows.labels.compact()
        return cls(size, Classes(labels.levels), labels.counts() / size, numbers, categories)

    @property
    def moments(self) -> dict[str, Moment]:
        return {
            name: Moment.of(round(self.rows * (1 - its.gaps)), its.points.mean(), its.points.std())
            for name, its in self.numbers.items()
        }

    @property
    def gaps(self) -> dict[str, float]:
        """Each column's share of them. A category's include its rarest values."""
        of_categories = {
            name: max(0, 1 - sum(its.values())) for name, its in self.categories.items()
        }
        return {name: its.gaps for name, its in self.numbers.items()} | of_categories

    def commonest_levels(self, room: int) -> tuple[CategoryInput, ...]:
        """Those that tell rows apart, up to so many in all."""
        ranked = sorted(
            (-share, column, level)
            for column, levels in self.categories.items()
            for level, share in sorted(levels.items(), key=lambda item: -item[1])[:MAX_LEVELS]
            if share < 1
        )
        kept: dict[str, list[str]] = {}
        for _, column, level in ranked[: max(0, room)]:
            kept.setdefault(column, []).append(level)
        return tuple(CategoryInput(name, tuple(sorted(kept[name]))) for name in sorted(kept))


def joint_layout(offered: Iterable[Layout], released: Iterable[Rows]) -> Layout:
    """All that some sites offer, and that the rows of others show."""
    layouts = [*offered, *(Layout.of(rows, Traits(), MIN_LEVEL_ROWS) for rows in released)]
    ends: dict[str, list[float]] = {}
    levels: dict[str, set[str]] = {}
    for layout in layouts:
        for name, its_ends in layout.ranges.items():
            ends.setdefault(name, []).extend(its_ends)
        for name, its_levels in layout.levels.items():
            levels.setdefault(name, set()).update(its_levels)
    return Layout(
        {name: (min(ends[name]), max(ends[name])) for name in sorted(ends)},
        {
            name: tuple(sorted({*one_spelling(levels[name]).values()}))
            for name in sorted(levels)
            if name not in ends
        },
    )


def surveyed(totals: Totals, layout: Layout, outcome: Outcome) -> Steps[Survey]:
    """Two histograms: one across each range, and one between the quantiles that the first shows."""
    room = max(1, (_MOST_INPUTS - len(layout.ranges)) // max(1, len(layout.levels)))
    offered = tuple(CategoryInput(name, levels[:room]) for name, levels in layout.levels.items())
    encoder = Encoder(tuple(map(NumberInput, layout.ranges)), categories=offered)
    model = Model(outcome, encoder, Trees.from_nodes(np.zeros(outcome.width)))
    rows, count = totals.rows, len(layout.ranges)
    noise = totals.noise * 2 * (count + len(offered) + 1) ** 0.5
    bins = int(np.clip(rows / (_BIN_OVER_NOISE * noise + 1), _FEWEST_BINS, _MOST_BINS))

    cuts = [_first_cuts(*ends, bins) for ends in layout.ranges.values()]
    seen: list[list[tuple[Floats, Floats]]] = [[] for _ in cuts]
    counts = []
    for _ in range(2):
        histograms = Histograms(model, tuple(cuts))
        total = yield from totals.total(histograms, 0.5)
        by_column = histograms.by_column(total.values)
        counts.append(
            [its[:1] for its in by_column[:count]] + by_column[count:]
        )  # of numbers, the gaps
        for its_seen, its_cuts, its_counts in zip(seen, cuts, by_column, strict=False):
            its_seen.append((its_cuts, _shares(its_counts[1:], rows - max(0, its_counts[0]))))
        points = [_points(its, total.noise / rows) for its in seen]
        cuts = [
            np.unique([*its_cuts[[0, -1]], *Spread(its_points, 0).cuts(bins)])
            for its_cuts, its_points in zip(cuts, points, strict=True)
        ]

    shares = [(first + second) / 2 / rows for first, second in zip(*counts, strict=True)]
    least = _SURELY_THERE * total.noise / 2**0.5 / rows
    numbers = {
        name: Spread(its_points, float(min(1, its[0]) * (its[0] > least)))
        for name, its_points, its in zip(layout.ranges, points, shares, strict=False)
        if its[0] < 1 - least
    }
    least = max(least, (MIN_LEVEL_ROWS - 0.5) / rows)
    categories = {
        c.column: {
            v: min(1.0, s) for v, s in zip(c.levels, its[1:].tolist(), strict=True) if s > least
        }
        for c, its in zip(offered, shares[count:], strict=False)
    }
    of_labels = _shares(shares[-1][1:], 1)
    return Survey(rows, outcome.informed(of_labels), of_labels, numbers, categories)


def _first_cuts(low: float, high: float, bins: int) -> Floats:
    """Even ones, and closer ones toward zero, where a skewed column crowds. Each end has a bin."""
    origin, steps = (
        min(max(0.0, low), high),
        (high - low) / bins * 0.4 ** np.arange(1, bins // 4 + 3),
    )
    inside = np.concatenate([np.linspace(low, high, bins + 1), origin + steps, origin - steps[:2]])
    top = np.nextafter(high, -np.inf) if low < high else high
    return np.unique([low, *inside[(inside > low) & (inside < top)], top])


def _shares(counts: Floats, rows: float) -> Floats:
    """The nearest counts that are not negative and add up to the rows, as shares."""
    falling, rows = np.sort(counts)[::-1], max(rows, 1e-9)
    excess = ((falling.cumsum() - rows) / np.arange(1, len(counts) + 1)).max()
    kept = (counts - excess).clip(0) + 1e-300
    return np.asarray(kept / kept.sum())


def _points(histograms: Sequence[tuple[Floats, Floats]], noise: float) -> Floats:
    """Quantiles from some histograms' cuts and shares. Values spread evenly within a bin."""
    first_cuts, first_shares = histograms[0]
    low, high = first_cuts[0], np.nextafter(first_cuts[-1], np.inf)
    has_inside = first_shares[1:-1].sum() > _SURELY_THERE * noise * len(first_cuts) ** 0.5
    if not has_inside:  # it has two values, or one and a few above it
        high = high if len(first_cuts) > 1 else low + max(1, abs(low))
        return np.asarray(
            np.where(first_shares[0] / first_shares[[0, -1]].sum() > _POINTS, low, high)
        )
    cuts = np.concatenate([its for its, _ in histograms])
    below = np.concatenate([shares.cumsum()[:-1] for _, shares in histograms])
    order = np.argsort(cuts, kind="stable")
    rising = isotonic_regression(below[order]).x + 1e-12 * np.arange(len(cuts))
    return np.asarray(np.interp(_POINTS, rising, cuts[order], right=high))
