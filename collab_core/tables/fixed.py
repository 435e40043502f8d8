"""Reading a table for a site with a privacy budget: as was fixed before, and each cell by itself.

A cell that does not fit is a gap. Only the owner hears of it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from collab_core.base.errors import InputError, listing
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.formats import Content, DecimalMark
from collab_core.data.layout import Layout
from collab_core.data.rows import A_NUMBER, Coded, Floats, Kind
from collab_core.tables.amounts import amount_column, stated_amounts
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.codebook.breaches import announce, outside_range
from collab_core.tables.reader import Table
from collab_core.tables.sources.decoding import GUESSED_ENCODING, PLAIN_ENCODING
from collab_core.tables.unlabelled import cell_values

_RENEW = "add --renew-layout once, which lets a new layout leave"


def by_codebook(table: Table, label: str, unused: Collection[str]) -> FixedReading | None:
    """If the codebook states the classes, and the range or categories of all that it lists."""
    book, classes = table.codebook, tuple(table.stated(label).categories)
    names = [n for n in table.columns.series if n in book.formats and n not in (label, *unused)]
    stated = {name: table.stated(name) for name in sorted(names)}
    measured = amount_column(table, label)
    amounts = stated_amounts(table, measured) if measured else None
    classes = (A_NUMBER,) if measured == label else classes
    if measured and not amounts:
        return None
    if not (classes and stated and all(its.range or its.categories for its in stated.values())):
        return None
    if table.sheet.encoding == GUESSED_ENCODING and not table.options.encoding:
        raise InputError(
            f"{table.name} is not UTF-8. One stray byte can cause that, and a guess would then "
            "change how every row is read. Save it as UTF-8, or set --encoding."
        )
    formats = {
        name: replace(
            its,
            decimal=(its.decimal or DecimalMark.POINT) if its.content is Content.NUMBER else None,
            dates=its.dates if its.content is Content.DATE else None,
        )
        for name, its in stated.items()
    }
    layout = Layout(
        {name: its.range for name, its in stated.items() if its.range},
        {name: tuple(its.categories) for name, its in stated.items() if its.categories},
    )
    kinds = {name: Kind.NUMERIC if its.range else Kind.CATEGORICAL for name, its in stated.items()}
    return FixedReading(
        label, kinds, formats, layout, classes, book.digest, is_stated=True, amounts=amounts
    )


def require_as_fixed(
    table: Table, label: str, fixed: FixedReading, unused: Collection[str]
) -> None:
    """Raises InputError if the table, or its owner's options, call for another reading."""
    kinds, columns = fixed.kinds, table.columns
    encoding = None if table.options.encoding else table.sheet.encoding
    problem = None
    # A layout that was not fixed from text allows any encoding but a guessed one.
    expected = fixed.encoding or ("utf-8" if encoding == GUESSED_ENCODING else encoding)
    if encoding not in (None, PLAIN_ENCODING, expected):
        raise InputError(
            f"{table.name} now reads as {encoding}, and its layout was fixed as {expected}. "
            "One stray byte can cause that. Correct it, or set --encoding."
        )
    if label != fixed.label:
        problem = f"has the label {fixed.label!r}"
    elif amount_column(table, label) != (fixed.amounts and fixed.amounts.name):
        problem = "was made with another --outcome or --follow-up"
    elif table.codebook.digest != fixed.codebook:
        problem = "was made with another codebook" if fixed.codebook else "has no codebook"
    elif lacking := [repr(name) for name in kinds if name not in columns.series]:
        problem = f"has {listing(lacking)}, which {table.name} lacks"
    elif numeric := [repr(name) for name in columns.categorical if kinds.get(name) is Kind.NUMERIC]:
        problem = f"reads {listing(sorted(numeric))} as numbers"
    elif not fixed.is_stated and (wanted := columns.included - {*kinds, *unused, label}):
        problem = f"does not have {listing(map(repr, sorted(wanted)))}"
    if problem:
        raise InputError(
            f"The layout in the ledger {problem}. Serve the table as before, or {_RENEW}."
        )


def kept_back(table: Table, fixed: FixedReading, unused: Mapping[str, str]) -> dict[str, str]:
    """Why each column that is neither in the layout nor left out by the owner stays at home."""
    others = sorted(table.columns.series.keys() - {fixed.label, *fixed.kinds, *unused})
    if new := [repr(name) for name in others if name not in fixed.kept_back]:
        where, remedy = ("codebook", "list it") if fixed.is_stated else ("layout", _RENEW)
        table.warn(
            f"{table.name}: the {where} lacks {listing(new)}. To use such a column, {remedy}."
        )
    why = "not in the codebook" if fixed.is_stated else "not in the layout"
    return {name: fixed.kept_back.get(name, why) for name in others}


def fixed_columns(
    table: Table, cells: Cells, fixed: FixedReading, names: Collection[str]
) -> dict[str, Floats | Coded]:
    formats = {name: fixed.formats[name] for name in names}
    numeric = {name: its for name, its in formats.items() if fixed.kinds[name] is Kind.NUMERIC}
    columns: dict[str, Floats | Coded] = {}
    for name, parsed in cell_values(cells, table, numeric, {}, unsettled_is_gap=True).items():
        announce(cells, name, parsed.strays, f"not a {numeric[name].content}, and is a gap")
        if numeric[name].range:
            outside, ends = outside_range(parsed.values, numeric[name])
            announce(cells, name, outside, f"outside the codebook's {ends}. Check its unit")
        columns[name] = parsed.values.to_numpy()
    for name in formats.keys() - numeric.keys():
        if fixed.kinds[name] is Kind.EMPTY:
            filled = cells.text(name).is_not_null()
            announce(cells, name, filled, f"a gap: the layout has it as empty. To use it, {_RENEW}")
            # NA stays, as `predict` reads it where other sites have it as a category.
            columns[name] = coded(cells.text(name, keep_na=True).set(filled, None))
        elif formats[name].categories:
            columns[name], unlisted = cells.listed(name, formats[name].categories)
            announce(cells, name, unlisted, "none of the codebook's categories, and is a gap")
        else:
            columns[name] = cells.categories(name)
    return dict(sorted(columns.items()))
