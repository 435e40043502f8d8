"""The ledger's table of requests, to and from its entries."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from collab_core.data.rows import Ints
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Store
from player_node.state.database import Database
from player_node.state.old.format3 import in_rho
from player_node.state.witness import Witness

# A fit asks about one span hundreds of times. Its rows are stored with the first of those entries.
_AS_BEFORE = b""


class RequestLog(Store):
    """`first_stream_id` is that of the entries of format 1, which name none."""

    def __init__(self, database: Database, first_stream_id: str, witness: Witness) -> None:
        self._database, self._connection = database, database.connection
        self._first_stream_id, self._witness = first_stream_id, witness
        self._placed: set[tuple[str, str, range]] = set()  # spans whose rows are stored

    def history(self) -> list[tuple[str, Entry]]:
        """Every request that touched rows, with its time, oldest first."""
        return [(time, entry) for _, time, entry in self._read()]

    def append(self, entry: Entry) -> None:
        with self._database.writing():
            self.insert(entry)
        if entry.action.is_query and entry.placed is not None:
            self._placed.add(_span_of(entry))
        self._witness.note(entry)

    def rewrite(self, run_id: str, entries: Sequence[Entry]) -> None:
        kept = {entry: entry for entry in entries}
        with self._database.writing():
            for row_id, _, stored in self._read(run_id):
                if stored not in kept:
                    self._connection.execute("DELETE FROM requests WHERE rowid = ?", [row_id])
                elif stored.who == kept[stored].who:
                    self._connection.execute(
                        "UPDATE requests SET note = ?, reply = NULL WHERE rowid = ?",
                        [_note_of(kept[stored]), row_id],
                    )
            self.insert(entries[-1])
        self._witness.note(entries[-1])
        self._database.shrink()

    def insert(self, entry: Entry) -> None:
        """Within the caller's transaction."""
        placed = None if entry.placed is None else entry.placed.astype("<i8").tobytes()
        is_as_before = entry.action.is_query and _span_of(entry) in self._placed
        values = [
            datetime.now(UTC).isoformat(timespec="seconds"),
            entry.run_id,
            entry.action,
            entry.span.start,
            entry.span.stop,
            entry.model_sha256,
            entry.stream_id,
            entry.who,
            entry.detail,
            _AS_BEFORE if is_as_before else placed,
            _note_of(entry),
            entry.reply or None,
        ]
        self._connection.execute(f"INSERT INTO requests VALUES (?{', ?' * 11})", values)

    def insert_forfeit(self, stream_id: str, rows: Ints) -> None:
        """These new rows count as touched and spent. Within the caller's transaction."""
        forfeit = Entry("", Action.FORFEIT, range(0), stream_id=stream_id)
        self.insert(replace(forfeit, placed=rows, note={"forfeits": True}))

    def delete_forfeit(self, stream_id: str) -> None:
        """Within the caller's transaction."""
        self._connection.execute(
            "DELETE FROM requests WHERE action = ? AND stream_id = ?", [Action.FORFEIT, stream_id]
        )

    def delete_last_restoration(self) -> None:
        """Within the caller's transaction."""
        self._connection.execute(
            "DELETE FROM requests WHERE rowid = (SELECT max(rowid) FROM requests WHERE action = ?)",
            [Action.RESTORE],
        )

    def _read(self, run_id: str | None = None) -> list[tuple[int, str, Entry]]:
        latest: dict[tuple[str, str, range], Ints] = {}
        found, query = [], "SELECT rowid, * FROM requests WHERE run_id = coalesce(?, run_id)"
        for row in self._connection.execute(f"{query} ORDER BY rowid", [run_id]).fetchall():
            row_id, time, run, action, start, stop, model, *later = row
            defaults = [self._first_stream_id, "", "", None, None, None]  # for an earlier format
            stream_id, who, detail, blob, note, reply = later + defaults[len(later) :]
            placed = None if blob is None else np.frombuffer(blob, "<i8")
            entry = Entry(run, Action(action), range(start, stop), model, stream_id, who, detail)
            if entry.action.is_query and placed is not None:
                if blob != _AS_BEFORE or not entry.span:
                    latest[_span_of(entry)] = placed
                placed = latest[_span_of(entry)]
            note = in_rho(json.loads(note or "{}"), self._connection, time)
            found.append(
                (row_id, time, replace(entry, placed=placed, note=note, reply=reply or b""))
            )
        return found


def _span_of(entry: Entry) -> tuple[str, str, range]:
    return entry.run_id, entry.stream_id, entry.span


def _note_of(entry: Entry) -> str | None:
    return json.dumps(entry.note) if entry.note else None
