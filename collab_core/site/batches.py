"""Sums without noise: over fixed, disjoint batches, and within a count of equations.

Invariants:
- a row joins at most one batch, for the life of the ledger, and every floor holds in each batch;
- a batch whose rows or labels have changed is never summed again, nor is a column that has;
- the numbers sent about any batches, or in any difference of two replies, stay in their room;
- a batch has one matrix, of second moments.

What was decided for a request is in its ledger entry's note, so a repeat gets the same reply.
"""

import hashlib
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from collab_core.data.rows import Coded, Floats, Ints, Rows
from collab_core.data.seeds import derive_seed
from collab_core.protocol.queries import Request
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.query import ROWS_AN_INPUT, Summed, SumQuery
from collab_core.site.batch_size import CELLS_A_NUMBER, batch_rows, older_block
from collab_core.site.floors import BatchFloors, SiteFloors, summable_rows
from collab_core.site.ledger import Entry
from collab_core.site.streams import Stream

_MATRIX_SHARE = 0.6  # of a batch's room, that its matrix may take
_RETRY_GROWTH = 1.25  # for rows that were enough in number, but short of a class
_Note = dict[str, Any]


@dataclass
class _Batch:
    places: Ints
    room: float  # how many more numbers may be sent about it
    matrix_inputs: frozenset[str] = frozenset()
    rows: Rows | None = None  # None once it has changed
    floors: BatchFloors | None = field(default=None, repr=False)


