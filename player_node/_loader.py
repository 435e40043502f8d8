"""Reading the table in a process that then ends.

The table library takes more memory than all the rest of a node, and keeps what it has used. So a
helper reads the file and pipes back plain arrays, and the node that stays up never loads it.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from collab_core._data import Coded, Features, Ints, Prints, Rows, Traits
from collab_core._errors import CollabError, InputError, listing
from collab_core._streams import TableStream
from collab_core._tables.options import ReadOptions
from collab_core._terminal import warn

if TYPE_CHECKING:
    from collab_core._tables.reader import Reading, Table

_JOB = "COLLAB_NODE_JOB"  # it holds the secret seed, which a command line would show to everyone


@dataclass(frozen=True)
class Recognition:
    """How a ledger knows rows."""

    seed: int
    columns: Sequence[str] = ()  # those that its fingerprints cover, once it has any
    first_stream_id: str = ""  # for a ledger of format 1, which has no fingerprints


@dataclass(frozen=True)
class Loaded:
    """The labelled rows in the file's order, with a fingerprint and an id for each."""

    rows: Rows
    label: str
    traits: Traits
    columns: Sequence[str]  # that the fingerprints cover
    prints: Prints
    ids: Prints
    chosen: Ints  # one row a person
    first_rows: Ints  # for a ledger of format 1: where each of its rows is now, or -1


def load_table(table: Path, label: str, options: ReadOptions, ledger: Recognition) -> Loaded:
    job = json.dumps([str(table), label, options.as_json(), asdict(ledger)])
    command, environment = [sys.executable, "-P", "-m", __name__], os.environ | {_JOB: job}
    # Descriptors stay open, since the table may be one: /dev/stdin, or a shell's <(...).
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, close_fds=False, env=environment
    ) as helper:
        assert helper.stdout is not None
        header = json.loads(_read_line(helper.stdout))
        if "error" in header:
            raise InputError(header["error"])
        numbers, codes, *others = (_read_array(helper.stdout, *form) for form in header["arrays"])
    labels, *columns = map(Coded, map(tuple, header["levels"]), codes)
    categorical = dict(zip(header["categorical"], columns, strict=True))
    rows = Rows(Features(tuple(header["numeric"]), numbers, categorical), labels)
    traits = Traits(*map(frozenset, header["traits"]))
    return Loaded(rows, header["label"], traits, header["columns"], *others)


def _read_line(pipe: IO[bytes]) -> bytes:
    if not (line := pipe.readline()).endswith(b"\n"):
        raise _helper_died()
    return line


def _read_array(pipe: IO[bytes], shape: list[int], dtype: str) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if len(data := pipe.read(size)) < size:
        raise _helper_died()
    return np.frombuffer(data, dtype).reshape(shape)


def _helper_died() -> CollabError:
    return CollabError("Reading the table stopped short. Check that it fits in memory.")


def _send(path: Path, label: str, options: ReadOptions, ledger: Recognition) -> None:
    from collab_core._tables.reader import Table

    table = Table.read(path, warn, options, [label])
    reading = table.labelled(label, seed=ledger.seed)
    features = reading.labelled.features
    names = ledger.columns or sorted([*features.numeric, *features.categorical, reading.label])
    found = {name: table.columns.find_now_or_before(name) for name in names}
    if lost := [repr(name) for name, now in found.items() if now is None]:
        raise InputError(
            f"The ledger knows rows by {listing(lost)}, which {path} lacks, so it could not tell "
            "which were used. Export such a column again (--drop keeps it at home), or give it "
            "its old name with --rename. A new --state would forget all that has left."
        )
    coded = [reading.labelled.labels, *features.categorical.values()]
    arrays: list[NDArray[Any]] = [
        features.numbers,
        np.array([column.codes for column in coded], np.int32),
        table.prints(reading, list(filter(None, found.values())), ledger.seed),
        reading.ids,
        reading.chosen,
        _first_rows(table, reading, ledger),
    ]
    header = {
        "label": reading.label,
        "numeric": features.numeric,
        "categorical": list(features.categorical),
        "levels": [column.levels for column in coded],
        "traits": [sorted(names) for names in asdict(reading.traits).values()],
        "columns": names,
        "arrays": [(array.shape, array.dtype.str) for array in arrays],
    }
    print(json.dumps(header), flush=True)
    for array in arrays:
        sys.stdout.buffer.write(array.tobytes())


def _first_rows(table: "Table", reading: "Reading", ledger: Recognition) -> Ints:
    from collab_core._tables.first_ledger import rows_as_first_read

    if not ledger.first_stream_id:
        return np.zeros(0, dtype=np.int64)
    frame = table.sheet.frame
    label = frame.columns[list(table.columns.series).index(reading.label)]
    rows, kept = rows_as_first_read(frame, label)
    if TableStream(rows, label, ledger.seed).stream_id != ledger.first_stream_id:
        raise InputError(
            "The ledger is from an earlier version, which knew rows only by their place, and this "
            "is another table or has changed. Serve the table as it was, once: the ledger then "
            "learns its rows, and follows later changes."
        )
    now = np.full(len(table), -1)
    now[reading.kept] = np.arange(len(reading.kept))
    return now[kept]


def _main() -> None:
    path, label, options, ledger = json.loads(os.environ[_JOB])
    try:
        _send(Path(path), label, ReadOptions.from_json(options), Recognition(**ledger))
    except InputError as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _main()
