"""Watching a model's inputs, which needs no label: columns that go missing, or leave their range.

An alarm here states a fact about the latest rows, beside what was usual at that site. Its margins
are so wide that neither noise nor a sensor that is out for a day or two sets it off.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.days import day_of
from collab_core.data.formats import UNKNOWN, Content
from collab_core.data.rows import Kind
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes
from collab_core.protocol.statistics.odd_cells import OddCells
from collab_core.protocol.watch import Watched
from coordinator.monitor.record import Counted, SiteRecord
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import SiteReading, most_gaps, shared_formats, usual_together

# A number's range is so many standard deviations either side of its mean in training. No
# distribution has more than a ninth of its cells outside that.
_SPREADS, _MOST_OUTSIDE = 3, 1 / 9
_MOST_UNNAMED = 0.5  # of a column's categories that a model leaves out, where nothing else is known
_ODD_CELLS_A_ROW = 4  # that count in full under noise. Higher: more noise.
# Each rule is a number of days, and the share of the cells that were ordinary before and are odd in
# them. Fewer days, or a lower share, alarm sooner, and more often for a passing fault.
_RULES = ((7, 0.6), (28, 0.25))
_SURELY = 5.5  # standard deviations by which a rule's share must exceed noise and chance
# So many rows count as a day in a cohort, or in a day that has many more.
_ROWS_A_DAY_OF_A_COHORT, _ROWS_A_LARGE_DAY = 10, 50


@dataclass(frozen=True)
class InputAlarm:
    column: str
    text: str


def reading_for(predictor: Predictor, site: str) -> SiteReading:
    """A site that did not train is taken to be like all the others together."""
    others = predictor.readings.values()
    if own := predictor.readings.get(site):
        return replace(own, usual={**usual_together(others), **own.usual})
    return SiteReading(shared_formats(others), usual_together(others), gaps=most_gaps(others))


def odd_cells_of(
    model: Model, reading: SiteReading, absent: Collection[str], *, noisy: bool
) -> tuple[OddCells, list[str]] | None:
    """The statistic for the model's columns that the site has, with their names in its order."""
    names = [name for name in sorted(model.columns) if name not in absent]
    numeric = [name for name in names if model.columns[name] is Kind.NUMERIC]
    categorical = [name for name in names if name not in numeric]
    if not names:
        return None
    key = model.case.key
    encoder = Encoder(
        tuple(NumberInput(key(name), 0.0) for name in numeric),
        categories=tuple(
            CategoryInput(key(name), tuple(sorted(model.exact.levels(key(name)))))
            for name in categorical
        ),
    )
    reader = Model(Classes(("any",)), encoder, Linear(np.zeros((1, encoder.width)), np.zeros(1)))
    lows, highs = np.reshape([_range(name, reading) for name in numeric], (-1, 2)).T
    clip = min(_ODD_CELLS_A_ROW, len(names)) if noisy else len(names)
    return OddCells(reader, lows, highs, clip), [*numeric, *categorical]


def input_alarms(site: SiteRecord, model: Model, reading: SiteReading) -> Iterator[InputAlarm]:
    for name in site.absent_columns:
        yield InputAlarm(name, "is gone from the table, or holds another kind of value")
    history = site.counted[Watched.INPUTS]
    history = history[max((i for i, its in enumerate(history) if its.starts_anew), default=0) :]
    for name in sorted(model.columns.keys() - set(site.absent_columns)):
        is_number = model.columns[name] is Kind.NUMERIC
        latest = [counted for counted in reversed(history) if name in counted.odd_cells]
        gaps, others = _usual_shares(site, name, reading, is_number=is_number)
        if (share := _excess(latest, name, 0, gaps, is_dated=site.is_dated)) is not None:
            yield InputAlarm(name, f"has gone missing: it is empty in {_about(share, gaps)}")
        elif (share := _excess(latest, name, 1, others, is_dated=site.is_dated)) is not None:
            odd = "is outside its range" if is_number else "has a value that the model lacks"
            yield InputAlarm(name, f"{odd} in {_about(share, others)}")


def _range(name: str, reading: SiteReading) -> tuple[float, float]:
    found, usual = reading.formats.get(name, UNKNOWN), reading.usual.get(name)
    low, high = found.range or (-math.inf, math.inf)
    if found.content is Content.DATE or not (usual and usual.spread):  # a date must move on
        return low, high
    reach = _SPREADS * usual.spread
    return min(max(low, usual.mean - reach), usual.mean), max(
        min(high, usual.mean + reach), usual.mean
    )


def _usual_shares(
    site: SiteRecord, name: str, reading: SiteReading, *, is_number: bool
) -> tuple[float, float]:
    """Of gaps and of other odd cells: in the site's own earlier rows, or else by the model."""
    gaps = reading.known_gaps.get(name, 0.0)
    for usual in site.counted[Watched.USUAL]:
        if name in usual.odd_cells:
            own_gaps, others = (count / usual.unit.rows for count in usual.odd_cells[name])
            margin = 2 * usual.noise / usual.unit.rows
            return min(1, max(0, own_gaps) + margin), min(1, max(0, others) + margin)
    is_never_filled = name in reading.formats and reading.formats[name].content is None
    return 1 if is_never_filled else gaps, _MOST_OUTSIDE if is_number else _MOST_UNNAMED


def _excess(
    latest: Sequence[Counted], name: str, cell: int, usual: float, *, is_dated: bool
) -> float | None:
    """The share of odd cells in the latest days, if it breaks a rule."""
    for least_days, rise in _RULES:
        days = rows = odd = variance = 0.0
        for counted in latest:
            days, rows = days + _days_in(counted, is_dated=is_dated), rows + counted.unit.rows
            odd, variance = odd + counted.odd_cells[name][cell], variance + counted.noise**2
            doubt = _SURELY * math.sqrt(variance + rows * usual * (1 - usual)) / rows
            if days >= least_days and doubt < rise * (1 - usual):
                break
        # The days before the monitor began are taken to have been usual.
        needed = rise * (1 - usual) * max(1, least_days / max(1, days))
        if rows and usual < 1 and odd / rows - usual > max(needed, doubt):
            return min(1, odd / rows)
    return None


def _days_in(counted: Counted, *, is_dated: bool) -> float:
    unit = counted.unit
    if not is_dated:
        return unit.rows / _ROWS_A_DAY_OF_A_COHORT
    return max(
        min(1 + day_of(unit.last) - day_of(unit.first), unit.rows), unit.rows / _ROWS_A_LARGE_DAY
    )


def _about(share: float, usual: float) -> str:
    return f"about {share:.0%} of the latest rows, against about {usual:.0%} before"
