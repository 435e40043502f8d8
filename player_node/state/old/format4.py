"""Ledgers of formats 1 to 4, which had no cohorts and no reserve."""

import sqlite3
from dataclasses import replace

import numpy as np

from collab_core.data.rows import Bools
from collab_core.data.seeds import generator
from player_node.state.known_rows import Export, KnownRows, rising_keys


def stored_rows(database: sqlite3.Connection) -> KnownRows:
    """For formats 2 to 4. They are one cohort, in the order of the stream, and have no keys yet."""
    *blobs, places = database.execute("SELECT prints, ids, places FROM known").fetchone()
    fingerprints, ids = (np.frombuffer(blob, "<u8") for blob in blobs)
    (time,) = database.execute("SELECT min(time) FROM requests").fetchone()
    first, exports = np.zeros(len(ids), np.int32), (Export(time, len(ids)),)
    prints = fingerprints, np.zeros_like(ids), ids
    return KnownRows(
        np.zeros(len(ids)), *prints, np.frombuffer(places, "<i8"), first, first, exports
    )


def with_keys(known: KnownRows, touched: Bools, seed: int, reserve: float) -> KnownRows:
    """The touched rows get the lowest keys, so the reserve comes from the untouched ones."""
    rng, current = generator(seed, "migration"), np.flatnonzero(known.is_current)
    # Untouched rows in between the touched ones all came with later exports. They would tilt a
    # test toward those, so they stay among the touched ones, where they only train.
    is_next = current > np.flatnonzero(touched & known.is_current).max(initial=-1)
    ranks = rng.random(len(current)) - ~is_next
    ranks[is_next] = np.sort(ranks[is_next])
    keys = rng.random(len(known)) * ~touched
    keys[current[np.argsort(ranks)]] = rising_keys(len(current), reserve, rng)
    return replace(known, keys=keys)
