"""A node's state folder: its shuffle seed and its ledger, in SQLite."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from collab_core.base.errors import InputError, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Coded, Fingerprints
from collab_core.data.seeds import derive_seed
from collab_core.data.traits import Caveat
from collab_core.protocol.policy import BLOCK, DP_DELTA, DP_EPSILON, Policy
from collab_core.protocol.usage import Action
from collab_core.site.label_book import BookedStream
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.budget import Budget
from collab_core.site.streams import FixedStream, Stream, TableStream
from player_node.state.database import (
    Database,
    explaining,
    opened_to_read,
    opened_to_write,
    unusable,
)
from player_node.state.known_rows import (
    KnownRows,
    Recognised,
    as_first_shuffled,
    took_look_alikes,
)
from player_node.state.label_log import LabelLog
from player_node.state.loader import Loaded
from player_node.state.request_log import RequestLog
from player_node.state.same_people import Followed, Past, follow, may_have_changed
from player_node.state.schema import FIRST_SEALED, FORMAT, migrate
from player_node.state.worklists import Worklists

_REFUSALS_KEPT = 1_000
# Values of `doubtful`, each a reason why the untouched rows would be no fair sample.
_STILL_MATCHED, _ALL_NEW, _REGROUPED, _LABELLED_FIRST, _CHANGED = 1, 2, 3, 4, 5
_ALIKE = "So many rows are alike that the ledger cannot tell a new person from a touched row."
_NEXT_TABLE = "Serve a table of other people, with --new-people."
_DOUBTS = {
    _STILL_MATCHED: (_ALIKE, _NEXT_TABLE),
    _ALL_NEW: (_ALIKE, "If nobody here was in an earlier table, add --new-people."),
    _REGROUPED: (
        "Earlier runs touched single rows of what are now people with several, so the people who "
        "are left have fewer rows than most.",
        _NEXT_TABLE,
    ),
    _LABELLED_FIRST: (
        "Earlier runs touched only rows that had labels, so those that are left are unlike most.",
        _NEXT_TABLE,
    ),
    _CHANGED: (
        "Many rows are gone, and the new rows may be those people with other cells. They count as "
        "spent, and the rows that did not change are no fair sample.",
        "If they are other people, start once more on this export, with --new-people. If not, "
        "serve the earlier export once with --id-column, and then this one with it.",
    ),
}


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


@dataclass(frozen=True)
class Adopted:
    stream: Stream
    ledger: Ledger
    news: str | None  # what the owner should know about the table
    labels: Worklists | None = None


class NodeState:
    """An open state folder."""

    def __init__(self, database: Database) -> None:
        self._folder, self._database = database.folder, database.connection
        self._writing = database.writing
        self.labels = LabelLog(database)
        with explaining(self._folder):
            try:
                (self._format,) = self._database.execute("PRAGMA user_version").fetchone()
                seed, self._stream_id = self._database.execute("SELECT * FROM node").fetchone()
                self._seed = int(seed, 16)
                self._requests = RequestLog(database, self._stream_id)
                if self._format < FIRST_SEALED:  # with no checksum, only reading shows damage
                    _ = self.history(), self.recognition
            except (ValueError, TypeError):
                raise unusable(self._folder, "is damaged") from None

    def history(self) -> list[tuple[str, Entry]]:
        """Every request that touched rows, with its time, oldest first."""
        return self._requests.history()

    def log(self, table: str) -> list[dict[str, Any]]:
        """The `refusals`, `tables` served, labels `asked` for, `caps`, `privacy` or `layouts`."""
        if self._format < {"privacy": 3, "layouts": 4}.get(table, 2):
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
        *_, caps = {}, *self.log("caps")
        return int(caps.get("min_batch") or BLOCK)

    @property
    def recognition(self) -> Recognition:
        if not self._database.execute("SELECT 1 FROM requests").fetchone():
            return Recognition(self._seed)
        if self._format == 1:
            return Recognition(self._seed, first_stream_id=self._stream_id)
        markers = "markers" if self._format > 2 else "'[]'"
        stored = self._database.execute(f"SELECT columns, {markers} FROM known").fetchone()
        columns, markers = map(json.loads, stored)
        return Recognition(self._seed, columns, self._stored_rows().current, markers)

    def adopt(
        self,
        table: Loaded,
        *,
        new_people: bool = False,
        worklist: Path | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> Adopted:
        """Serve this table from now on. Rows that the ledger has seen keep their history."""
        entries = [entry for _, entry in self.history()]
        known, fixed_before = self._known(table, bool(entries)), self.fixed_reading
        followed = follow(table, known, self._past(entries, len(known.keys)), new_people=new_people)
        rows, only_some_new = followed.rows, new_people and not followed.all_new
        new_people = followed.all_new
        are_strangers = new_people and (not entries or rows.new_rows == len(rows.order))
        if self._has_asked_for_labels() and not (worklist or are_strangers):
            raise InputError(
                f"The ledger in {self._folder} has asked for labels. Without its record of them, "
                "the untouched rows would be no fair sample to test on. Give --worklist again, "
                "even if every row now has a label."
            )
        # Rows that come back are not new, and yet they move the others.
        is_same = bool(entries) and rows.unchanged and len(rows.order) == known.is_current.sum()
        stream, labels = self._stream_of(table, rows, is_same, worklist, say)
        changed, doubt = stream.stream_id != self._stream_id, self._doubt(known, entries)
        declared = new_people and (doubt == _ALL_NEW or not rows.unchanged)
        if rows.doubtful:  # where budgets are kept, so are the matches
            has_budgets = table.fixed or any("cost" in entry.note for entry in entries)
            doubt = _STILL_MATCHED if has_budgets else _ALL_NEW
        doubt = 0 if declared else doubt
        doubt = _REGROUPED if rows.regrouped else doubt
        began_with_labels = (
            entries and entries[0].action is not Action.LABEL and not self.labels.asked()
        )
        if labels and began_with_labels and rows.new_rows and not declared:
            doubt = _LABELLED_FIRST
        with explaining(self._folder), self._writing():
            migrate(self._database, self._format)
            self._store(table, rows)
            if followed.restored:
                self._requests.delete_forfeit(self._stream_id)
            if len(followed.forfeited):
                self._requests.insert_forfeit(stream.stream_id, followed.forfeited)
            is_event = changed or declared or followed.restored or rows.doubtful
            if is_event or (doubt and self._format < FIRST_SEALED):
                new_rows = rows.new_rows if entries else len(rows.order)
                self._database.execute("UPDATE node SET stream_id = ?", [stream.stream_id])
                facts = new_rows, doubt, declared or only_some_new, followed.unexplained
                self._insert("tables", stream.stream_id, len(rows.order), *facts)
            if table.fixed and table.fixed.to_json() != (fixed_before and fixed_before.to_json()):
                self._insert("layouts", table.fixed.to_json())
        self._format, self._stream_id = FORMAT, stream.stream_id
        entries = [entry for _, entry in self.history()]
        after = Ledger(entries)
        used = after.touched
        kin, news = rows.known.kin(mask_of(used, len(rows.known.keys))), None
        kin, caveats = kin[kin < len(rows.order)], dict(table.traits.caveats)
        forfeited = mask_of(after.forfeited, len(rows.known.keys))
        if not (doubt or table.traits.by_person) and may_have_changed(rows.known, forfeited):
            doubt = _CHANGED  # it is not stored, since it ends when those rows are served no more
        if doubt:
            cause, remedy = _DOUBTS[doubt]
            news = f"{cause} All count as touched, so --fresh and `certify` find none. {remedy}"
            kin = np.arange(len(rows.order))
            caveats[Caveat.CANNOT_TELL] = 0
        elif changed and entries:
            news = _changes(followed, gone=(used >> len(rows.order)).bit_count())
        if forfeited[: len(rows.order)].any():
            caveats[Caveat.FORFEITED] = 0
        if not doubt and any(served["new_people"] for served in self.log("tables")):
            caveats[Caveat.NEW_PEOPLE] = 0
        stream.traits = replace(table.traits, caveats=caveats)
        kin_of_paid = rows.known.kin(mask_of(after.paid, len(rows.known.keys)))
        ledger = Ledger(entries, self._requests, bitset_of(kin), bitset_of(kin_of_paid))
        if labels:
            labels.is_used = lambda row: bool(ledger.labels_used >> row & 1)
            labels.open(table.rows.labels)
        return Adopted(stream, ledger, news, labels)

    def _past(self, entries: list[Entry], known_rows: int) -> Past:
        ledger, *_, last_table = Ledger(entries), {}, *self.log("tables")
        forfeits = (e for e in entries if e.action is Action.FORFEIT)
        last = next((e.rows for e in forfeits if e.stream_id == self._stream_id), ())
        return Past(
            mask_of(ledger.touched, known_rows),
            mask_of(ledger.paid, known_rows),
            np.asarray(last, dtype=np.int64),
            last_table.get("unexplained", 0),
        )

    def _stream_of(
        self,
        table: Loaded,
        rows: Recognised,
        is_same: bool,
        worklist: Path | None,
        say: Callable[[str], None],
    ) -> tuple[Stream, Worklists | None]:
        served, classes, labels = table.rows, table.stated_classes, None
        if worklist and table.form:
            served = replace(served, labels=Coded(("",), np.zeros(len(served), np.int32)))
            labels = Worklists(worklist, table.form, rows.order, self.labels, say)
            classes = labels.classes
        stream: Stream = TableStream(
            served, table.label, self._seed, table.traits, rows.order, classes
        )
        stream = BookedStream(stream, labels) if labels else stream
        if fixed := table.fixed:
            # Its id may depend on which rows are served, and not on their cells.
            keys = rows.known.keys[: len(rows.order)].tobytes()
            stream_id = f"{derive_seed(self._seed, 'stream', keys.hex()):032x}"
            stream_id = self._stream_id if is_same else stream_id
            columns = {name: fixed.kinds[name] for name in sorted(table.traits.formats)}
            stream = FixedStream(stream, stream_id, columns, fixed.layout, fixed.classes)
        return stream, labels

    def with_privacy(self, policy: Policy) -> Policy:
        """A budget that is not given again stays as it was."""
        if not policy.adds_noise(policy.share):
            return policy
        *_, before = {}, *self.log("privacy")
        dp_epsilon = policy.dp_epsilon or before.get("dp_epsilon") or DP_EPSILON
        dp_delta = policy.dp_delta or before.get("dp_delta") or DP_DELTA
        if before and (dp_epsilon < before["dp_epsilon"] or dp_delta < before["dp_delta"]):
            ledger = Ledger([entry for _, entry in self.history()])
            if (spent := Budget(dp_epsilon, dp_delta, ledger).used(None).spent) > dp_epsilon:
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
        *_, before = {}, *self.log("caps")
        caps = {
            name: before.get(name) if (given := getattr(policy, name)) is None else given
            for name in ("max_released", "max_queries")
        }
        caps["min_batch"] = min_batch or before.get("min_batch")
        if any(cap != before.get(name) for name, cap in caps.items()):
            with explaining(self._folder), self._writing():
                self._insert("caps", *caps.values())
        *_, before = {}, *self.log("privacy")
        budget = policy.dp_epsilon, policy.dp_delta
        if policy.dp_epsilon and budget != (before.get("dp_epsilon"), before.get("dp_delta")):
            with explaining(self._folder), self._writing():
                self._insert("privacy", *budget)
        in_force: dict[str, Any] = {name: cap for name, cap in caps.items() if cap is not None}
        return replace(policy, **in_force)

    def note_refusal(self, who: str, method: str, refusal: RefusalError) -> None:
        with self._writing():
            newest = self._insert("refusals", who, method, refusal.reason.name.lower())
            self._database.execute(
                "DELETE FROM refusals WHERE rowid <= ?", [newest - _REFUSALS_KEPT]
            )

    def _has_asked_for_labels(self) -> bool:
        """Of the people in the last table, who may have been declared new since."""
        declared = [served["time"] for served in self.log("tables") if served.get("new_people")]
        return bool(self.labels.asked()) and self.log("asked")[-1]["time"] >= max(["", *declared])

    def _known(self, table: Loaded, has_history: bool) -> KnownRows:
        if not has_history:
            return as_first_shuffled(table, table.chosen, self._seed)
        if self._format == 1:
            return as_first_shuffled(table, table.first_rows, self._seed)
        return self._stored_rows()

    def _doubt(self, known: KnownRows, entries: list[Entry]) -> int:
        """Whether it is unknown which rows of the last table were touched, and in which way."""
        tables = self.log("tables")
        if self._format > 2:
            return int(tables[-1]["doubtful"]) if tables else 0
        earlier = Ledger(e for e in entries if not e.stream_id.startswith(self._stream_id))
        new_rows = max((served["new_rows"] for served in tables[1:]), default=0)
        unsafe = any(served["doubtful"] for served in tables) or took_look_alikes(
            known, mask_of(earlier.touched, len(known.keys)), new_rows
        )
        return _STILL_MATCHED if unsafe else 0

    def _stored_rows(self) -> KnownRows:
        *fingerprints, places = self._database.execute("SELECT * FROM known").fetchone()[1:5]
        keys, values, ids = (np.frombuffer(blob, "<u8") for blob in fingerprints)
        return KnownRows(keys, values, ids, np.frombuffer(places, "<i8"))

    def _store(self, table: Loaded, rows: Recognised) -> None:
        blobs = [array.astype("<u8").tobytes() for array in astuple(rows.known)]
        self._database.execute("DELETE FROM known")
        self._database.execute(
            "INSERT INTO known VALUES (?, ?, ?, ?, ?, ?)",
            [json.dumps(table.columns), *blobs, json.dumps(table.markers)],
        )
        self._requests.renumber(rows.renumbered)

    def _insert(self, table: str, *values: object) -> int:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        statement = f"INSERT INTO {table} VALUES (?{', ?' * len(values)})"
        return self._database.execute(statement, [now, *values]).lastrowid or 0


def _changes(followed: Followed, gone: int) -> str:
    rows = followed.rows
    if len(followed.forfeited):
        return (
            "The table has changed: rows that had spent privacy are gone, so its "
            f"{rows.new_rows:,} new rows may be the same people, with other cells or ids. They "
            "count as touched and spent. If they are other people, start once more on this export, "
            "with --new-people. With --id-column, a corrected cell keeps its row."
        )
    if not rows.new_rows and not gone:
        return (
            "The table, or how it is read, has changed. No row is new, and no touched one is gone."
        )
    return (
        f"The table has changed: {rows.new_rows:,} of its {len(rows.order):,} rows are new to the "
        f"ledger, and {gone:,} rows that runs touched are gone. All that has left still counts "
        "toward the caps."
    )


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
