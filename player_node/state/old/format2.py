"""Ledgers of format 2, which could take a new person for a touched row that looked alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from collab_core.data.bitsets import mask_of
from collab_core.site.ledger import Entry, Ledger
from player_node.state.doubt import Doubt
from player_node.state.known_rows import KnownRows, may_be_look_alikes


def doubt_of(
    tables: Sequence[Mapping[str, Any]], entries: Sequence[Entry], known: KnownRows, stream_id: str
) -> Doubt:
    """Works out whether that may have happened when its last table, `stream_id`, came in."""
    earlier = Ledger(entry for entry in entries if not entry.stream_id.startswith(stream_id))
    touched, current = mask_of(earlier.touched, len(known)), known.is_current
    was_there = ~current | touched
    took_look_alikes = may_be_look_alikes(
        known.fingerprints[was_there],
        touched[was_there],
        matched=current[was_there],
        by_value=(current & (known.ids == 0))[was_there],
        rows=int(current.sum()),
        strangers=max((served["new_rows"] for served in tables[1:]), default=0),
    )
    is_unsafe = took_look_alikes or any(served["doubtful"] for served in tables)
    return Doubt.LOOK_ALIKES_KEPT_MATCHED if is_unsafe else Doubt.NONE
