"""Reading a table for a site with a privacy budget: by the codebook alone, and each cell by itself.

A cell that breaks the codebook is a gap, or is clipped. Only the owner hears of it.
"""

from collections.abc import Collection
from dataclasses import replace

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.rows import Coded, Floats
from collab_core.tables.breaches import outside_range
from collab_core.tables.cells import Cells
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import announce, cell_values


def public_formats(table: Table, label: str, unused: Collection[str]) -> dict[str, ColumnFormat]:
    """The features that the codebook states in full. It must so state all that it lists."""
    book = table.codebook
    if not book.formats:
        raise InputError(
            "With --dp-epsilon nothing may be judged from the cells, so it needs a --codebook. "
            "Draft one with `collab-node check --write-codebook`, and correct it from public "
            "knowledge."
        )
    names = [name for name in table.columns.series if name in book.formats and name not in unused]
    stated = {name: table.stated(name) for name in names}
    if vague := [
        repr(n)
        for n in {label, *names}
        if not (table.stated(n).range or table.stated(n).categories)
    ]:
        raise InputError(
            f"With --dp-epsilon, the codebook must give the range, categories or classes of "
            f"{listing(sorted(vague))}. Add them, or leave such a column out with --drop."
        )
    return {
        name: replace(
            found,
            decimal=(found.decimal or DecimalMark.POINT)
            if found.content is Content.NUMBER
            else None,
            dates=found.dates if found.content is Content.DATE else None,
            clipped=bool(found.range),
        )
        for name, found in stated.items()
        if name != label
    }


def private_columns(
    table: Table, cells: Cells, formats: dict[str, ColumnFormat]
) -> dict[str, Floats | Coded]:
    numeric = {name: found for name, found in formats.items() if found.range}
    columns: dict[str, Floats | Coded] = {}
    for name, parsed in cell_values(cells, table, numeric, {}).items():
        announce(cells, name, parsed.strays, f"not a {numeric[name].content}, and is a gap")
        outside, ends = outside_range(parsed.values, numeric[name])
        announce(cells, name, outside, f"outside {ends}, and is clipped")
        columns[name] = parsed.values.to_numpy()
    for name in formats.keys() - numeric.keys():
        columns[name], unlisted = cells.listed(name, formats[name].categories)
        announce(cells, name, unlisted, "none of the codebook's categories, and is a gap")
    return dict(sorted(columns.items()))
