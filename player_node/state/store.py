"""A node's state folder: its shuffle seed and its ledger, in SQLite."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from collab_core.base.errors import InputError, RefusalError, listing
from collab_core.data.bitsets import mask_of
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Fingerprints
from collab_core.protocol.policy import BLOCK, DP_DELTA, DP_EPSILON, Policy
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.budget import PrivacyBudget
from player_node.state import restoring, row_log
from player_node.state.database import (
    Database,
    explaining,
    opened_to_read,
    opened_to_write,
    unusable,
)
from player_node.state.doubt import Doubt
from player_node.state.known_rows import (
    KnownRows,
    as_first_shuffled,
)
from player_node.state.label_log import LabelLog
from player_node.state.loader import Loaded
from player_node.state.old import format2, format3, format4
from player_node.state.request_log import RequestLog
from player_node.state.same_people import Followed, Past
from player_node.state.schema import FIRST_SEALED, FIRST_WITH_COHORTS, FORMAT, migrate
from player_node.state.witness import Witness

RESERVE = 0.2
_REFUSALS_KEPT = 1_000
_FIRST_WITH = {"privacy": 3, "layouts": 4, "coordinators": 4, "reserves": 5}  # formats, by log


@dataclass(frozen=True)
class Recognition:
    """How a ledger knows rows."""

    seed: int
    columns: Sequence[str] = ()  # those that its fingerprints cover, once it has any
    fingerprints: Fingerprints = field(default_factory=lambda: np.zeros(0, np.uint64))
    markers: Sequence[str] = ()  # of gaps, that any of its tables was given
    first_stream_id: str = ""  # for a ledger of format 1, which has no fingerprints
    classes: Sequence[str] = ()  # of the labels that it holds
    fixed: FixedReading | None = None


class ServedTable(NamedTuple):
    """A line of the ledger's log of tables."""

    stream_id: str
    rows: int
    new_rows: int
    doubtful: Doubt
    new_people: bool
    unexplained: int  # touched rows that have left, and may yet come back changed


