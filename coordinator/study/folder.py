"""A run's folder. It holds no data row, and is never an earlier run's."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, fields, replace
from pathlib import Path

from collab_core.base.errors import InputError, explained
from collab_core.base.files import locked, write_atomically
from collab_core.base.safe_csv import csv_text
from collab_core.run.billing import Charge
from coordinator.predict.aims import Aims
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import MODEL_FILE, Predictor
from coordinator.report.page import render
from coordinator.results import coefficients
from coordinator.results.notes import notes
from coordinator.results.result import RESULT_FILE, RunResult

JOURNAL_FILE = "journal.jsonl"
_LOCK = ".running"


@contextmanager
def claimed(folder: Path, *, resuming: bool = False) -> Iterator[None]:
    """Reserve a folder before any row is touched. It is removed if nothing is saved."""
    existed = folder.exists()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not resuming:
                _require_empty(folder)
            running = InputError(f"A run is still going in {folder}. Let it end, or stop it first.")
            stack.enter_context(locked(folder / _LOCK, running))
        except FileExistsError:
            raise InputError(f"{folder} is a file. Choose a new --out.") from None
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"Cannot write to {folder}: {cause}. Choose another --out.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                if not existed:
                    folder.rmdir()


def save(result: RunResult, folder: Path) -> None:
    """result.json comes last, so a folder that has it is complete."""
    if result.predictor and result.predictor.is_data:
        save_model(result.predictor, folder)
    header = [field.name for field in fields(Charge)]
    write(folder / "samples.csv", csv_text([header, *map(astuple, result.charges)]))
    if result.coefficients:
        lines = [coefficients.HEADER, *coefficients.lines_of(result)]
        write(folder / coefficients.COEFFICIENTS_FILE, csv_text(lines))
    write(folder / "report.html", render(result))
    write(folder / RESULT_FILE, json.dumps(result.as_json(notes(result)), indent=2) + "\n")


def save_model(predictor: Predictor, folder: Path) -> None:
    write(folder / MODEL_FILE, predictor.to_json() + "\n")


def discard_model(folder: Path) -> None:
    (folder / MODEL_FILE).unlink(missing_ok=True)


def open_model(saved: Path) -> tuple[Predictor, Origin]:
    """A saved model, and what is known of the runs behind it, if its result is there too."""
    predictor, folder = Predictor.load(saved), saved if saved.is_dir() else saved.parent
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        result = json.loads((folder / RESULT_FILE).read_bytes())
        if result["model_sha256"] == predictor.sha256:
            origin = Origin.from_result(result)
            # Up to format 3, only the result had the targets.
            aims = origin.aims if predictor.aims == Aims() else predictor.aims
            return replace(predictor, aims=aims), origin
    return predictor, Origin()


def _require_empty(folder: Path) -> None:
    """Apart from what a process that was killed at its very start may leave."""
    if (folder / JOURNAL_FILE).exists():
        raise InputError(
            f"{folder} holds an unfinished run. Go on with `collab-pac run --resume {folder}`, or "
            "choose a new --out."
        )
    if any(path.name != _LOCK and path.suffix != ".partial" for path in folder.iterdir()):
        raise InputError(f"{folder} is not empty, and a run never overwrites. Choose a new --out.")


def write(path: Path, text: str) -> None:
    with explained(f"Cannot write to {path.parent}", "Choose another --out."):
        write_atomically(path, text)
