"""Ledgers of format 3: their Laplace noise, their backups, and the coordinators that they knew."""

import ast
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from collab_core.site.ledger import Entry
from collab_core.site.release.noise import rho_within


def in_rho(note: dict[str, Any], database: sqlite3.Connection, time: str) -> dict[str, Any]:
    """A test with Laplace noise took its rows' whole budget. They stay spent if it is raised."""
    if note.get("mechanism") != "laplace":
        return note
    budgets = "SELECT dp_epsilon, dp_delta FROM privacy ORDER BY time > ?, rowid DESC"
    dp_epsilon, dp_delta = database.execute(budgets, [time]).fetchone()
    return {"cost": min(note["cost"] ** 2 / 2, rho_within(dp_epsilon, dp_delta)), "forfeits": True}


def is_backup(database: sqlite3.Connection, count_of_writes: Path) -> bool:
    """Nothing marked one. But it has that count, and lacks the log that a served ledger has."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (journal,) = database.execute("PRAGMA journal_mode").fetchone()
    return bool(version == 3 and count_of_writes.exists() and journal != "wal")


def coordinators_in(entries: Iterable[Entry]) -> list[str]:
    """No coordinator was pinned, so it is the first that made a request."""
    callers = (entry.who.partition(" ") for entry in entries)
    return [ast.literal_eval(name) for role, _, name in callers if role == "coordinator"][:1]
