"""A run's folder. It holds no data row, and is never an earlier run's."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, fields
from pathlib import Path

from collab_core._errors import InputError
from collab_core._study import Charge
from coordinator import _predictor
from coordinator._result import Result

_CLAIM = ".running"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Reserve an empty folder before any row is touched. It is removed if nothing is saved."""
    taken = InputError(f"{folder} is not empty, and a run never overwrites. Choose a new --out.")
    existed = folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise taken
        (folder / _CLAIM).touch(exist_ok=False)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield
    finally:
        (folder / _CLAIM).unlink(missing_ok=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def save(result: Result, folder: Path) -> None:
    """result.json comes last, so a folder that has it is complete."""
    samples = io.StringIO()
    writer = csv.writer(samples, lineterminator="\n")
    writer.writerow(field.name for field in fields(Charge))
    writer.writerows(map(astuple, result.charges))
    try:
        if result.predictor:
            _write(folder / _predictor.FILE, result.predictor.to_json() + "\n")
        _write(folder / "samples.csv", samples.getvalue())
        _write(folder / "result.json", json.dumps(result.as_json(), indent=2) + "\n")
    except OSError as error:
        raise _unwritable(folder, error) from None


def _write(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.")
