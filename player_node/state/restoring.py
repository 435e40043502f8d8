"""What a ledger does once it is known to be a restored backup.

It has forgotten every run since the backup was made. So at its first start it writes off all that
those runs could have used: its rows count as touched and spent, and its caps as used up. Later
exports' new rows are written off too, until the owner declares some to be new people.

An owner who knows that nothing ran can vouch for the backup instead, and results then say so.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from collab_core.protocol.policy import Policy
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Ledger

VOUCHED = Entry("", Action.RESTORE, range(0), detail="vouched")


def write_off(
    before: Ledger, caps: Policy, known_rows: int, tables_so_far: int, lost: Sequence[str]
) -> Entry:
    """The entry that stands for the forgotten runs, of which some may be known to be `lost`."""
    most_released = known_rows if caps.max_released is None else caps.max_released
    note = {
        "forfeits": True,
        "released": max(0, most_released - before.released_count),
        "queries": max(0, (caps.max_queries or 0) - before.queries),
        "tables": tables_so_far,
        "lost": list(lost),
    }
    return Entry("", Action.RESTORE, range(0), placed=np.arange(known_rows), note=note)


def is_write_off(entry: Entry) -> bool:
    return entry.action is Action.RESTORE and entry != VOUCHED


def distrusts_new_rows(entries: Sequence[Entry], tables: Sequence[dict[str, Any]]) -> bool:
    """Whether a forgotten run may have had a later export than any that the ledger knows."""
    return any(
        not any(served["new_people"] for served in tables[entry.note["tables"] :])
        for entry in filter(is_write_off, entries)
    )


def explanation(folder: Path) -> str:
    return (
        f"{folder} was restored from a backup, and knows no run since. To be safe, all its rows "
        "count as touched, their privacy as spent, and its caps as used up. If no run was made "
        f"after the backup, stop the node and say so with `collab-node vouch --state {folder}`. "
        "Otherwise raise the caps if you wish, and serve people who arrive from now on with "
        "--new-people."
    )
