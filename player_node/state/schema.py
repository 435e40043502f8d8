"""The tables of ledger.sqlite, as the steps from each format to the next."""

import sqlite3
from contextlib import closing
from itertools import chain

from player_node.state import seal

_STEPS = [
    [
        "CREATE TABLE node (seed TEXT NOT NULL, stream_id TEXT NOT NULL)",
        "CREATE TABLE requests (time TEXT NOT NULL, run_id TEXT NOT NULL, action TEXT NOT NULL, "
        "start INTEGER NOT NULL, stop INTEGER NOT NULL, model_sha256 TEXT NOT NULL)",
    ],
    [
        *(
            f"ALTER TABLE requests ADD {column} TEXT NOT NULL DEFAULT ''"
            for column in ("stream_id", "who", "detail")
        ),
        "ALTER TABLE requests ADD placed BLOB",  # row numbers, where they are not start to stop
        "UPDATE requests SET stream_id = (SELECT stream_id FROM node)",
        "CREATE TABLE known (columns TEXT, keys BLOB, prints BLOB, ids BLOB, places BLOB)",
        "CREATE TABLE tables (time TEXT, stream_id TEXT, rows INT, new_rows INT, doubtful INT)",
        "CREATE TABLE caps (time TEXT, max_released INT, max_queries INT)",
        "CREATE TABLE refusals (time TEXT, who TEXT, method TEXT, reason TEXT)",
    ],
    [
        "CREATE TABLE seal (checksum INT, writes INT)",
        "INSERT INTO seal VALUES (0, 0)",
        "ALTER TABLE caps ADD min_batch INT",
        "ALTER TABLE tables ADD new_people INT NOT NULL DEFAULT 0",
        "ALTER TABLE known ADD markers TEXT",
        "ALTER TABLE requests ADD note TEXT",  # such as its cost, as JSON
        "ALTER TABLE requests ADD reply BLOB",  # where it has noise
        "CREATE TABLE privacy (time TEXT, dp_epsilon REAL, dp_delta REAL)",
        "CREATE TABLE asked (time TEXT, run_id TEXT, position INT, worklist INT, id TEXT)",
        "CREATE TABLE labels (time TEXT, id TEXT, label TEXT, source TEXT, changes_used INT)",
    ],
    [
        "CREATE TABLE layouts (time TEXT, reading TEXT)",  # a FixedReading, as JSON
        "CREATE TABLE coordinators (time TEXT, names TEXT)",  # that it answers, as JSON
        # How many touched rows have left, and may yet come back changed.
        "ALTER TABLE tables ADD unexplained INT NOT NULL DEFAULT 0",
    ],
    [
        # A line for each export, with the rows that it added. They replace those in `known`.
        "CREATE TABLE cohorts (time TEXT, keys BLOB, fingerprints BLOB, unlabelled BLOB, ids BLOB, "
        "places BLOB, arrivals BLOB, cohorts BLOB)",
        "ALTER TABLE known ADD digest TEXT",
        "CREATE TABLE reserves (time TEXT, share REAL)",
    ],
]
FORMAT = len(_STEPS)
FIRST_SEALED, FIRST_WITH_COHORTS = 3, 5


def migrate(database: sqlite3.Connection, found: int) -> None:
    """Within the caller's transaction. An empty file has format 0."""
    if found == FORMAT:
        return
    for step in _STEPS[found:]:
        for statement in step:
            database.execute(statement)
    database.execute(f"PRAGMA user_version = {FORMAT}")
    seal.renew(database)


def has_columns_of(database: sqlite3.Connection, found: int) -> bool:
    """Whether it has every table and column of that format."""
    columns = (
        "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
        "WHERE t.type = 'table'"
    )
    with closing(sqlite3.connect(":memory:")) as blank:
        for statement in chain(*_STEPS[:found]):
            blank.execute(statement)
        return set(blank.execute(columns)) <= set(database.execute(columns))
