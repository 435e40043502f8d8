"""Text as numbers, with either decimal mark and any usual thousands separator."""

import numpy as np
import polars as pl

from collab_core.data.formats import DecimalMark

_SPACES = "'\u2019 \u00a0\u202f"
_GROUPED = {
    DecimalMark.POINT: rf"^[-+]?[1-9]\d{{0,2}}((,\d\d)*,\d{{3}}|([,{_SPACES}]\d{{3}})+)(\.\d*)?$",
    DecimalMark.COMMA: rf"^[-+]?[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+(,\d*)?$",
}
_LARGEST = 1e100  # beyond this, squaring a value overflows


def finite(values: pl.Series) -> pl.Series:
    if np.count_nonzero(np.abs(values.to_numpy()) < _LARGEST) == values.count():
        return values
    return values.set((values.abs() >= _LARGEST).fill_null(False) | values.is_nan(), None)


def parse_numbers(text: pl.Series, mark: DecimalMark) -> pl.Series:
    """Null where a cell is not a number in that style."""
    if mark is DecimalMark.POINT:
        plain = text.cast(pl.Float64, strict=False)
        if plain.count() == text.count():
            return finite(plain)
    cell = pl.lit(text).str.replace("\u2212", "-", literal=True)
    separators = f"[{',' if mark is DecimalMark.POINT else '.'}{_SPACES}]"
    grouped = cell.str.contains(_GROUPED[mark])
    cell = pl.when(grouped).then(cell.str.replace_all(separators, "")).otherwise(cell)
    if mark is DecimalMark.COMMA:
        cell = pl.when(~cell.str.contains(".", literal=True)).then(cell.str.replace(",", "."))
    return finite(pl.select(cell.cast(pl.Float64, strict=False)).to_series())
