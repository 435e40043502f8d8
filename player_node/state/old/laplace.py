"""Tests in ledgers of format 3, which had Laplace noise and whose cost is in dp-epsilon."""

import sqlite3
from typing import Any

from collab_core.site.release.noise import rho_within


def in_rho(note: dict[str, Any], database: sqlite3.Connection, time: str) -> dict[str, Any]:
    """Such a test took its rows' whole budget. They stay spent, even if the budget is raised."""
    if note.get("mechanism") != "laplace":
        return note
    budgets = "SELECT dp_epsilon, dp_delta FROM privacy ORDER BY time > ?, rowid DESC"
    dp_epsilon, dp_delta = database.execute(budgets, [time]).fetchone()
    return {"cost": min(note["cost"] ** 2 / 2, rho_within(dp_epsilon, dp_delta)), "forfeits": True}
