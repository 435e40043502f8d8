"""Reading new rows for a model. No cell's reading depends on another row."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import UNKNOWN, ColumnFormat, Content, DateOrder, DecimalMark
from collab_core.data.rows import Coded, Features, Floats, Ints, Kind
from collab_core.data.truths import truth_of
from collab_core.tables.cells.ambiguity import Readings, settled
from collab_core.tables.cells.cells import Cells
from collab_core.tables.cells.dates import last_short_year, parse_dates
from collab_core.tables.cells.notation import parse_times, plain_timestamps, undecorated
from collab_core.tables.cells.numbers import parse_numbers
from collab_core.tables.cells.parsing import Parsed, Parser, typed_numbers
from collab_core.tables.codebook.breaches import announce, outside_range
from collab_core.tables.reader import Table

_REMEDIES = {
    Content.DATE: "It was trained on dates there: write them as 2024-01-31",
    Content.TIME: "It was trained on times there: write them as 14:30",
}


def features(
    table: Table,
    rows: Ints,
    kinds: Mapping[str, Kind],
    formats: Mapping[str, ColumnFormat] | None,
    missing: Iterable[str] = (),
    typical: Mapping[str, float] | None = None,
    flags: Collection[str] = (),
) -> Features:
    """The columns that a model reads, under its names, as its site read them.

    A model without `formats` gets the classic reading, in which a column is judged as a whole.
    `typical` has the usual size of a column's values in training, where `flags` were 0 or 1.
    """
    if absent := [repr(name) for name in kinds if not table.columns.find(name)]:
        raise InputError(
            f"{table.name} lacks {listing(absent)}, which the model reads. "
            "Give it the columns that the model was trained on; cells may be empty."
        )
    cells = replace(table.cells(rows, classic=formats is None), markers=table.markers_with(missing))
    names = {wanted: table.columns.require(wanted, "--rename") for wanted in kinds}
    stored = {name: (formats or {}).get(wanted, UNKNOWN) for wanted, name in names.items()}
    numeric = {name: wanted for wanted, name in names.items() if kinds[wanted] is Kind.NUMERIC}
    if formats is None:
        classic = Parser(cells, table.stated)
        parsed = {name: classic.parse(name) for name in numeric}
    else:
        sizes = {name: (typical or {}).get(wanted) for name, wanted in numeric.items()}
        parsed = cell_values(
            cells,
            table,
            {name: stored[name] for name in numeric},
            sizes,
            flags=[name for name, wanted in numeric.items() if wanted in flags],
        )
    columns: dict[str, Floats | Coded] = {}
    for wanted, name in names.items():
        if name in parsed:
            _check(cells, name, stored[name], parsed[name])
            values, ends = parsed[name].values.to_numpy(), stored[name].range
            columns[wanted] = values.clip(*ends) if ends and stored[name].clipped else values
        else:
            listed = table.stated(name).categories or stored[name].categories
            columns[wanted] = _categories(cells, name, listed)
    return Features.from_columns(columns, len(rows))


def _check(cells: Cells, name: str, stored: ColumnFormat, parsed: Parsed) -> None:
    content = stored.content or Content.NUMBER
    if parsed.strays.any():
        raise InputError(
            f"{cells.first(name, parsed.strays)}, where the model expects a {content}. "
            f"{_REMEDIES.get(content, 'Correct the cell')}, or add --missing with that text if it "
            "marks a gap."
        )
    if stored.range:
        outside, ends = outside_range(parsed.values, stored)
        announce(cells, name, outside, f"outside the codebook's {ends}. Check its unit")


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
    announce(cells, name, unlisted, f"{problem}. Such cells count as missing")
    return column


def _are_numbers(text: pl.Series) -> bool:
    return text.cast(pl.Float64, strict=False).count() == text.count()


def cell_values(
    cells: Cells,
    table: Table,
    stored: Mapping[str, ColumnFormat],
    sizes: Mapping[str, float | None],
    *,
    flags: Collection[str] = (),
    unsettled_is_gap: bool = False,
) -> dict[str, Parsed]:
    """`flags` are columns of 0 and 1, which may be spelled as truth values."""
    parsed, readings, bares, texts = {}, {}, {}, {}
    for name, known in stored.items():
        told, is_number = table.stated(name), known.content not in (Content.DATE, Content.TIME)
        if is_number and cells.columns[name].dtype.is_numeric():
            parsed[name] = typed_numbers(cells, name)
            continue
        text = texts[name] = cells.text(name)
        if is_number:
            text = texts[name] = _with_truths_as_digits(text) if name in flags else text
            bare = bares[name] = undecorated(text)
            both = _both_marks(cells, text, bare.text if bare else text)
            readings[name] = Readings(both, told.decimal, known.decimal, sizes.get(name))
            continue
        marked = parse_numbers(text, DecimalMark.POINT).is_in(cells.markers.numbers(name))
        text = texts[name] = text.set(marked.fill_null(False), None)
        if known.content is Content.TIME:
            parsed[name] = Parsed.of(text, parse_times(text), known)
        else:
            latest = last_short_year(told if told.range else known)
            both = {
                order: parse_dates(plain_timestamps(text), order, latest) for order in DateOrder
            }
            readings[name] = Readings(both, told.dates, known.dates)
    for name in readings:
        values = settled(cells, name, readings, unsettled_is_gap=unsettled_is_gap)
        bare = bares.get(name)
        column = Parsed.of(texts[name], bare.nudged(values) if bare else values, stored[name])
        markers = cells.markers.numbers(name) if name in bares else []
        parsed[name] = replace(column.without(markers), bare=bare)
    for name, column in parsed.items():
        units = sorted(column.bare.units.drop_nulls().unique()) if column.bare else []
        for unit in units or [""]:
            _announce_unit(cells, name, unit, stored[name].unit, column.values)
    return {name: column.with_errors_as_gaps(cells, name) for name, column in parsed.items()}


def _with_truths_as_digits(text: pl.Series) -> pl.Series:
    meanings = {level: truth_of(level) for level in text.drop_nulls().unique()}
    return text.replace({level: str(its) for level, its in meanings.items() if its is not None})


def _both_marks(cells: Cells, text: pl.Series, digits: pl.Series) -> dict[str, pl.Series]:
    both: dict[str, pl.Series] = {mark: parse_numbers(digits, mark) for mark in DecimalMark}
    if not cells.as_written:  # 1.234 is what a number cell holds, whatever the locale
        own_digits = text.cast(pl.Float64, strict=False).is_not_null() & text.str.contains(r"\.")
        both[DecimalMark.COMMA] = both[DecimalMark.COMMA].set(own_digits.fill_null(False), None)
    return both


def _announce_unit(cells: Cells, name: str, unit: str, trained: str, values: pl.Series) -> None:
    # Money without its sign is the same amount. A share without one may be 0.5 or 50.
    as_fraction = trained == "%" and not unit and values.count() and (values.abs() <= 1).all()
    if as_fraction or (unit and unit != trained and (trained or unit == "%")):
        cells.warn(
            f"{cells.source}: column {name!r} is in {unit or 'fractions, it seems'}, and the model "
            f"was trained on {trained or 'plain numbers'}. Nothing is converted: a cell is "
            "the number that it shows. Check its unit."
        )
