"""The ledger's record of its rows: a line for each export, which later ones leave as it is.

Only a change to one of its own rows rewrites a line, as when a label arrives or a row leaves.
"""

import sqlite3

import numpy as np

from player_node.state.known_rows import Export, KnownRows

_TYPES = {
    "keys": "<f8",
    "fingerprints": "<u8",
    "unlabelled": "<u8",
    "ids": "<u8",
    "places": "<i8",
    "arrivals": "<i4",
    "cohorts": "<i4",
}


def read_rows(database: sqlite3.Connection) -> KnownRows:
    times, *blobs = zip(*database.execute("SELECT * FROM cohorts ORDER BY rowid"), strict=True)
    arrays = {
        name: np.frombuffer(b"".join(parts), form)
        for (name, form), parts in zip(_TYPES.items(), blobs, strict=True)
    }
    stops = np.cumsum([len(keys) // 8 for keys in blobs[0]]).tolist()
    return KnownRows(**arrays, exports=tuple(map(Export, times, stops)))


def write_rows(database: sqlite3.Connection, known: KnownRows) -> None:
    """Within the caller's transaction."""
    stored, start = database.execute("SELECT * FROM cohorts ORDER BY rowid").fetchall(), 0
    database.execute(
        "DELETE FROM cohorts WHERE rowid NOT IN (SELECT rowid FROM cohorts ORDER BY rowid LIMIT ?)",
        [len(known.exports)],
    )
    row_ids = [row_id for (row_id,) in database.execute("SELECT rowid FROM cohorts ORDER BY rowid")]
    for i, (time, stop) in enumerate(known.exports):
        blobs = (getattr(known, n)[start:stop].astype(form).tobytes() for n, form in _TYPES.items())
        line, start = (time, *blobs), stop
        if i >= len(stored):
            database.execute(f"INSERT INTO cohorts VALUES (?{', ?' * len(_TYPES)})", line)
        elif line != stored[i]:
            columns = ", ".join(f"{name} = ?" for name in ("time", *_TYPES))
            database.execute(f"UPDATE cohorts SET {columns} WHERE rowid = ?", [*line, row_ids[i]])
