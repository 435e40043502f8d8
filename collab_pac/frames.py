"""pandas and polars frames, arrays and files, in and out."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.libraries import require_threads_of
from collab_core.base.options import reject
from collab_core.data.rows import Features
from collab_core.tables.codebook.codebook import Codebook
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def is_pandas(table: object) -> bool:
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def as_polars(table: Any) -> pl.DataFrame:
    """An array's columns are named c1, c2, ..., as in a file without a header."""
    require_threads_of("polars")
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if is_pandas(table):
        if len({str(name) for name in table.columns}) < len(table.columns):
            raise InputError("Two of the table's columns have one name. Give each its own.")
        return pl.DataFrame([as_series(str(name), column) for name, column in table.items()])
    if hasattr(table, "toarray"):
        raise InputError("A sparse matrix cannot be used. Make it dense, with its `toarray`.")
    matrix = np.asarray(table, dtype=None if hasattr(table, "dtype") else object)
    if matrix.ndim != 2:
        raise InputError(
            f"That {type(table).__name__} is not a table. Give a pandas or polars frame, or a "
            "two-dimensional array with a row for each case. Reshape your data if need be."
        )
    return pl.DataFrame([as_series(f"c{i}", column) for i, column in enumerate(matrix.T, 1)])


def as_series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return (values.fill_nan(None) if values.dtype.is_float() else values).alias(name)
    if getattr(getattr(values, "dtype", None), "kind", None) == "c":
        raise InputError(f"Complex data not supported, as in {name!r}. Give real numbers.")
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biuf":
        return pl.Series(name, np.asarray(values).ravel(), nan_to_null=True)
    # Anything else goes through its text, as a file's cells do. That needs no pyarrow.
    cells = np.asarray(values, dtype=object).ravel()
    gaps = np.asarray(values.isna()) if hasattr(values, "isna") else [*map(_is_gap, cells)]
    # As text, 1.234 could be taken for thousands.
    if all(gap or isinstance(cell, float) for cell, gap in zip(cells, gaps, strict=True)):
        return pl.Series(name, np.where(gaps, np.nan, cells).astype(float), nan_to_null=True)
    texts = [None if gap else str(cell) for cell, gap in zip(cells, gaps, strict=True)]
    return pl.Series(name, texts, pl.String)


def _is_gap(cell: object) -> bool:
    if isinstance(cell, float | np.floating):
        return bool(np.isnan(cell))
    pandas = sys.modules.get("pandas")
    return cell is None or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT))


def without_rows(example: Any) -> object:
    """All that `like` and `as_users` need, so that a pickle holds none of the user's table."""
    if is_pandas(example):
        return sys.modules["pandas"].DataFrame()
    return [] if isinstance(example, np.ndarray | list) else None


def as_table(
    table: Any,
    options: ReadOptions,
    expected: Iterable[str | None],
    source: str = "The table",
    codebook: Codebook | None = None,
) -> Table:
    if isinstance(table, str | PathLike):
        return Table.read(table, warn, options, expected, codebook=codebook)
    reject("needs a database URL in place of the frame", {"query": options.query})
    if is_pandas(table):
        options = with_categories(table, options)
    if (frame := as_polars(table)).is_empty():
        raise InputError(f"{source} has no rows. Give it some.")
    return Table(frame, source, warn, options, codebook=codebook)


def with_categories(frame: Any, options: ReadOptions) -> ReadOptions:
    """The columns that a pandas frame declares to be categories are read as such."""
    declared = [str(name) for name, kind in frame.dtypes.items() if kind.name == "category"]
    renamed = [options.rename.get(name, name) for name in declared]
    return replace(options, categorical=(*options.categorical, *renamed))


def like(example: object, columns: Mapping[str, Any]) -> Any:
    """A frame from the library that the user brought."""
    if is_pandas(example):
        return sys.modules["pandas"].DataFrame(columns)
    return pl.DataFrame(columns, nan_to_null=True)


def as_users(
    features: Features, order: Iterable[str], texts: Iterable[str], example: object
) -> Any:
    """Rows in the form of the user's own table, for their own estimator."""
    texts = set(texts)
    columns = {
        name: features.as_coded(name).texts()
        if name in texts
        else features.as_numbers([name])[:, 0]
        for name in order
    }
    if is_pandas(example):
        cells = {
            n: np.array([np.nan if c is None else c for c in columns[n]], object) for n in texts
        }
        return like(example, columns | cells)
    if isinstance(example, np.ndarray | list):
        return np.column_stack([np.array(c, object if texts else float) for c in columns.values()])
    return pl.DataFrame(columns, schema_overrides=dict.fromkeys(texts, pl.String), nan_to_null=True)
