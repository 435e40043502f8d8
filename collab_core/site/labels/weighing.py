"""A site's part in a weighted test: it tosses a coin for each row, and counts what came of them."""

from dataclasses import replace

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Ints
from collab_core.data.seeds import generator
from collab_core.outcomes.metrics import Fate
from collab_core.protocol.labels import MOST_CANDIDATES
from collab_core.protocol.usage import Action
from collab_core.protocol.weighing import MOST_PARTS, Weigh
from collab_core.site.labels.book import LabelBook
from collab_core.site.ledger import Entry
from collab_core.site.streams import Stream


def check_size(query: Weigh, span: range, block: int) -> None:
    if query.part % block or len(span) > min(MOST_PARTS * query.part, MOST_CANDIDATES):
        raise InputError(
            f"A weighted test looks at up to {MOST_CANDIDATES:,} rows at a time, in up to "
            f"{MOST_PARTS} parts that are multiples of {block}. Ask about those."
        )


def tossed(
    entry: Entry, query: Weigh, upcoming: Ints, stream: Stream, block: int, case: LetterCase
) -> Entry:
    """The entry that touches the rows that are looked at, and keeps their coins.

    It stops at the first block that could go past the most labels. That rests on earlier blocks
    alone, so the rows that it leaves are still a fair sample.
    """
    rows = upcoming[: min(len(entry.span), len(upcoming) // block * block)]
    coins = generator(stream.secret, "coins", *rows[:1].tolist()).random(len(rows))
    is_picked = coins < query.chances[_strata(query, rows, stream, case)]
    picked_before = np.append(0, is_picked.cumsum())[:-1:block]
    looked_at = block * int(np.sum(picked_before + block <= query.most_labels))
    note = {"picked": np.flatnonzero(is_picked[:looked_at]).tolist(), "queries": 1}
    return replace(entry, action=Action.WEIGH, placed=rows[:looked_at], note=note)


def counted(
    entry: Entry, query: Weigh, stream: Stream, book: LabelBook, case: LetterCase
) -> tuple[int, ...]:
    """By part, stratum and Fate, once every picked row is answered."""
    rows, places = np.asarray(entry.rows), np.array(entry.note["picked"], dtype=np.int64)
    fates = np.full(len(rows), Fate.NOT_PICKED)
    fates[places] = Fate.IMPOSSIBLE
    if len(places := places[~book.is_impossible(rows[places])]):
        fates[places] = Fate.RIGHT + query.model.failures(case.rows(stream.read(rows[places])))
    counts = np.zeros((-(-len(rows) // query.part), len(query.chances), len(Fate)), dtype=np.int64)
    parts = np.arange(len(rows)) // query.part
    np.add.at(counts, (parts, _strata(query, rows, stream, case), fates), 1)
    return tuple(counts.ravel().tolist())


def _strata(query: Weigh, rows: Ints, stream: Stream, case: LetterCase) -> Ints:
    if not len(rows):
        return np.zeros(0, dtype=np.int64)
    return query.strata(query.model.scores(case.features(stream.read(rows).features)))
