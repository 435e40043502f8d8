"""Making an export, checking it, and only then writing it."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from collab_core.base.errors import InputError, explained
from collab_core.base.files import write_atomically
from collab_core.base.libraries import needs_extra
from coordinator.export.probes import Probes, probes_for
from coordinator.export.site_model import SiteModel
from coordinator.export.sql import to_sql
from coordinator.export.sql_text import identifier


def write_sql(found: SiteModel, out: Path, table: str, keep: Sequence[str] = ()) -> int:
    """Gives the number of rows on which it was checked."""
    _require_new(out)
    statement, probes = to_sql(found, table, keep), probes_for(found)
    check_sql(statement, found, probes, table, keep)
    _write(out, statement.encode())
    return len(probes.written)


def write_onnx(found: SiteModel, out: Path) -> int:
    """Gives the number of rows on which it was checked."""
    _require_new(out)
    with needs_extra("onnx", "Exporting to ONNX"):
        from coordinator.export.onnx_model import to_onnx

        content, probes = to_onnx(found), probes_for(found)
        check_onnx(content, probes)
    _write(out, content)
    return len(probes.written)


def _require_new(out: Path) -> None:
    with explained(f"Cannot write {out}", "Give another --out."):
        if out.exists() or out.is_symlink():
            raise InputError(f"{out} already exists. Remove it, or give another --out.")


def _write(out: Path, content: bytes) -> None:
    _require_new(out)  # again, since the check takes a while
    with explained(f"Cannot write {out}", "Give an --out in a folder that you can write to."):
        write_atomically(out, content)


_NATIVE = {"0": False, "1": True}
_TOLERANCE = 1e-9  # of a probability, or of a number's size
_REMEDY = "Nothing was written. Try the other --format, or use `collab-pac predict`."


def check_sql(
    statement: str, found: SiteModel, probes: Probes, table: str, keep: Sequence[str]
) -> None:
    read = probes.numeric.columns
    others = [name for name in keep if name not in read]
    names, marks = ", ".join(map(identifier, read + others)), ", ".join("?" * len(read + others))
    # Every other row has dates as days, and truth values as SQLite's own 0 and 1.
    cells = [
        [_NATIVE.get(cell, cell) for cell in numeric] if i % 2 else list(written)
        for i, (written, numeric) in enumerate(
            zip(probes.written.rows(), probes.numeric.rows(), strict=True)
        )
    ]
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE {identifier(table)} ({names})")
            database.executemany(
                f"INSERT INTO {identifier(table)} VALUES ({marks})",
                (row + [0] * len(others) for row in cells),
            )
            rows = [row[len(keep) :] for row in database.execute(statement)]
    except sqlite3.Error as error:
        raise InputError(f"SQLite cannot run the export: {error}. {_REMEDY}") from None
    _compare("SQLite", np.array(rows, dtype=object), probes)


def check_onnx(content: bytes, probes: Probes) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is reported below
    options.intra_op_num_threads = 1
    feeds = {
        cells.name: (cells.fill_null("") if cells.dtype == pl.String else cells).to_numpy()
        for cells in probes.numeric
    }
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        outputs = session.run(None, feeds)
    except Exception as error:  # its errors share no other base
        raise InputError(f"onnxruntime cannot run the export: {error!s:.300}. {_REMEDY}") from None
    _compare("onnxruntime", np.column_stack([its.astype(object) for its in outputs]), probes)


def _compare(engine: str, given: NDArray[np.object_], probes: Probes) -> None:
    """`given` has the columns that `predict` would print."""
    expected = probes.expected
    if (numbers := expected.numbers) is not None:
        sizes = abs(numbers).max(axis=1, keepdims=True) + np.median(abs(numbers))
        agrees = (abs(given.astype(float) - numbers) <= _TOLERANCE * sizes).all(axis=1)
    else:
        agrees = given[:, 0] == np.array(expected.labels, dtype=object)
    if expected.probabilities is not None:
        differences = abs(given[:, 1:].astype(float) - expected.probabilities)
        agrees &= (differences <= _TOLERANCE).all(axis=1)
    if not agrees.all():
        example = probes.written.row(int(agrees.argmin()), named=True)
        raise InputError(
            f"The export cannot be exact: {engine} and `predict` differ on {(~agrees).sum():,} of "
            f"{len(agrees):,} made-up rows, such as {example!s:.500}. {_REMEDY}"
        )
