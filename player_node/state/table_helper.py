"""The process that reads a node's table: lines of JSON on its output, and then raw arrays."""

import contextlib
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError, listing
from collab_core.data.rows import Ints
from collab_core.site.streams import TableStream
from collab_core.tables.labelled import Reading, labelled, to_fix
from collab_core.tables.options import ReadOptions
from collab_core.tables.people.identity import identities
from collab_core.tables.reader import Table
from collab_core.tables.worklist import form_for
from player_node.state.loader import Fixing, given_job
from player_node.state.old.format1 import rows_as_first_read
from player_node.state.store import Recognition, state_to_read


def _tell(line: Mapping[str, object]) -> None:
    print(json.dumps(line), flush=True)


def _send(
    location: str,
    label: str | None,
    options: ReadOptions,
    ledger: Recognition,
    fixing: Fixing | None,
    on_demand: bool,
) -> None:
    @cache  # a first start reads the table twice
    def warn(warning: str) -> None:
        _tell({"warning": warning})

    table = Table.read(location, warn, options, [label])
    if lost := [repr(name) for name in ledger.columns if table.columns.find(name) is None]:
        raise InputError(
            f"The ledger knows rows by {listing(lost)}, which {table.name} lacks, so it could not "
            "tell which were used. Export such a column again (--drop keeps it at home), or "
            "give it its old name with --rename. A new --state would forget all that has left."
        )
    read = partial(
        labelled, table, label, seed=ledger.seed, private=bool(fixing), on_demand=on_demand
    )
    fixed = ledger.fixed if fixing and not fixing.renew else None
    reading = read(fixed=fixed)
    if fixing:
        fixed = to_fix(table, reading, fixing.min_batch)
        reading = reading if reading.fixed else read(fixed=fixed)
        if 0 < fixed.fewest < fixing.min_batch:
            warn(
                f"The layout was fixed with --min-batch {fixed.fewest}, and still has what so few "
                f"rows show. To apply --min-batch {fixing.min_batch}, add --renew-layout once."
            )
        if on_demand and len(fixed.classes) < 2:
            raise InputError(
                f"{table.name}: fewer than two classes have {fixing.min_batch} labels so far, and "
                "a rarer one may not leave. List them in a --codebook, under [label], as "
                'classes = ["yes", "no"].'
            )
    features = reading.labelled.features
    labels = [] if on_demand else [reading.label]  # a row stays itself when it gets its label
    names = ledger.columns or sorted([*features.numeric, *features.categorical, *labels])
    coded = [reading.labelled.labels, *features.categorical.values()]
    columns = list(filter(None, map(table.columns.find, names)))
    fingerprints = identities(
        table, reading, columns, ledger.seed, ledger.fingerprints, ledger.markers
    )
    arrays: list[NDArray[Any]] = [
        features.numbers,
        np.array([column.codes for column in coded], np.int32),
        fingerprints,
        reading.ids,
        reading.chosen,
        _first_rows(table, reading, ledger),
    ]
    header = {
        "label": reading.label,
        "numeric": features.numeric,
        "categorical": list(features.categorical),
        "levels": [column.levels for column in coded],
        "traits": reading.traits.to_json(),
        "columns": names,
        "classes": reading.stated_classes,
        "fixed": fixed and fixed.to_json(),
        "copies_are_one": reading.copies_are_one,
        "form": asdict(form_for(table, reading, ledger.classes)) if on_demand else None,
        "markers": sorted({*ledger.markers, *(marker.text for marker in table.markers.own)}),
        "arrays": [(array.shape, array.dtype.str) for array in arrays],
    }
    _tell(header)
    for array in arrays:
        sys.stdout.buffer.write(array.tobytes())


def _first_rows(table: Table, reading: Reading, ledger: Recognition) -> Ints:
    if not ledger.first_stream_id:
        return np.zeros(0, dtype=np.int64)
    frame = table.sheet.frame
    label = table.columns.in_file[reading.label]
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
    location, label, options, folder, fixing, on_demand = given_job()
    try:
        with state_to_read(Path(folder)) as state:
            ledger = replace(
                state.recognition, classes=state.labels.classes(), fixed=state.fixed_reading
            )
        _send(
            location,
            label,
            ReadOptions.from_options(options),
            ledger,
            fixing and Fixing(*fixing),
            on_demand,
        )
    except InputError as error:
        _tell({"error": str(error)})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _main()