class NodeState:
    """An open state folder."""

    def __init__(self, database: Database) -> None:
        self.folder, self._database = database.folder, database.connection
        self._writing, self._files = database.writing, database
        self.labels = LabelLog(database)
        with explaining(self.folder):
            try:
                (self._format,) = self._database.execute("PRAGMA user_version").fetchone()
                seed, self.stream_id = self._database.execute("SELECT * FROM node").fetchone()
                self.seed = int(seed, 16)
                self._witness = Witness(self.folder, self.seed)
                self.requests = RequestLog(database, self.stream_id, self._witness)
                if self._format < FIRST_SEALED:  # with no checksum, only reading shows damage
                    _ = self.history(), self.recognition
            except (ValueError, TypeError):
                raise unusable(self.folder, "is damaged") from None

    def history(self) -> list[tuple[str, Entry]]:
        """Every request that touched rows, with its time, oldest first."""
        return self.requests.history()

    def entries(self) -> list[Entry]:
        return [entry for _, entry in self.history()]

    def log(self, table: str) -> list[dict[str, Any]]:
        """The lines of one of the ledger's logs, such as the `tables` that it has served."""
        if self._format < _FIRST_WITH.get(table, 2):
            return []
        rows = self._database.execute(f"SELECT * FROM {table} ORDER BY rowid")
        return [
            dict(zip([column[0] for column in rows.description], row, strict=True)) for row in rows
        ]

    @property
    def fixed_reading(self) -> FixedReading | None:
        layouts = self.log("layouts")
        return FixedReading.from_json(layouts[-1]["reading"]) if layouts else None

    @property
    def min_batch(self) -> int:
        """As the owner last gave it."""
        caps = self._latest("caps")
        return int(caps.get("min_batch") or BLOCK)

    @property
    def recognition(self) -> Recognition:
        if self._is_unused:
            return Recognition(self.seed)
        if self._format == 1:
            return Recognition(self.seed, first_stream_id=self.stream_id)
        markers = "markers" if self._format > 2 else "'[]'"
        stored = self._database.execute(f"SELECT columns, {markers} FROM known").fetchone()
        columns, markers = map(json.loads, stored)
        return Recognition(self.seed, columns, self.stored_rows().current, markers)

    @property
    def has_asked_for_labels(self) -> bool:
        """Whether it has done so since the owner last declared a table of new people."""
        declared = [served["time"] for served in self.log("tables") if served.get("new_people")]
        return bool(self.labels.asked()) and self.log("asked")[-1]["time"] >= max(["", *declared])

    @property
    def reserve(self) -> float:
        """As the owner last gave it."""
        return float(self._latest("reserves").get("share", RESERVE))

    @property
    def has_cohorts(self) -> bool:
        """Whether it goes on from the rows that it has stored."""
        return self._format >= FIRST_WITH_COHORTS and not self._is_unused

    @property
    def digest(self) -> str:
        """Of the rows that runs could use in its last table."""
        return str(self._latest("known").get("digest") or self.stream_id)

    def known_rows(self, table: Loaded, reserve: float) -> KnownRows:
        """The rows that it knows. One that has answered nothing yet starts from this table."""
        if self._is_unused:
            return as_first_shuffled(table, table.chosen, self.seed, reserve)
        if self._format == 1:
            return self._migrated(as_first_shuffled(table, table.first_rows, self.seed, 0), reserve)
        return (
            self.stored_rows() if self.has_cohorts else self._migrated(self.stored_rows(), reserve)
        )

    def stored_rows(self) -> KnownRows:
        is_current = self._format >= FIRST_WITH_COHORTS
        return (row_log.read_rows if is_current else format4.stored_rows)(self._database)

    def past(self, entries: list[Entry], known: KnownRows) -> Past:
        forfeits = (entry for entry in entries if entry.action is Action.FORFEIT)
        last = next(
            (entry.rows for entry in forfeits if entry.stream_id == self._export_id(known)), ()
        )
        return Past(
            touched=mask_of(Ledger(entries).touched, len(known)),
            has_budgets=any("cost" in entry.note for entry in entries),
            forfeited_last=np.asarray(last, dtype=np.int64),
            unexplained=self._latest("tables").get("unexplained", 0),
            distrusts_new_rows=restoring.distrusts_new_rows(entries, self.log("tables")),
        )

    def doubt(self, entries: list[Entry], known: KnownRows) -> Doubt:
        """The doubt that the last table was served with."""
        if self._format < FIRST_SEALED:
            return format2.doubt_of(self.log("tables"), entries, known, self.stream_id)
        return Doubt(self._latest("tables").get("doubtful", Doubt.NONE))

    def store_table(
        self, table: Loaded, followed: Followed, served: ServedTable, digest: str, *, is_news: bool
    ) -> None:
        """Stores what became of the rows, and migrates an older ledger, in one transaction.

        The log of tables gets a line only if there `is_news`, so a plain restart adds none.
        """
        fixed_before, known = self.fixed_reading, followed.rows.known
        is_unrecorded_doubt = served.doubtful and self._format < FIRST_SEALED
        with explaining(self.folder), self._writing():
            migrate(self._database, self._format)
            self._store_rows(table, known, digest)
            if followed.restored:
                self.requests.delete_forfeit(self._export_id(known))
            if len(followed.forfeited):
                self.requests.insert_forfeit(self._export_id(known), followed.forfeited)
            if is_news or is_unrecorded_doubt:
                self._database.execute("UPDATE node SET stream_id = ?", [served.stream_id])
                self._insert("tables", *served)
            if table.fixed and table.fixed.to_json() != (fixed_before and fixed_before.to_json()):
                self._insert("layouts", table.fixed.to_json())
        self._format, self.stream_id = FORMAT, served.stream_id

    def make_up_for_backup(self, policy: Policy, known_rows: int) -> bool:
        """Writes off what the forgotten runs could have used, if it was just restored."""
        entries = self.entries()
        if not ((lost := self._witness.unknown_to(entries)) or self._files.is_backup):
            return False
        tables = len(self.log("tables"))
        with explaining(self.folder):
            self.requests.append(
                restoring.write_off(Ledger(entries), policy, known_rows, tables, lost)
            )
            self._files.forget_backup()
        return True

    def vouch(self) -> None:
        """Takes the owner's word that no run was made after the backup that this came from."""
        entries = self.entries()
        last = [entry for entry in entries if entry.action is Action.RESTORE][-1:]
        written_off = [] if self._files.is_backup else [*filter(restoring.is_write_off, last)]
        lost = [
            *self._witness.unknown_to(entries),
            *(r for e in written_off for r in e.note["lost"]),
        ]
        if lost:
            raise InputError(
                f"This node has answered runs that {self.folder} does not know: {listing(lost)}. "
                "Restore a later backup, or serve this one with its rows written off."
            )
        if not (self._files.is_backup or written_off):
            raise InputError(f"{self.folder} is no restored backup that waits for your word.")
        if self._format < FORMAT:
            raise InputError(
                f"{self.folder} is from an earlier version. Start its node once, and then do this."
            )
        with explaining(self.folder):
            with self._writing():
                if written_off:
                    self.requests.delete_last_restoration()
                self.requests.insert(restoring.VOUCHED)
            self._files.forget_backup()

    def keep_reserve(self, share: float) -> None:
        if share != self._latest("reserves").get("share"):
            with explaining(self.folder), self._writing():
                self._insert("reserves", share)

    def keep_coordinators(self, given: Sequence[str]) -> Sequence[str]:
        """The names that it answers. Until others are given, they stay as they were."""
        stored: list[str] = json.loads(self._latest("coordinators").get("names", "[]"))
        if given and sorted(given) != stored:
            with explaining(self.folder), self._writing():
                self._insert("coordinators", json.dumps(sorted(given)))
        return given or stored or format3.coordinators_in(self.entries())

    def with_privacy(self, policy: Policy) -> Policy:
        """A budget that is not given again stays as it was."""
        if not policy.adds_noise(policy.share):
            return policy
        before = self._latest("privacy")
        dp_epsilon = policy.dp_epsilon or before.get("dp_epsilon") or DP_EPSILON
        dp_delta = policy.dp_delta or before.get("dp_delta") or DP_DELTA
        if before and (dp_epsilon < before["dp_epsilon"] or dp_delta < before["dp_delta"]):
            ledger = Ledger(self.entries())
            if (spent := PrivacyBudget(dp_epsilon, dp_delta, ledger).used(None).spent) > dp_epsilon:
                raise InputError(
                    f"Some rows have spent dp-epsilon {spent:.4g} at dp-delta {dp_delta:g}, "
                    f"so {dp_epsilon:g} cannot be promised for the life of the ledger. Give "
                    f"--dp-epsilon {math.ceil(spent * 100) / 100:g} or more."
                )
        return replace(policy, dp_epsilon=dp_epsilon, dp_delta=dp_delta)

    def keep_caps(self, policy: Policy, min_batch: int | None = None) -> Policy:
        """A cap that is not given again stays, so that a restart cannot lift it by accident.

        `min_batch` is the owner's own, since a policy does not tell that from the default.
        """
        before = self._latest("caps")
        caps = {
            name: before.get(name) if (given := getattr(policy, name)) is None else given
            for name in ("max_released", "max_queries")
        }
        caps["min_batch"] = min_batch or before.get("min_batch")
        if any(cap != before.get(name) for name, cap in caps.items()):
            with explaining(self.folder), self._writing():
                self._insert("caps", *caps.values())
        before = self._latest("privacy")
        budget = policy.dp_epsilon, policy.dp_delta
        if policy.dp_epsilon and budget != (before.get("dp_epsilon"), before.get("dp_delta")):
            with explaining(self.folder), self._writing():
                self._insert("privacy", *budget)
        in_force: dict[str, Any] = {name: cap for name, cap in caps.items() if cap is not None}
        return replace(policy, **in_force)

    def note_refusal(self, who: str, method: str, refusal: RefusalError) -> None:
        with self._writing():
            newest = self._insert("refusals", who, method, refusal.reason.name.lower())
            self._database.execute(
                "DELETE FROM refusals WHERE rowid <= ?", [newest - _REFUSALS_KEPT]
            )

    @property
    def _is_unused(self) -> bool:
        return not self._database.execute("SELECT 1 FROM requests").fetchone()

    def _latest(self, table: str) -> dict[str, Any]:
        """The last line of a log, which is empty if there is none."""
        return (self.log(table) or [{}])[-1]

    def _migrated(self, known: KnownRows, reserve: float) -> KnownRows:
        touched = mask_of(Ledger(self.entries()).asked, len(known))
        return format4.with_keys(known, touched, self.seed, reserve)

    @staticmethod
    def _export_id(known: KnownRows) -> str:
        return f"export {len(known.exports)}"

    def _store_rows(self, table: Loaded, known: KnownRows, digest: str) -> None:
        row_log.write_rows(self._database, known)
        self._database.execute("DELETE FROM known")
        self._database.execute(
            "INSERT INTO known (columns, markers, digest) VALUES (?, ?, ?)",
            [json.dumps(table.columns), json.dumps(table.markers), digest],
        )

    def _insert(self, table: str, *values: object) -> int:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        statement = f"INSERT INTO {table} VALUES (?{', ?' * len(values)})"
        return self._database.execute(statement, [now, *values]).lastrowid or 0


@contextmanager
def state_to_serve(folder: Path) -> Iterator[NodeState]:
    """Open the folder, or make it, and keep other nodes out of it."""
    with opened_to_write(folder) as database:
        yield NodeState(database)


@contextmanager
def state_to_read(folder: Path) -> Iterator[NodeState]:
    """Safe while the node is running."""
    with opened_to_read(folder) as database:
        yield NodeState(database)
