"""A checksum of all that a ledger holds, since SQLite does not notice a changed value.

It is the sum of a hash for each row of every table, and one for the schema. Triggers keep
it up to date within each transaction, so a new table is covered with no further code.
"""

import hashlib
import sqlite3

_MODULUS = 2**62  # two such numbers add up without overflow in SQLite


def renew(database: sqlite3.Connection) -> None:
    """After a change of schema, within the caller's transaction."""
    database.execute("UPDATE seal SET checksum = ?", [_checksum(database)])
    follow(database)


def follow(database: sqlite3.Connection) -> None:
    """Keep the checksum true to whatever this connection writes."""
    database.create_function("row_hash", -1, _row_hash, deterministic=True)
    database.execute("PRAGMA recursive_triggers = ON")  # or REPLACE would delete rows unseen
    for table in _tables(database):
        columns = [column[1] for column in database.execute(f'PRAGMA table_info("{table}")')]
        new, old = (
            f"row_hash('{table}', " + ", ".join(f'{row}."{name}"' for name in columns) + ")"
            for row in ("NEW", "OLD")
        )
        changes = {"INSERT": f"+ {new}", "DELETE": f"- {old}", "UPDATE": f"+ {new} - {old}"}
        for event, change in changes.items():
            trigger = f'"seal {table} {event}"'
            database.execute(f"DROP TRIGGER IF EXISTS {trigger}")
            database.execute(
                f'CREATE TEMP TRIGGER {trigger} AFTER {event} ON main."{table}" '
                f"BEGIN UPDATE seal SET checksum = (checksum {change}) & {_MODULUS - 1}; END"
            )


def is_present(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'seal'").fetchone())


def is_intact(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT checksum FROM seal").fetchall() == [(_checksum(database),)]


def _checksum(database: sqlite3.Connection) -> int:
    total = _row_hash(*database.execute("PRAGMA user_version").fetchone())
    for table, definition in _tables(database).items():
        total += _row_hash(definition)
        total += sum(_row_hash(table, *row) for row in database.execute(f'SELECT * FROM "{table}"'))
    return total % _MODULUS


def _tables(database: sqlite3.Connection) -> dict[str, str]:
    return dict(
        database.execute(
            "SELECT name, sql FROM sqlite_master "
            "WHERE type = 'table' AND name != 'seal' AND name NOT LIKE 'sqlite%'"
        )
    )


def _row_hash(*values: object) -> int:
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # SQLite may hand over 4.0 as 4
        content = value if isinstance(value, bytes) else str(value).encode()
        digest.update(f"{type(value).__name__} {len(content)} ".encode())
        digest.update(content)
    return int.from_bytes(digest.digest()) % _MODULUS
