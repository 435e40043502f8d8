"""Rows that still wait for their labels. No run has them, but a monitor watches their inputs."""

from dataclasses import replace

import numpy as np

from collab_core.data.rows import Coded, Features, Ints, Rows
from collab_core.data.traits import Caveat
from collab_core.tables.cells.cells import coded
from collab_core.tables.fixed import fixed_columns
from collab_core.tables.labelled import Reading, to_fix
from collab_core.tables.people.fingerprints import id_fingerprints
from collab_core.tables.reader import Table


def with_waiting_rows(table: Table, reading: Reading, seed: int) -> tuple[Reading, Ints]:
    """The reading with those rows too, in the table's order, and which of its rows they are.

    They are read as the labelled rows were, and so change nothing of how those are read.
    """
    places = reading.caveats.get(Caveat.NO_LABEL, reading.kept[:0])
    if reading.days is not None:
        places = places[~np.isnan(reading.days[places])]
    ids = np.zeros(len(places), dtype=np.uint64)
    if reading.id_column and len(places):
        ids = id_fingerprints(coded(table.cells(places).text(reading.id_column)), seed)
        firsts = np.unique(ids, return_index=True)[1]
        of_new_people = np.sort(firsts[~np.isin(ids[firsts], np.append(reading.ids, np.uint64(0)))])
        places, ids = places[of_new_people], ids[of_new_people]
    if not len(places):
        return reading, places

    kept = np.append(reading.kept, places)
    order = np.argsort(kept)
    now = np.argsort(order)
    whole = replace(
        reading,
        labelled=_joined(reading.labelled, _features(table, reading, places))[order],
        kept=kept[order],
        ids=np.append(reading.ids, ids)[order],
        chosen=now[reading.chosen],
    )
    return whole, now[len(reading.kept) :]


def _features(table: Table, reading: Reading, places: Ints) -> Features:
    cells = replace(table.cells(places), warn=lambda _: None)
    columns = fixed_columns(table, cells, to_fix(table, reading, 1), reading.traits.formats)
    return Features.from_columns(columns, len(places))


def _joined(rows: Rows, more: Features) -> Rows:
    own = rows.features
    numbers = np.vstack([own.numbers, more.as_numbers(own.numeric)])
    texts = {n: Coded.concat([cells, more.as_coded(n)]) for n, cells in own.categorical.items()}
    return Rows(Features(own.numeric, numbers, texts), rows.labels.padded(len(more)))
