"""Taking up a table, so that the rows which the ledger knows keep their history.

`examine` changes nothing:

1. Match the table's rows to the known ones (`same_people` and `known_rows`).
2. Make the stream that the node would answer from.

Then `adopt` commits to it:

3. Decide whether the untouched rows are still a fair sample (`doubt`).
4. Store all of that in one transaction, so that a crash leaves the ledger as it was.
5. If the ledger is a restored backup, write off what it may have forgotten (`restoring`).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.layout import usual_range
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Measured
from collab_core.data.seeds import derive_seed
from collab_core.data.traits import Caveat
from collab_core.protocol.policy import Policy
from collab_core.protocol.usage import Action
from collab_core.site.labels.book import BookedStream
from collab_core.site.ledger import Entry, Ledger, Store
from collab_core.site.roll import Roll
from collab_core.site.streams import NodeStream, Stream, TableStream
from player_node.state import restoring
from player_node.state.doubt import Doubt, Findings, doubt_after
from player_node.state.known_rows import KnownRows, as_one_export
from player_node.state.loader import Loaded
from player_node.state.same_people import Followed, follow, may_have_changed
from player_node.state.store import NodeState, ServedTable
from player_node.state.worklists import Worklists


@dataclass(frozen=True)
class Adopted:
    """What a node answers from."""

    stream: Stream
    ledger: Ledger
    policy: Policy  # with the caps that are in force
    news: str | None  # what the owner should know about the table
    labels: Worklists | None = None


@dataclass(frozen=True)
class Examined:
    """A table, and what would become of the ledger's rows with it."""

    table: Loaded
    before: KnownRows
    followed: Followed
    stream: NodeStream
    digest: str
    only_adds: bool  # runs can go on, since all that they could use is as it was
    new_people: bool

    @property
    def known(self) -> KnownRows:
        return self.followed.rows.known


def examine(
    state: NodeState, table: Loaded, *, reserve: float | None = None, new_people: bool = False
) -> Examined:
    """The keywords are the owner's options, as they were given."""
    reserve = state.reserve if reserve is None else reserve
    entries, before = state.entries(), state.known_rows(table, reserve)
    followed = follow(table, before, state.past(entries, before), reserve, new_people=new_people)
    if table.form is None:
        _require_no_labels_were_asked(state, entries, followed)
    known = followed.rows.known
    if not state.has_cohorts and followed.rows.unchanged:
        known = as_one_export(known)
        followed = replace(followed, rows=replace(followed.rows, known=known))

    roll, inner = _roll(table, known, reserve), _table_stream(table, known, known.is_current, state)
    were_usable = np.pad(before.roll(reserve).is_usable, (0, len(known) - len(before)))
    only_adds = bool(entries) and bool(roll.is_usable[were_usable].all())
    # Rows that come back are in no new cohort, so they would change a run's own rows.
    only_adds &= not (roll.is_usable & ~were_usable & (roll.cohorts < len(before.exports))).any()
    if table.fixed:  # the id may then depend on which rows are served, but not on their cells
        new_id = (
            f"{derive_seed(state.seed, 'stream', roll.keys[roll.is_usable].tobytes().hex()):032x}"
        )
    else:
        new_id = inner.stream_id
        only_adds &= (
            only_adds and _table_stream(table, known, were_usable, state).stream_id == state.digest
        )
    stream = NodeStream(inner, roll, state.stream_id if only_adds else new_id, table.fixed)
    return Examined(table, before, followed, stream, inner.stream_id, only_adds, new_people)


