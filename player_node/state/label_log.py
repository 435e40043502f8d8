"""The ledger's record of every label that was asked for, and of every answer. It only grows."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from collab_core.data.worklist_form import IMPOSSIBLE, id_key
from player_node.state.database import Database, explaining
from player_node.state.schema import FIRST_SEALED

FROM_TABLE = ""  # as the source of a label


class Asked(NamedTuple):
    run_id: str
    position: int
    worklist: int
    id: str


class Answer(NamedTuple):
    id: str
    label: str  # or IMPOSSIBLE
    source: str  # a worklist's file name
    changes_used: bool  # it replaces a label that a run had used


class LabelLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def asked(self) -> list[Asked]:
        return [Asked(*row) for row in self._rows("asked")]

    def answers(self) -> list[Answer]:
        """Oldest first. An id's last one counts."""
        return [Answer(*row) for row in self._rows("labels")]

    def latest(self) -> dict[str, Answer]:
        return {id_key(answer.id): answer for answer in self.answers()}

    def classes(self) -> list[str]:
        return sorted({answer.label for answer in self.latest().values()} - {IMPOSSIBLE})

    def add_asked(self, rows: Iterable[Asked]) -> None:
        self._add("asked", rows)

    def add_answers(self, rows: Iterable[Answer]) -> None:
        self._add("labels", rows)

    def _rows(self, table: str) -> list[Any]:
        connection = self._database.connection
        if connection.execute("PRAGMA user_version").fetchone()[0] < FIRST_SEALED:
            return []
        return [row[1:] for row in connection.execute(f"SELECT * FROM {table} ORDER BY rowid")]

    def _add(self, table: str, rows: Iterable[Asked | Answer]) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        if stamped := [(now, *row) for row in rows]:
            with explaining(self._database.folder), self._database.writing():
                self._database.connection.executemany(
                    f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", stamped
                )