class Batches:
    """A site's batches, and what has been sent about each. `history` is its ledger's."""

    def __init__(self, stream: Stream, minimum: int, history: Iterable[Entry]) -> None:
        self._stream, self._minimum = stream, minimum
        table = stream.glance()
        self.size = batch_rows(table, minimum, stream.size)
        self.older_block = older_block(table, minimum, self.size, stream.size)
        counts = table.labels.respelled().counts_by_level()
        self._commonest, self._fewest_classes = (
            max(counts, key=counts.__getitem__),
            min(2, len(counts)),
        )
        self._batches: list[_Batch] = []
        self._asked: defaultdict[str, list[frozenset[int]]] = defaultdict(list)
        self._fits: dict[str, tuple[int, list[float]]] = {}  # numbers sent, and the last sketch
        self._joined: tuple[Sequence[int], Rows] | None = None
        # Room and next stop, as first told. A repeated run then plans, and so asks, as before.
        self._told: dict[tuple[object, ...], _Note] = {}
        for entry in history:
            self.remember(entry)

    @property
    def reusable(self) -> Ints:
        """The rows that a fresh run should train on first."""
        live = [batch.places for batch in self._batches if batch.rows]
        return np.concatenate([np.zeros(0, dtype=np.int64), *live])

    @property
    def spent(self) -> Ints:
        """Rows that no sum will cover again."""
        dead = [batch.places for batch in self._batches if not batch.rows]
        return np.concatenate([np.zeros(0, dtype=np.int64), *dead])

    def decide(self, entry: Entry, request: Request) -> Entry:
        """The entry, with a note of what may be summed. Nothing counts until it is remembered."""
        query, free = request.query, self._free(entry)
        note: _Note = {}
        assert isinstance(query, SumQuery)
        batches = list(self._batches)
        if opening := self._opening(free):
            note["opens"], free = opening, free[:0]
            batches.append(self._open(self._free(entry), opening))
        inside = [
            i for i, b in enumerate(batches) if b.rows and np.isin(b.places, entry.rows).all()
        ]
        note |= {"batches": inside, "next_stop": self._next_stop(entry, batches, inside, len(free))}
        rooms = {i: batch.room for i, batch in enumerate(batches)}
        rows = sum(len(batches[i].places) for i in inside)
        if query.matrix_inputs:
            note |= self._matrix(query, batches, inside, rooms)
        if query.equations:
            charged = self._to_charge(entry.model_sha256, frozenset(inside))
            fit = (
                f"{entry.run_id} {inside} {query.fit}" if isinstance(query, SumDerivatives) else ""
            )
            sent, sketch = (0, None) if request.knows_batches else self._fits.get(fit, (0, None))
            room = min((sum(rooms[i] for i in part) for part in charged), default=math.inf)
            if rows >= ROWS_AN_INPUT * query.width and sent + query.equations <= room:
                note |= {"charged": charged, "numbers": query.equations}
                note |= {} if request.knows_batches else {"fit": fit}
                _charge(rooms, charged, query.equations)
            else:
                note |= {"around": sketch} if sketch else {"batches": []}
        note["room"] = int(sum(rooms[i] for i in inside))
        note |= self._told.get(_question(entry, note), {})
        if "fit" in note and isinstance(query, SumDerivatives):
            note["sketch"] = query.sketch(self._sum(query, note, batches))
        return replace(entry, note=note)

    def remember(self, entry: Entry) -> None:
        note = entry.note
        if "opens" in note:
            self._batches.append(self._open(self._free(entry), note["opens"]))
        rooms = {i: batch.room for i, batch in enumerate(self._batches)}
        for i in note.get("new_matrix", ()):
            batch = self._batches[i]
            rooms[i] -= _matrix_numbers(batch, frozenset(note["inputs"]))
            batch.matrix_inputs |= frozenset(note["inputs"])
        if "charged" in note:
            _charge(rooms, note["charged"], note["numbers"])
            self._asked[entry.model_sha256].append(frozenset(note["batches"]))
        if "room" in note:
            told = {"room": note["room"], "next_stop": note["next_stop"]}
            self._told.setdefault(_question(entry, note), told)
        if "fit" in note:
            sent, _ = self._fits.get(note["fit"], (0, None))
            self._fits[note["fit"]] = (sent + note["numbers"], note["sketch"])
        for i, batch in enumerate(self._batches):
            batch.room = rooms[i]

    def reply(self, entry: Entry, request: Request) -> Summed[Any]:
        query, note, span = request.query, entry.note, len(request.span)
        assert isinstance(query, SumQuery)
        # An entry from before batches has no note, and its reply is not given again.
        rows = sum(len(self._batches[i].rows or ()) for i in note.get("batches", ()))
        value = self._sum(query, note, self._batches) if rows else None
        if not request.knows_batches:
            value, rows = query.stretched(value, span, self._commonest), span
            if "around" in note and isinstance(query, SumDerivatives):
                value = query.extrapolated(value, note["around"])
        return Summed(value, span, rows, note.get("room", 0), note.get("next_stop", 0))

    def _sum(self, query: SumQuery[Any], note: Mapping[str, Any], batches: Sequence[_Batch]) -> Any:
        chosen = {i: batches[i] for i in note["batches"] if batches[i].rows}
        if not query.by_batch:
            if self._joined is None or self._joined[0] != list(chosen):
                self._joined = (
                    list(chosen),
                    Rows.concat([b.rows for b in chosen.values() if b.rows]),
                )
            secret = derive_seed(self._stream.secret, *chosen)
            return query.compute(self._joined[1], SiteFloors(self._minimum, secret))
        sums = []
        for i, batch in chosen.items():
            assert batch.rows is not None
            assert batch.floors is not None
            floors = copy(batch.floors)
            floors.allows_matrix = i in note.get("matrix", ())
            sums.append(query.compute(batch.rows, floors))
        return reduce(operator.add, sums)

    def _free(self, entry: Entry) -> Ints:
        taken = np.concatenate([np.zeros(0, dtype=np.int64), *(b.places for b in self._batches)])
        return np.sort(np.setdiff1d(entry.rows, taken, assume_unique=True))

    def _opening(self, free: Ints) -> _Note | None:
        """What to record of a new batch, if these rows can be one."""
        if len(free) < self.size:
            return None
        rows = self._stream.read(free)
        kept = rows.labels[summable_rows(rows.labels, self._minimum)]
        if len(kept.folded().compact().levels) < self._fewest_classes:
            return None
        columns = self._digests(rows)
        moments = 3 * len(rows.features.numeric) + sum(
            int((c.counts() >= self._minimum).sum()) for c in rows.features.categorical.values()
        )
        return {
            "floor": self._minimum,
            "labels": _digest(rows.labels),
            "columns": sorted(columns.values()),
            "room": max(0, len(kept) * (len(columns) + 1) // CELLS_A_NUMBER - moments),
        }

    def _open(self, places: Ints, opening: _Note) -> _Batch:
        batch, size = _Batch(places, opening["room"]), self._stream.size
        if (size is not None and places.max() >= size) or opening["floor"] < self._minimum:
            return batch
        rows = self._stream.read(places)
        if _digest(rows.labels) == opening["labels"]:
            known = set(opening["columns"])
            changed = [name for name, digest in self._digests(rows).items() if digest not in known]
            batch.rows = rows[summable_rows(rows.labels, opening["floor"])].compact()
            batch.floors = BatchFloors(batch.rows, opening["floor"], changed)
        return batch

    def _digests(self, rows: Rows) -> dict[str, str]:
        features = rows.features
        columns = dict(zip(features.numeric, features.numbers.T, strict=True))
        return {name: _digest(cells) for name, cells in {**columns, **features.categorical}.items()}

    def _next_stop(self, entry: Entry, batches: list[_Batch], inside: list[int], free: int) -> int:
        wanted = max(self.size, math.ceil(_RETRY_GROWTH * free)) - free
        others = [b.places for i, b in enumerate(batches) if b.rows and i not in inside]
        stop = entry.span.stop
        if entry.placed is not None:  # a fresh stream hands out the batches' rows first
            return stop + (len(np.setdiff1d(others[0], entry.placed)) if others else wanted)
        taken = np.concatenate([np.zeros(0, dtype=np.int64), *(b.places for b in batches)])
        ahead = np.setdiff1d(np.arange(stop, stop + len(taken) + wanted), taken, assume_unique=True)
        return int(min([ahead[wanted - 1], *(places.max() for places in others)])) + 1

    def _matrix(
        self,
        query: SumQuery[Any],
        batches: list[_Batch],
        inside: list[int],
        rooms: dict[int, float],
    ) -> _Note:
        """Two replies give each batch's own matrix by subtraction, so each pays for it in full."""
        inputs = query.matrix_inputs
        costs = {i: _matrix_numbers(batches[i], inputs) for i in inside}
        large = [i for i in inside if len(batches[i].places) >= ROWS_AN_INPUT * query.width]
        able = [i for i in large if costs[i] <= _MATRIX_SHARE * max(0, rooms[i])]
        for i in able:
            rooms[i] -= costs[i]
        new = [i for i in able if costs[i]]
        return {"matrix": able} | ({"new_matrix": new, "inputs": sorted(inputs)} if new else {})

    def _to_charge(self, function: str, inside: frozenset[int]) -> list[list[int]]:
        """The batches that a reply tells something new of, alone or less an earlier reply."""
        if not (earlier := [other for other in self._asked[function] if other & inside]):
            return [sorted(inside)]
        closest = min(earlier, key=lambda other: len(other ^ inside))
        return [sorted(part) for part in (inside - closest, closest - inside) if part]


def _question(entry: Entry, note: Mapping[str, Any]) -> tuple[object, ...]:
    """What is the same whichever run asks it. A fresh stream gives each run other rows."""
    run = "" if entry.placed is None else entry.run_id
    return run, entry.stream_id, entry.span, entry.model_sha256, entry.detail, *note["batches"]


def _charge(rooms: dict[int, float], parts: Iterable[Sequence[int]], numbers: int) -> None:
    """Each batch of a part pays by the room that it has."""
    for part in parts:
        whole = sum(rooms[i] for i in part)
        for i in part:
            rooms[i] *= max(0, 1 - numbers / whole) if whole else 0


def _matrix_numbers(batch: _Batch, inputs: frozenset[str]) -> int:
    side, known = len(inputs), len(inputs & batch.matrix_inputs)
    return math.comb(side + 1, 2) - math.comb(known + 1, 2)


def _digest(cells: Floats | Coded) -> str:
    """Of which rows are alike in a column, or of its numbers. Names and spellings play no part."""
    if isinstance(cells, Coded):
        _, firsts, inverse = np.unique(cells.folded().compact().codes, True, True)
        cells = np.where(cells.codes < 0, np.nan, firsts[inverse])
    return hashlib.sha256(np.nan_to_num(cells, nan=np.inf).astype("<f8").tobytes()).hexdigest()[:12]
