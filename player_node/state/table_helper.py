"""The process that reads a node's table: lines of JSON on its output, and then raw arrays."""

import contextlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError, listing
from collab_core.data.rows import Ints
from collab_core.tables.options import ReadOptions

if TYPE_CHECKING:
    from collab_core.tables.reader import Reading, Table

JOB = "COLLAB_NODE_JOB"  # it holds the secret seed, which a command line would show to everyone


@dataclass(frozen=True)
class Recognition:
    """How a ledger knows rows."""

    seed: int
    columns: Sequence[str] = ()  # those that its fingerprints cover, once it has any
    first_stream_id: str = ""  # for a ledger of format 1, which has no fingerprints


def _tell(line: Mapping[str, object]) -> None:
    print(json.dumps(line), flush=True)


def _send(location: str, label: str, options: ReadOptions, ledger: Recognition) -> None:
    from collab_core.tables.reader import Table

    table = Table.read(location, lambda warning: _tell({"warning": warning}), options, [label])
    reading = table.labelled(label, seed=ledger.seed)
    features = reading.labelled.features
    names = ledger.columns or sorted([*features.numeric, *features.categorical, reading.label])
    found = {name: table.columns.find_now_or_before(name) for name in names}
    if lost := [repr(name) for name, now in found.items() if now is None]:
        raise InputError(
            f"The ledger knows rows by {listing(lost)}, which {table.name} lacks, so it could not "
            "tell which were used. Export such a column again (--drop keeps it at home), or "
            "give it its old name with --rename. A new --state would forget all that has left."
        )
    coded = [reading.labelled.labels, *features.categorical.values()]
    arrays: list[NDArray[Any]] = [
        features.numbers,
        np.array([column.codes for column in coded], np.int32),
        table.fingerprints(reading, list(filter(None, found.values())), ledger.seed),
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
    _tell(header)
    for array in arrays:
        sys.stdout.buffer.write(array.tobytes())


def _first_rows(table: "Table", reading: "Reading", ledger: Recognition) -> Ints:
    if not ledger.first_stream_id:
        return np.zeros(0, dtype=np.int64)
    from collab_core.site.streams import TableStream
    from player_node.state.format1 import rows_as_first_read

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
    location, label, options, ledger = json.loads(os.environ[JOB])
    try:
        _send(location, label, ReadOptions.from_options(options), Recognition(**ledger))
    except InputError as error:
        _tell({"error": str(error)})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _main()
