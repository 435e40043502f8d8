"""Refusing new rows in which an input that matters has gone missing."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import bdtrc

from collab_core.base.spelling import fold
from collab_core.data.moments import Moment
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded, Features, Floats, Kind
from collab_core.models.model import Model, Opaque

_FAR_MORE = 0.2  # of the cells that were filled in training, which are now empty
_BY_CHANCE, _RAREST = 0.002, 0.1  # a few rows can all have a gap that one in so many has
_MATTERS = 0.03  # the share of the scores' variance that goes with a column's gap
_MADE_UP_ROWS = 500


def lost_inputs(
    model: Model, inputs: Features, trained: Mapping[str, float], usual: Mapping[str, Moment]
) -> Iterator[str]:
    """In words. `trained` has each column's share of gaps in training."""
    for name in sorted(model.columns.keys() & trained.keys()):
        if name in inputs.numeric:
            gaps = int(np.isnan(inputs.as_numbers([name])).sum())
        else:
            cells, known = inputs.as_coded(name), {*map(fold, model.levels(name))}
            gaps = int((cells.codes == MISSING_CODE).sum())
            if fold(NOT_AVAILABLE) not in known:  # as R writes a gap
                gaps += cells.counts_by_level().get(NOT_AVAILABLE, 0)
        rows, before = len(inputs), trained[name]
        is_far_more = gaps > rows * (before + _FAR_MORE * (1 - before))
        is_sure = is_far_more and bdtrc(gaps - 1, rows, max(before, _RAREST)) < _BY_CHANCE
        if is_sure and _matters(model, name, usual):
            yield f"{name!r} is empty in {gaps / rows:.0%} of the rows, and was in {before:.0%}"


def _matters(model: Model, name: str, usual: Mapping[str, Moment]) -> bool:
    """Whether emptying it moves the scores of rows that are made up from what the model knows."""
    if isinstance(model.rule, Opaque):
        return True
    rng, columns = np.random.default_rng(0), dict[str, Floats | Coded]()
    for column, kind in sorted(model.columns.items()):
        if kind is Kind.NUMERIC:
            known = usual.get(column, Moment.of(1, 0, 1))
            columns[column] = rng.normal(known.mean, known.spread, _MADE_UP_ROWS)
        else:
            levels = tuple(sorted(model.levels(column)))
            columns[column] = Coded(levels, rng.integers(len(levels), size=_MADE_UP_ROWS))
    empty = Coded((), np.full(_MADE_UP_ROWS, MISSING_CODE))
    gaps = empty if isinstance(columns[name], Coded) else np.full(_MADE_UP_ROWS, np.nan)
    whole, without = (
        model.scores(Features.from_columns(its, _MADE_UP_ROWS))
        for its in (columns, columns | {name: gaps})
    )
    return bool(((whole - without) ** 2).mean(axis=0).sum() > _MATTERS * whole.var(axis=0).sum())
