"""Ranges and categories from rows, where nobody has stated them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from collab_core.data.formats import ColumnFormat, Content, only
from collab_core.data.rows import Floats, Rows
from collab_core.data.traits import Caveat, SiteTable

_MARGIN = 0.25  # of a column's span, so that a range fits other sites and gives no cell away


def rough_range(values: Floats) -> tuple[float, float] | None:
    """Round numbers well outside the values."""
    if np.isnan(values).all():
        return None
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if np.isin(values[~np.isnan(values)], (0, 1)).all():
        return 0, 1
    span = high - low or abs(high) or 1
    digits = -math.floor(math.log10(span / 2))
    scale = 10.0**digits
    least = round(math.floor((low - _MARGIN * span) * scale) / scale, digits)
    most = round(math.ceil((high + _MARGIN * span) * scale) / scale, digits)
    least = max(least, 0) if low >= 0 else least
    return (int(least), int(most)) if digits <= 0 and most < 1e15 else (least, most)


def with_drafted_formats(tables: Mapping[str, SiteTable]) -> dict[str, SiteTable]:
    """A simulation's sites, as if with one codebook. It is made from their rows, and says so."""
    rows = Rows.concat([table.rows for table in tables.values()])
    features, drafted = rows.features, {}
    for name, cells in zip(features.numeric, features.numbers.T, strict=True):
        content = only(table.traits.format(name).content for table in tables.values())
        drafted[name] = ColumnFormat(content or Content.NUMBER, range=rough_range(cells) or (0, 1))
    for name, column in features.categorical.items():
        merged = column.respelled()
        commonest = [merged.levels[i] for i in np.argsort(-merged.counts(), kind="stable")]
        drafted[name] = ColumnFormat(Content.CATEGORY, categories=dict.fromkeys(commonest, ()))

    def stated(table: SiteTable) -> SiteTable:
        kinds = table.rows.features.kinds()
        formats = {
            name: replace(
                table.traits.format(name),
                content=found.content,
                range=found.range,
                categories=found.categories,
                clipped=bool(found.range),
            )
            for name, found in drafted.items()
            if name in kinds
        }
        caveats = {**table.traits.caveats, Caveat.DRAFTED: 0}
        traits = replace(table.traits, formats=formats, caveats=caveats)
        return SiteTable(table.rows, table.label, traits, rows.labels.compact().levels)

    return {name: stated(table) for name, table in tables.items()}
