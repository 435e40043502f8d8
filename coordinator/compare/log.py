"""A sweep's folder keeps each trial as it finishes, so the same command can go on from there."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from collab_core.base.errors import InputError, explained
from collab_core.cli.output import warn
from collab_core.protocol.policy import ShareLevel
from collab_core.simulation.spec import SiteOptions, Tables
from collab_core.tables.codebook.codebook import read_codebook
from collab_core.tables.sources.sources import open_source
from coordinator.compare.trials import KEY, Record, Sweep
from coordinator.options.settings import InputOptions, Settings, StudyOptions

_NOT_IN_A_SWEEP = (
    "recalibrate",
    "unseen",
    "fresh",
    *StudyOptions.options(),
    *InputOptions.options(),
)

FORMAT = 1
_FILE = "sweep.jsonl"


class SweepLog:
    """sweep.jsonl: a line that says what is being compared, then one for each finished trial."""

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        self._path = folder / _FILE
        self._header = _header(sweep)
        self.finished: dict[tuple[object, ...], Record] = {}
        with explained(f"Cannot use {folder}", "Check --out."):
            if self._path.exists():
                self._read()
            elif folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder} is not empty, and holds no sweep. Choose a new --out.")

    def add(self, record: Record) -> None:
        with explained(f"Cannot write {self._path}", "Check --out."):
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(json.dumps(self._header))
            # The newline comes first, so a line that a crash cut short spoils no other.
            with self._path.open("a") as file:
                file.write("\n" + json.dumps(record))
        self._remember(record)

    def _read(self) -> None:
        header, *records = [_parse(line) for line in self._path.read_bytes().split(b"\n")]
        if "exact_sums" not in header and header.get("share", ShareLevel.ROWS) != ShareLevel.ROWS:
            self._require_same_noise(header)
            header["exact_sums"] = True
        # An option that came after the sweep began was at its default.
        declared = (Settings.options() | SiteOptions.options()).items()
        header |= {
            name: option.default
            for name, option in declared
            if header.get(name) is None and option.default != ()
        }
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

    def _require_same_noise(self, header: Record) -> None:
        """Up to 0.4, sums were exact unless --dp-epsilon was given, and its noise was another."""
        held = f"{self._path.parent} holds a sweep from version {header.get('version')}"
        if header.get("dp_epsilon"):
            raise InputError(f"{held}, whose noise was of another kind. Choose a new --out.")
        if not self._header["exact_sums"]:
            raise InputError(
                f"{held}, whose sums had no noise. Add --exact-sums to go on with it, or choose a "
                "new --out."
            )

    def _remember(self, record: Record) -> None:
        self.finished[tuple(record[field] for field in KEY)] = record


def _parse(line: bytes) -> Record:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}


def _header(sweep: Sweep) -> Record:
    """All that a trial depends on, apart from what its key covers."""
    spec, source = sweep.specs[0], sweep.specs[0].source
    described = asdict(source) | asdict(sweep.shared) | {"constants": sweep.constants}
    described |= {name: getattr(spec, name) for name in SiteOptions.options()}
    if isinstance(source, Tables):
        del described["locations"]
        tables = map(open_source, source.locations)
        described["tables"] = dict(table.fingerprint(source.options) for table in tables)
        described["options"] = source.options.as_options() or None
        if source.options.codebook:
            described["codebook"] = read_codebook(source.options.codebook).digest
    for name in _NOT_IN_A_SWEEP:
        del described[name]
    described["subgroup"] = list(sweep.shared.subgroup) or None
    shared = {name: value for name, value in described.items() if name not in KEY}
    return {"format": FORMAT, "version": version("collab-pac"), **shared}
