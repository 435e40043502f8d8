"""Asking each site for the sums that describe its table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from collab_core.algorithms import tuning
from collab_core.data.layout import MAX_LEVELS
from collab_core.data.rows import Floats, Kind
from collab_core.learners.survey import joint_layout
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Numbers
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.moments import MOST_ROWS_DESCRIBED, Moments
from collab_core.run.state import RunState
from coordinator.describe.figures import Figures, Line, Measure, of_category, of_number

FOLLOW_UP = "(follow-up)"  # a site does not tell that column's name
# Without noise a range can be so much wider than the usual one, and is widened again, so many
# times, while some value may still lie beyond it.
_WIDER, _MOST_WIDENINGS = 1_000, 3
_Ends = tuple[float, float]


@dataclass(frozen=True)
class Read:
    """What some of a site's rows showed."""

    rows: int
    figures: Figures


def why_not(run: RunState, name: str) -> str | None:
    site = run.sites[name]
    if site.share is ShareLevel.COUNTS:
        return "it shares only counts of a model's mistakes"
    if site.on_demand:
        return "it labels on demand, so people would have to label the rows first"
    if run.queries_left(name) < 1:
        return "its owner's --max-queries is reached"
    return None if rows_to_read(site, has_ledger=True) else "it has no rows that training may take"


def rows_to_read(site: Description, *, has_ledger: bool) -> int:
    """Those that are touched already, and at most the share that any run may train on."""
    rows = max(site.spare, int((tuning.TRAINING_SHARE if has_ledger else 1) * site.capacity))
    rows = min(site.spare if site.scope.is_split else rows, MOST_ROWS_DESCRIBED)
    return rows - rows % site.block


def read(run: RunState, sizes: Mapping[str, int]) -> Steps[dict[str, Read]]:
    """Each site answers by itself, with all of its own noise."""
    levels = joint_layout((site.layout for site in run.sites.values()), []).levels
    asked = {name: _moments(run, run.sites[name], levels) for name in sizes}
    spans, found = {name: range(rows) for name, rows in sizes.items()}, {}
    for _ in range(1 + _MOST_WIDENINGS):
        parties = {run.privacy.alone(name): moments for name, moments in asked.items()}
        replies, asked = (yield from run.ask(parties, spans)), {}
        for party, moments in parties.items():
            (name,), totals = party.sites, moments.values(replies[party])
            noise = party.scale(moments.sensitivity, 1) * moments.unit
            found[name] = Read(
                sizes[name], _figures(run, name, moments, totals, sizes[name], noise)
            )
            may_be_cut = (moments.parts(totals)[0][:, 2] >= 1) & (abs(moments.highs) < 1e100)
            if may_be_cut.any() and not noise and run.queries_left(name) > 0:
                asked[name] = _widened(moments, np.where(may_be_cut, _WIDER, 1.0))
    return found


def _moments(run: RunState, site: Description, levels: Mapping[str, tuple[str, ...]]) -> Moments:
    categories = tuple(
        CategoryInput(name, levels.get(name, ())[:MAX_LEVELS] or ("",))
        for name, kind in site.columns.items()
        if kind is Kind.CATEGORICAL
    )
    numbers = tuple(
        NumberInput(n) for n, its in site.columns.items() if its is not Kind.CATEGORICAL
    )
    classes = Classes(_classes(run) or ("",))
    encoder = Encoder(numbers, categories=categories)
    model = Model(classes, encoder, Trees.from_nodes(np.zeros(classes.width)))
    lows, highs = np.array([ends or (0, 0) for ends in _usual_ranges(site, encoder)], float).T
    # A column that is nearly constant may have a few other values.
    room = np.where(highs - lows > 1e-100, 0, np.maximum(1, abs(lows)))
    moments = Moments(model, lows - room, highs + room)
    return moments if site.privacy else _widened(moments, np.full(len(lows), float(_WIDER)))


def _classes(run: RunState) -> tuple[str, ...]:
    return run.outcome.names if isinstance(run.outcome, Classes) else ()


def _usual_ranges(site: Description, encoder: Encoder) -> list[_Ends | None]:
    outcome, of_label = site.outcome, None
    if isinstance(outcome, Numbers):
        of_label = outcome.low, outcome.high
    elif isinstance(outcome, Events):
        of_label = 0.0, outcome.horizon
    return [*(site.layout.ranges.get(number.column) for number in encoder.numbers), of_label]


def _widened(moments: Moments, factors: Floats) -> Moments:
    more = (factors - 1) * (moments.highs - moments.lows) / 2
    return replace(moments, lows=moments.lows - more, highs=moments.highs + more)


def _figures(
    run: RunState, name: str, moments: Moments, totals: Floats, rows: int, noise: float
) -> Figures:
    """With the users' spelling, and the label first."""
    site, alignment, encoder = run.sites[name], run.alignment, moments.model.encoder
    label, (of_numbers, of_categories) = run.sites[min(run.sites)].label, moments.parts(totals)
    asked = zip(moments.lows.tolist(), moments.highs.tolist(), strict=True)
    ranges = [
        usual and ends for usual, ends in zip(_usual_ranges(site, encoder), asked, strict=True)
    ]
    figures: Figures = {}
    if classes := [*map(alignment.label, _classes(run))]:
        figures.update(of_category(label, of_categories[-1], classes, rows, noise))
    if ranges[-1]:
        amount = FOLLOW_UP if classes else label
        figures.update(of_number(amount, of_numbers[-1], ranges[-1], rows, noise))
    for labelled in (label, FOLLOW_UP):  # rows without one are not served
        figures.pop(Line(labelled, Measure.MISSING_SHARE), None)
    for number, cells, ends in zip(encoder.numbers, of_numbers, ranges, strict=False):
        figures.update(of_number(alignment.column(number.column), cells, ends, rows, noise))
    for category, cells in zip(encoder.categories, of_categories, strict=False):
        named = [alignment.level(category.column, level) for level in category.levels if level]
        figures.update(of_category(alignment.column(category.column), cells, named, rows, noise))
    return figures
