"""Drafting a codebook from how one table was read."""

from typing import Any

import numpy as np
import tomlkit

from collab_core.data.formats import Content
from collab_core.data.layout import common_levels, rounded_outward, usual_range
from collab_core.data.rows import NOT_AVAILABLE, Coded, Floats, amounts_of
from collab_core.tables.codebook.breaches import rare_in
from collab_core.tables.codebook.codebook import FORMAT, UNUSED
from collab_core.tables.labelled import Reading
from collab_core.tables.reader import Table

_MOST_CATEGORIES = 300
_MARGIN = 0.25  # of a column's usual range, so that it fits other sites
_HEADING = """\
# A draft, made from one table. Read it before it leaves the site. It names every column there, and
# the categories and classes that are not rare. Add units and other spellings, and widen the ranges
# to all that is possible. Once it states only public knowledge, remove the line `drafted`.
"""


def draft_codebook(table: Table, reading: Reading, fewest: int) -> str:
    """With it and no other option about cells or columns, the table reads as it did.

    But as in a layout, nothing in it rests on fewer than so many rows, so rare categories are gaps.
    """
    options, book = table.options, table.codebook
    top = {
        "format": FORMAT,
        "drafted": True,
        "decimal": options.decimal or book.decimal,
        "missing": [marker.text for marker in table.markers.own if marker.column is None],
    }
    classes = table.stated(reading.label).categories or _common(reading.rows.labels, fewest)
    content = _stated(top)
    content["label"] = _entry(table, reading.label, name=reading.label, classes=classes)
    if reading.id_column and reading.id_column in reading.unused:
        content["id"] = _entry(table, reading.id_column, name=reading.id_column)
    features = reading.rows.features
    numbers = dict(zip(features.numeric, features.numbers.T, strict=True))
    content["columns"] = {
        name: _entry(table, name, kind=UNUSED)
        if name in reading.unused
        else _feature(table, reading, name, numbers, fewest)
        for name in table.columns.series
        if name not in (reading.label, content.get("id", {}).get("name"))
    }
    if amounts := reading.amounts:
        ends = amounts.format.range or usual_range(amounts_of(reading.rows.labels), fewest)
        if amounts.name == reading.label:
            content["label"] = _entry(table, amounts.name, name=amounts.name, range=ends)
        else:
            content["columns"][amounts.name] = _entry(table, amounts.name, range=ends)
    return _HEADING + tomlkit.dumps(content)


def _feature(
    table: Table, reading: Reading, name: str, numbers: dict[str, Floats], fewest: int
) -> dict[str, Any]:
    found, features = reading.traits.format(name), reading.rows.features
    ends: Any = found.range
    categories: Any = found.categories
    if found.content is Content.CATEGORY and not categories:
        levels = _common(features.as_coded(name), fewest)
        is_gap = name in reading.traits.na_missing
        levels = tuple(v for v in levels if not (is_gap and v.upper() == NOT_AVAILABLE))
        categories = levels if len(levels) <= _MOST_CATEGORIES else ()
    elif found.content is Content.DATE:
        ends = ends and [np.datetime64(int(end), "D").item() for end in ends]
    elif found.content in (Content.NUMBER, Content.TIME) and not ends:
        ends = _widened(usual_range(numbers[name], fewest))
        cells = reading.labelled.features.as_numbers([name])
        if ends and ((cells < ends[0]) | (cells > ends[1])).sum() > rare_in(len(table)):
            ends = None  # so few people stand behind it that it would refuse its own table
    return _entry(
        table,
        name,
        kind=found.content,
        unit=found.unit,
        range=ends,
        decimal=table.codebook.formats[name].decimal if name in table.codebook.formats else None,
        dates=found.dates,
        categories=categories,
    )


def _common(column: Coded, fewest: int) -> tuple[str, ...]:
    return tuple(sorted(common_levels(column.respelled(), fewest)))


def _widened(ends: tuple[float, float] | None) -> tuple[float, float] | None:
    if ends is None or ends in ((0, 0), (0, 1), (1, 1)):
        return ends and (0, 1)
    low, high = ends
    margin = _MARGIN * (high - low or abs(high))
    least, most = rounded_outward(max(0, low - margin) if low >= 0 else low - margin, high + margin)
    return (
        (int(least), int(most)) if most - least >= 2 and max(-least, most) < 1e15 else (least, most)
    )


def _entry(table: Table, column: str, /, **values: Any) -> dict[str, Any]:
    header = table.columns.in_file[column]
    spellings = sorted({*table.stated(column).spellings, header} - {column})
    missing = [marker.text for marker in table.markers.own_in(column) if marker.column]
    return _stated(values | {"spellings": spellings, "missing": missing})


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {k: str(v) if isinstance(v, str) else v for k, v in values.items() if v}
