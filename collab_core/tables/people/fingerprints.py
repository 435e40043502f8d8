"""Keyed fingerprints of rows, which survive a new export. Ledgers store them: never change."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from collab_core.base.spelling import fold
from collab_core.data.rows import NOT_AVAILABLE, Coded, Fingerprints, Floats, Measured

GAP = 0xFFFF_FFFF

CellPrints = NDArray[np.uint32]


def cell_fingerprints(column: Floats | Coded) -> CellPrints:
    """A number has one fingerprint however it was written, in a column of any kind."""
    if isinstance(column, Measured):
        return _text(column) ^ _numbers(column.amounts)
    return _text(column) if isinstance(column, Coded) else _numbers(column)


def row_fingerprints(columns: Sequence[CellPrints], seed: int) -> Fingerprints:
    cells = np.column_stack(columns).astype("<u4")
    key = _key(seed)
    digests = (hashlib.blake2b(row.data, digest_size=8, key=key).digest() for row in cells)
    return np.frombuffer(b"".join(digests), "<u8")


def id_fingerprints(ids: Coded, seed: int) -> Fingerprints:
    """0 where there is no id. A spreadsheet may have dropped an id's leading zeros."""
    key, texts = _key(seed), (fold(level).lstrip("0").encode() for level in ids.levels)
    digests = b"".join(hashlib.blake2b(text, digest_size=8, key=key).digest() for text in texts)
    return np.append(np.frombuffer(digests, "<u8") | np.uint64(1), np.uint64(0))[ids.codes]


def mixed(cells: CellPrints, salt: int) -> Fingerprints:
    """Scrambles each cell, in another way for each salt. No ledger stores these."""
    hashes = cells.astype(np.uint64) + np.uint64((salt + 1) << 32)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(factor)
    return np.asarray(hashes ^ (hashes >> np.uint64(32)))


def _key(seed: int) -> bytes:
    return hashlib.sha256(f"prints {seed}".encode()).digest()


def _numbers(values: Floats) -> CellPrints:
    # Single precision forgives an export that keeps fewer digits. Adding 0 makes -0 plain 0.
    rounded = (values.clip(-1e38, 1e38) + 0.0).astype("<f4")
    return np.where(np.isnan(values), GAP, rounded.view("<u4")).astype("<u4")


def _text(column: Coded) -> CellPrints:
    return np.array([*map(_level, column.levels), GAP], "<u4")[column.codes]


def _level(level: str) -> int:
    if level.upper() == NOT_AVAILABLE:
        return GAP
    try:
        return int(_numbers(np.array([float(level)]))[0])
    except ValueError:
        return int.from_bytes(hashlib.sha256(fold(level).encode()).digest()[:4])
