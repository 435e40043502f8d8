"""Reading new rows for a model. No cell's reading depends on another row."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import UNKNOWN, ColumnFormat, Content, DateOrder, DecimalMark
from collab_core.data.rows import Coded, Features, Floats, Ints, Kind
from collab_core.tables.breaches import outside_range
from collab_core.tables.cells import Cells
from collab_core.tables.dates import parse_dates
from collab_core.tables.notation import parse_times, plain_timestamps, undecorated
from collab_core.tables.numbers import parse_numbers
from collab_core.tables.parsing import Parsed, Parser, typed_numbers
from collab_core.tables.reader import Table


def features(
    table: Table,
    rows: Ints,
    kinds: Mapping[str, Kind],
    formats: Mapping[str, ColumnFormat] | None,
    missing: Iterable[str] = (),
) -> Features:
    """The columns that a model reads, under its names, as its site read them.

    A model without `formats` gets the classic reading, in which a column is judged as a whole.
    """
    if absent := [repr(name) for name in kinds if not table.columns.find(name)]:
        raise InputError(
            f"{table.name} lacks {listing(absent)}, which the model reads. "
            "Give it the columns that the model was trained on; cells may be empty."
        )
    cells = replace(table.cells(rows, classic=formats is None), markers=table.markers_with(missing))
    classic = Parser(cells, table.stated)
    columns: dict[str, Floats | Coded] = {}
    for wanted, kind in kinds.items():
        name = table.columns.require(wanted, "--rename")
        stored, stated = (formats or {}).get(wanted, UNKNOWN), table.stated(name)
        if kind is Kind.CATEGORICAL:
            columns[wanted] = _categories(cells, name, stated.categories or stored.categories)
            continue
        known = replace(
            stored,
            content=stored.content or Content.NUMBER,
            decimal=stated.decimal or stored.decimal,
            dates=stated.dates or stored.dates,
        )
        parsed = classic.parse(name) if formats is None else _values(cells, name, known, stated)
        if parsed.strays.any():
            raise InputError(
                f"{cells.first(name, parsed.strays)}, where the model expects a {known.content}. "
                f"{_REMEDIES[known.content]}, or add --missing with that text if it marks a gap."
            )
        if known.range:
            outside, ends = outside_range(parsed.values, known)
            _announce(cells, name, outside, f"outside the codebook's {ends}. Check its unit")
        columns[wanted] = parsed.values.to_numpy()
    return Features.from_columns(columns, len(rows))


_REMEDIES: dict[Content | None, str] = {
    Content.NUMBER: "Correct the cell",
    Content.DATE: "It was trained on dates there: write them as 2024-01-31",
    Content.TIME: "It was trained on times there: write them as 14:30",
}


def _categories(cells: Cells, name: str, listed: Mapping[str, tuple[str, ...]]) -> Coded:
    if not listed:
        return cells.categories(name)
    column, unlisted = cells.listed(name, listed)
    problem = f"none of the codebook's {listing(map(repr, listed), 5)}"
    if unlisted.any() and not column.levels and _are_numbers(cells.text(name)):
        raise InputError(
            f"{cells.first(name, unlisted)}, which is {problem}. Write the categories, or add "
            "these codes to the codebook and give it with --codebook."
        )
    _announce(cells, name, unlisted, f"{problem}. Such cells count as missing")
    return column


def _are_numbers(text: pl.Series) -> bool:
    return text.cast(pl.Float64, strict=False).count() == text.count()


def _values(cells: Cells, name: str, known: ColumnFormat, stated: ColumnFormat) -> Parsed:
    if known.content is Content.NUMBER and cells.columns[name].dtype.is_numeric():
        parsed = typed_numbers(cells, name)
        _announce_unit(cells, name, "", known.unit, parsed.values)
        return parsed
    text = cells.text(name)
    if known.content is Content.NUMBER:
        return _numbers(cells, name, text, known, told=bool(stated.decimal))
    if markers := cells.markers.numbers(name):
        marked = parse_numbers(text, DecimalMark.POINT).is_in(markers).fill_null(False)
        text = text.set(marked, None)
    if known.content is Content.TIME:
        return Parsed.of(text, parse_times(text), known)
    plain = plain_timestamps(text)
    days = {str(order): parse_dates(plain, order) for order in DateOrder}
    return Parsed.of(text, _settled(cells, name, days, known.dates, told=bool(stated.dates)), known)


def _numbers(
    cells: Cells, name: str, text: pl.Series, known: ColumnFormat, *, told: bool
) -> Parsed:
    bare = undecorated(text)
    digits = bare.text if bare else text
    readings = {str(mark): parse_numbers(digits, mark) for mark in DecimalMark}
    if not cells.as_written:  # 1.234 is what a number cell holds, whatever the locale
        own_digits = text.cast(pl.Float64, strict=False).is_not_null() & text.str.contains(r"\.")
        comma = readings[DecimalMark.COMMA]
        readings[DecimalMark.COMMA] = comma.set(own_digits.fill_null(False), None)
    values = _settled(cells, name, readings, known.decimal, told=told)
    units = sorted(bare.units.drop_nulls().unique()) if bare else []
    for unit in units or [""]:
        _announce_unit(cells, name, unit, known.unit, values)
    parsed = Parsed.of(text, bare.nudged(values) if bare else values, known)
    return parsed.without(cells.markers.numbers(name))


def _settled(
    cells: Cells, name: str, readings: Mapping[str, pl.Series], usual: str | None, *, told: bool
) -> pl.Series:
    """An unambiguous cell reads as itself, and any other by the convention."""
    (one, first), (other, second) = readings.items()
    ambiguous = (first != second).fill_null(False)
    if not ambiguous.any():
        return first.fill_null(second)
    is_date = one in list(DateOrder)
    doubt = (
        "where the day or the month may come first"
        if is_date
        else "which may have decimals or thousands"
    )
    option = "--dates" if is_date else "--decimal"
    if usual is None:
        raise InputError(
            f"{cells.first(name, ambiguous)}, {doubt}, and the model's sites do not settle it. Set "
            f"{option} {one} or {option} {other}, or name the rows' --site."
        )
    chosen, rest = (first, second) if usual == one else (second, first)
    if not told and (chosen.is_null() & rest.is_not_null()).any():
        cells.warn(
            f"{cells.first(name, ambiguous)}, {doubt}. It is read as at the model's sites, with "
            f"{option} {usual}, though other cells here are written otherwise. Set {option}."
        )
    return chosen.fill_null(rest)


def _announce_unit(cells: Cells, name: str, unit: str, trained: str, values: pl.Series) -> None:
    # Money without its sign is the same amount. A share without one may be 0.5 or 50.
    as_fraction = trained == "%" and not unit and values.count() and (values.abs() <= 1).all()
    if as_fraction or (unit and unit != trained and (trained or unit == "%")):
        cells.warn(
            f"{cells.source}: column {name!r} is in {unit or 'fractions, it seems'}, and the model "
            f"was trained on {trained or 'plain numbers'}. Nothing is converted, and 50% is "
            "read as 50. Check its unit."
        )


def _announce(cells: Cells, name: str, marked: pl.Series, problem: str) -> None:
    if count := int(marked.sum()):
        more = f" The column has {count:,} such cells." if count > 1 else ""
        cells.warn(f"{cells.first(name, marked)}, which is {problem}.{more}")
