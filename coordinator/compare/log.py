"""A sweep's folder keeps each trial as it finishes, so the same command can go on from there."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from collab_core.base.errors import InputError
from collab_core.cli.output import warn
from collab_core.simulation.spec import Tables
from coordinator.compare.trials import KEY, Record, Sweep

FORMAT = 1
_FILE = "sweep.jsonl"


class SweepLog:
    """The first line says what is being compared. Each later line is a finished trial."""

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        self._path = folder / _FILE
        self._header = _header(sweep)
        self.finished: dict[tuple[object, ...], Record] = {}
        try:
            if self._path.exists():
                self._read()
            elif folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder} is not empty, and holds no sweep. Choose a new --out.")
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {error.strerror}. Check --out.") from None

    def add(self, record: Record) -> None:
        try:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(json.dumps(self._header))
            # The newline comes first, so a line that a crash cut short spoils no other.
            with self._path.open("a") as file:
                file.write("\n" + json.dumps(record))
        except OSError as error:
            raise InputError(f"Cannot write {self._path}: {error.strerror}. Check --out.") from None
        self._remember(record)

    def _read(self) -> None:
        header, *records = [_parse(line) for line in self._path.read_bytes().split(b"\n")]
        differences = [key for key, value in self._header.items() if header.get(key) != value]
        if changed := [key for key in differences if key != "version"]:
            raise InputError(
                f"{self._path.parent} holds another sweep, which differs in {', '.join(changed)}. "
                "Repeat its command to go on with it, or choose a new --out."
            )
        if differences:
            warn(f"The trials in {self._path.parent} are from version {header.get('version')}.")
        for record in filter(None, records):
            self._remember(record)

    def _remember(self, record: Record) -> None:
        self.finished[tuple(record[field] for field in KEY)] = record


def _parse(line: bytes) -> Record:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}


def _header(sweep: Sweep) -> Record:
    """Each trial's key covers the rest. What format 1 began without is None unless it is set."""
    source, shared = sweep.sources[0], sweep.shared
    described = asdict(source)
    if isinstance(source, Tables):
        paths = map(Path, described.pop("paths"))
        described["tables"] = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in paths}
        described["options"] = source.options.as_json() or None
    else:
        del described["players"], described["epsilon"]
    settings = ("delta", "learner", "budget", "max_miss_rate", "max_false_alarm_rate", "positive")
    return {
        "format": FORMAT,
        "version": version("collab-pac"),
        **described,
        **{name: getattr(shared, name) for name in settings},
        "match_case": shared.match_case or None,
        "constants": sweep.constants,
        "share": sweep.share,
        "holdout": sweep.holdout,
    }
