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
from collab_core.data.rows import Ints, Measured
from collab_core.site.streams import TableStream
from collab_core.tables.amounts import amount_column
from collab_core.tables.dated import time_column
from collab_core.tables.labelled import Reading, labelled, to_fix
from collab_core.tables.options import ReadOptions
from collab_core.tables.people.identity import identities
from collab_core.tables.reader import Table
from collab_core.tables.waiting import with_waiting_rows
from collab_core.tables.worklist import form_for, require_ids
from player_node.state.loader import Fixing, Loaded, UnusableTableError, given_job
from player_node.state.old.format1 import rows_as_first_read
from player_node.state.store import NodeState, Recognition, state_to_read


def _tell(line: Mapping[str, object]) -> None:
    print(json.dumps(line), flush=True)


def recognition_of(state: NodeState) -> Recognition:
    return replace(state.recognition, classes=state.labels.classes(), fixed=state.fixed_reading)


def loaded_from(
    table: Table, label: str | None, ledger: Recognition, fixing: Fixing | None, on_demand: bool
) -> Loaded:
    if lost := [name for name in ledger.columns if table.columns.find(name) is None]:
        raise UnusableTableError(
            f"The ledger knows rows by {listing(map(repr, lost))}, which {table.name} lacks, so it "
            "could not tell which were used. Export such a column again (--drop keeps it at home), "
            "or give it its old name with --rename. A new --state would forget all that has left.",
            lost,
        )
    if on_demand:
        require_ids(table)
    read = partial(
        labelled, table, label, seed=ledger.seed, private=bool(fixing), on_demand=on_demand
    )
    fixed = ledger.fixed if fixing and not fixing.renew else None
    reading = read(fixed=fixed)
    if fixing:
        fixed = to_fix(table, reading, fixing.min_batch)
        reading = reading if reading.fixed else read(fixed=fixed)
        if 0 < fixed.fewest < fixing.min_batch:
            table.warn(
                f"The layout was fixed with --min-batch {fixed.fewest}, and still has what so few "
                f"rows show. To apply --min-batch {fixing.min_batch}, add --renew-layout once."
            )
        if on_demand and fixed.amounts and not np.ptp(fixed.amounts.format.range or 0):
            raise InputError(
                f"{table.name}: too few rows have their {fixed.amounts.name!r} so far to show its "
                "range. Give it in a --codebook, as range = [0, 100]."
            )
        if (
            on_demand
            and len(fixed.classes) < 2
            and amount_column(table, fixed.label) != fixed.label
        ):
            raise InputError(
                f"{table.name}: fewer than two classes have {fixing.min_batch} labels so far, and "
                "a rarer one may not leave. List them in a --codebook, under [label], as "
                'classes = ["yes", "no"].'
            )
    reading, waiting = with_waiting_rows(table, reading, ledger.seed)
    features = reading.labelled.features
    labels = [] if on_demand else [reading.label]  # a row stays itself when it gets its label
    inputs = [*features.numeric, *features.categorical, *filter(None, [time_column(table)])]
    names = ledger.columns or sorted([*inputs, *labels])
    columns = list(filter(None, map(table.columns.find, names)))
    return Loaded(
        reading.labelled,
        reading.label,
        reading.traits,
        names,
        *identities(table, reading, columns, ledger.seed, ledger.fingerprints, ledger.markers),
        reading.ids,
        reading.chosen,
        waiting,
        _first_rows(table, reading, ledger),
        sorted({*ledger.markers, *(marker.text for marker in table.markers.own)}),
        reading.stated_classes,
        form_for(table, reading, ledger.classes) if on_demand else None,
        fixed,
        reading.copies_are_one,
        None if reading.days is None else reading.days[reading.kept].astype(np.int32),
    )


def _send(table: Loaded) -> None:
    features, labels = table.rows.features, table.rows.labels
    coded = [labels, *features.categorical.values()]
    arrays: list[NDArray[Any]] = [
        features.numbers,
        np.array([column.codes for column in coded], np.int32),
        labels.amounts if isinstance(labels, Measured) else np.zeros(0),
        *(table.fingerprints, table.unlabelled, table.ids),
        *(table.chosen, table.waiting, table.first_rows),
        *([] if table.days is None else [table.days]),
    ]
    header = {
        "label": table.label,
        "measured": [labels.usual, labels.is_number] if isinstance(labels, Measured) else None,
        "numeric": features.numeric,
        "categorical": list(features.categorical),
        "levels": [column.levels for column in coded],
        "traits": table.traits.to_json(),
        "columns": table.columns,
        "classes": table.stated_classes,
        "fixed": table.fixed and table.fixed.to_json(),
        "copies_are_one": table.copies_are_one,
        "form": table.form and asdict(table.form),
        "markers": table.markers,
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

    @cache  # a first start reads the table twice
    def warn(warning: str) -> None:
        _tell({"warning": warning})

    try:
        with state_to_read(Path(folder)) as state:
            ledger = recognition_of(state)
        table = Table.read(location, warn, ReadOptions.from_options(options), [label])
        _send(loaded_from(table, label, ledger, fixing and Fixing(*fixing), on_demand))
    except InputError as error:
        lacking = error.lacking if isinstance(error, UnusableTableError) else []
        _tell({"error": str(error), "lacking": lacking})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _main()
