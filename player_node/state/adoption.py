"""Taking up a table when a node starts, so that the rows which the ledger knows keep their history.

It has five steps:
1. Match the table's rows to the known ones (`same_people` and `known_rows`).
2. Decide whether the untouched rows are still a fair sample (`doubt`).
3. Store all of that in one transaction, so that a crash leaves the ledger as it was.
4. If the ledger is a restored backup, write off what it may have forgotten (`restoring`).
5. Make the stream and the ledger that the node will answer from.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Bools, Coded
from collab_core.data.seeds import derive_seed
from collab_core.data.traits import Caveat
from collab_core.outcomes.classes import Classes
from collab_core.protocol.policy import Policy
from collab_core.protocol.usage import Action
from collab_core.site.labels.book import BookedStream
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.streams import FixedStream, Stream, TableStream
from player_node.state import restoring
from player_node.state.doubt import Doubt, Findings, doubt_after
from player_node.state.known_rows import KnownRows, Recognised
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


def adopt(
    state: NodeState,
    table: Loaded,
    policy: Policy,
    *,
    min_batch: int | None = None,
    new_people: bool = False,
    worklist: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Adopted:
    """Serves this table from now on. The keywords are the owner's options, as they were given."""
    entries, known = state.entries(), state.known_rows(table)
    followed = follow(table, known, state.past(entries, known), new_people=new_people)
    rows = followed.rows
    if worklist is None:
        _require_no_labels_were_asked(state, entries, followed)

    labels = _worklists(state, table, rows, worklist, say)
    stream = _stream(state, table, rows, labels, _serves_the_same_rows(entries, known, rows))
    is_another_table = stream.stream_id != state.stream_id

    doubt_before = state.doubt(entries, known)
    found = _findings(
        state, entries, table, followed, doubt_before, asks_for_labels=labels is not None
    )
    doubt = doubt_after(doubt_before, found)

    is_news = is_another_table or found.declared_new or followed.restored or rows.has_look_alikes
    served = ServedTable(
        stream.stream_id,
        rows=len(rows.order),
        new_rows=rows.new_rows if entries else len(rows.order),
        doubtful=doubt,
        new_people=found.declared_new or (new_people and not followed.all_new),
        unexplained=followed.unexplained,
    )
    state.store_table(table, followed, served, is_news=is_news)

    policy = state.keep_caps(policy, min_batch)
    is_restored = state.make_up_for_backup(policy, len(rows.known))

    stored = state.entries()
    forfeits = Ledger(entry for entry in stored if entry.action is Action.FORFEIT)
    forfeited = mask_of(forfeits.forfeited, len(rows.known))
    if not doubt and not table.traits.by_person and may_have_changed(rows.known, forfeited):
        doubt = Doubt.CELLS_CHANGED
    caveats = _caveats(state, stored, doubt, bitset_of(range(len(rows.order))))
    stream.traits = replace(table.traits, caveats={**table.traits.caveats, **caveats})

    ledger = _ledger(state, stored, table, rows, doubt)
    if labels:
        labels.open(table.rows.labels, is_used=lambda row: bool(ledger.labels_used >> row & 1))
    news = _changes(followed, Ledger(stored)) if is_another_table and entries else None
    news = restoring.explanation(state.folder) if is_restored else news
    return Adopted(
        stream, ledger, policy, doubt.explanation if doubt and not is_restored else news, labels
    )


def _require_no_labels_were_asked(
    state: NodeState, entries: list[Entry], followed: Followed
) -> None:
    """Which rows have labels then depends on earlier runs, unless these are all other people."""
    are_all_strangers = followed.all_new and (
        not entries or followed.rows.new_rows == len(followed.rows.order)
    )
    if state.has_asked_for_labels and not are_all_strangers:
        raise InputError(
            f"The ledger in {state.folder} has asked for labels. Without its record of them, "
            "the untouched rows would be no fair sample to test on. Give --worklist again, "
            "even if every row now has a label."
        )


def _worklists(
    state: NodeState,
    table: Loaded,
    rows: Recognised,
    folder: Path | None,
    say: Callable[[str], None],
) -> Worklists | None:
    if folder is None or table.form is None:
        return None
    return Worklists(folder, table.form, rows.order, state.labels, say)


def _serves_the_same_rows(entries: list[Entry], known: KnownRows, rows: Recognised) -> bool:
    """Rows that come back are not new, and yet they move the others. So the sizes must agree."""
    return bool(entries and rows.unchanged and len(rows.order) == known.is_current.sum())


def _stream(
    state: NodeState, table: Loaded, rows: Recognised, labels: Worklists | None, is_same: bool
) -> Stream:
    served, classes = table.rows, table.stated_classes
    if labels:  # the stream's id must not change when a label arrives
        served = replace(served, labels=Coded(("",), np.zeros(len(served), np.int32)))
        classes = labels.classes
    stream: Stream = TableStream(served, table.label, state.seed, table.traits, rows.order, classes)
    if labels:
        stream = BookedStream(stream, labels)
    if not (fixed := table.fixed):
        return stream
    # Under a privacy budget, the id may depend on which rows are served, but not on their cells.
    keys = rows.known.keys[: len(rows.order)].tobytes()
    new_id = f"{derive_seed(state.seed, 'stream', keys.hex()):032x}"
    columns = {name: fixed.kinds[name] for name in sorted(table.traits.formats)}
    outcome = Classes(tuple(sorted(fixed.classes)))
    return FixedStream(
        stream, state.stream_id if is_same else new_id, columns, fixed.layout, outcome
    )


def _findings(
    state: NodeState,
    entries: list[Entry],
    table: Loaded,
    followed: Followed,
    before: Doubt,
    *,
    asks_for_labels: bool,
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
        adds_unlabelled_rows=asks_for_labels and began_with_labelled_rows and rows.new_rows > 0,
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


def _ledger(
    state: NodeState, entries: list[Entry], table: Loaded, rows: Recognised, doubt: Doubt
) -> Ledger:
    """A person's other rows share the fate of the one that was touched, or that spent privacy."""
    known = rows.known

    def others(entries: Iterable[Entry]) -> Bools:
        marked = mask_of(Ledger(entries).touched, len(known))
        return known.of_same_people(marked, copies_are_one=table.copies_are_one) & ~marked

    as_if_touched = np.flatnonzero((others(entries) | bool(doubt)) & known.is_current)
    as_if_spent = np.flatnonzero(others(e for e in entries if {"cost", "forfeits"} & {*e.note}))
    return Ledger(entries, state.requests, bitset_of(as_if_touched), bitset_of(as_if_spent))


def _changes(followed: Followed, stored: Ledger) -> str:
    rows = followed.rows
    gone = (stored.touched >> len(rows.order)).bit_count()
    if len(followed.forfeited):
        return (
            "The table has changed: runs may have touched its "
            f"{len(followed.forfeited):,} new rows before, with other cells or ids. So they "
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
