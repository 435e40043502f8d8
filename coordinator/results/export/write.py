"""Making an export, checking it, and only then writing it."""

from collections.abc import Sequence
from pathlib import Path

from collab_core.base.errors import InputError, explained
from collab_core.base.extras import needs_extra
from collab_core.base.files import write_atomically
from coordinator.results.export.checks import check_onnx, check_sql
from coordinator.results.export.probes import probes_for
from coordinator.results.export.site_model import SiteModel
from coordinator.results.export.sql import to_sql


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
        from coordinator.results.export.onnx_model import to_onnx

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