def adopt(
    state: NodeState,
    examined: Examined,
    policy: Policy,
    *,
    min_batch: int | None = None,
    worklist: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Adopted:
    """Serves this table from now on."""
    table, followed, known = examined.table, examined.followed, examined.known
    entries, rows, roll = state.entries(), followed.rows, examined.stream.roll
    labels = None
    if worklist and table.form:
        labels = Worklists(worklist, table.form, known.places, state.labels, say)

    doubt_before = state.doubt(entries, examined.before)
    found = _findings(state, entries, table, followed, doubt_before)
    doubt = doubt_after(doubt_before, found)
    has_grown = len(known.exports) > len(examined.before.exports)
    is_another_table = has_grown or examined.stream.stream_id != state.stream_id
    is_news = is_another_table or found.declared_new or followed.restored or rows.has_look_alikes
    served = ServedTable(
        examined.stream.stream_id,
        rows=int(roll.is_usable.sum()),
        new_rows=int(roll.is_usable[len(examined.before) if entries else 0 :].sum()),
        doubtful=doubt,
        new_people=found.declared_new or (examined.new_people and not followed.all_new),
        unexplained=followed.unexplained,
    )
    state.store_table(table, followed, served, examined.digest, is_news=is_news)
    state.keep_reserve(roll.reserve)
    policy = state.keep_caps(policy, min_batch)
    is_restored = state.make_up_for_backup(policy, len(known))

    stored = state.entries()
    doubt = doubt_in_force(doubt, stored, known)
    caveats = _caveats(state, stored, doubt, bitset_of(np.flatnonzero(known.is_current)))
    stream: Stream = BookedStream(examined.stream, labels) if labels else examined.stream
    stream.traits = replace(table.traits, caveats={**table.traits.caveats, **caveats})
    ledger = ledger_of(stored, known, doubt, state.requests, copies_are_one=table.copies_are_one)
    if labels:
        labels.open(table.rows.labels, is_used=lambda row: bool(ledger.labels_used >> row & 1))

    news = _changes(examined, ledger) if is_another_table and entries else None
    news = restoring.explanation(state.folder) if is_restored else news
    return Adopted(
        stream, ledger, policy, doubt.explanation if doubt and not is_restored else news, labels
    )


def doubt_in_force(stored: Doubt, entries: list[Entry], known: KnownRows) -> Doubt:
    forfeits = Ledger(entry for entry in entries if entry.action is Action.FORFEIT)
    has_ids = known.ids[known.is_current].any()
    if (
        not stored
        and not has_ids
        and may_have_changed(known, mask_of(forfeits.forfeited, len(known)))
    ):
        return Doubt.CELLS_CHANGED
    return stored


def ledger_of(
    entries: list[Entry],
    known: KnownRows,
    doubt: Doubt,
    store: Store | None = None,
    *,
    copies_are_one: bool = False,
) -> Ledger:
    """A person's other rows share the fate of the one that was touched, or that spent privacy."""

    def others(entries: Iterable[Entry]) -> Bools:
        marked = mask_of(Ledger(entries).touched, len(known))
        return known.of_same_people(marked, copies_are_one=copies_are_one) & ~marked

    as_if_touched = np.flatnonzero((others(entries) | bool(doubt)) & known.is_current)
    as_if_spent = np.flatnonzero(others(e for e in entries if {"cost", "forfeits"} & {*e.note}))
    return Ledger(entries, store, bitset_of(as_if_touched), bitset_of(as_if_spent))


def _require_no_labels_were_asked(
    state: NodeState, entries: list[Entry], followed: Followed
) -> None:
    """Which rows have labels then depends on earlier runs, unless these are all other people."""
    are_all_strangers = followed.all_new and (
        not entries or followed.rows.new_rows == followed.rows.known.is_current.sum()
    )
    if state.has_asked_for_labels and not are_all_strangers:
        raise InputError(
            f"The ledger in {state.folder} has asked for labels. Without its record of them, "
            "the untouched rows would be no fair sample to test on. Give --worklist again, "
            "even if every row now has a label."
        )


def _roll(table: Loaded, known: KnownRows, reserve: float) -> Roll:
    places = np.where(known.is_current, known.places, 0)
    return replace(
        known.roll(reserve),
        has_label=known.is_current & (table.rows.labels.codes[places] != MISSING_CODE),
        days=None if table.days is None else table.days[places],
        on_demand=table.form is not None,
    )


def _table_stream(table: Loaded, known: KnownRows, among: Bools, state: NodeState) -> TableStream:
    rows, classes = table.rows, table.stated_classes
    if table.form:  # the stream's id must not change when a label arrives
        rows = replace(rows, labels=_all_alike(rows.labels))
        classes = tuple(table.form.classes)
    return TableStream(rows, table.label, state.seed, table.traits, known.places[among], classes)


def _all_alike(labels: Coded) -> Coded:
    alike = replace(labels, levels=("",), codes=np.zeros(len(labels), np.int32))
    if not isinstance(alike, Measured):
        return alike
    usual = alike.usual or usual_range(alike.amounts, 1)
    return replace(alike, amounts=np.zeros(len(labels)), usual=usual)


def _findings(
    state: NodeState, entries: list[Entry], table: Loaded, followed: Followed, before: Doubt
) -> Findings:
    rows = followed.rows
    # On an unchanged table, --new-people may just have been left on. It then counts only as the
    # answer to the doubt that asked for it.
    may_declare = not rows.unchanged or before is Doubt.LOOK_ALIKES_TAKEN_AS_NEW
    requests = [entry for entry in entries if entry.action is not Action.RESTORE]
    began_with_labelled_rows = (
        bool(requests) and requests[0].action is not Action.LABEL and not state.labels.asked()
    )
    return Findings(
        declared_new=followed.all_new and may_declare,
        has_look_alikes=rows.has_look_alikes,
        has_budgets=table.fixed is not None or any("cost" in entry.note for entry in entries),
        rows_were_visits=rows.were_visits,
        adds_unlabelled_rows=bool(table.form) and began_with_labelled_rows and rows.new_rows > 0,
    )


def _caveats(state: NodeState, entries: list[Entry], doubt: Doubt, served: int) -> dict[str, int]:
    """What the coordinator is told of the ledger. None of it comes with a count of rows."""
    was_declared = any(table["new_people"] for table in state.log("tables"))
    forfeits = {e.action for e in entries if e.note.get("forfeits") and bitset_of(e.rows) & served}
    applying = {
        Caveat.CANNOT_TELL: bool(doubt),
        Caveat.FORFEITED: bool(forfeits - {Action.RESTORE}),
        Caveat.RESTORED: Action.RESTORE in forfeits,
        Caveat.VOUCHED: restoring.VOUCHED in entries,
        Caveat.NEW_PEOPLE: was_declared and not doubt,
    }
    return {caveat: 0 for caveat, applies in applying.items() if applies}


def _changes(examined: Examined, ledger: Ledger) -> str:
    followed, known = examined.followed, examined.known
    if len(followed.forfeited):
        return (
            "The table has changed: runs may have touched its "
            f"{len(followed.forfeited):,} new rows before, with other cells or ids. So they "
            "count as touched and spent. If they are other people, start once more on this export, "
            "with --new-people. With --id-column, a corrected cell keeps its row."
        )
    new, earlier = followed.rows.new_rows, len(examined.before)
    gone = np.count_nonzero(mask_of(ledger.asked, len(known)) & ~known.is_current)
    labelled = np.count_nonzero(known.cohorts[:earlier] != examined.before.cohorts)
    if not (new or gone or labelled):
        return (
            "The table, or how it is read, has changed. No row is new, and no touched one is gone."
        )
    return (
        f"The table has changed: {new:,} of its {known.is_current.sum():,} rows are new to the "
        f"ledger, {f'{labelled:,} have got their labels, ' if labelled else ''}and {gone:,} rows "
        "that runs touched are gone. All that has left still counts toward the caps."
    )
