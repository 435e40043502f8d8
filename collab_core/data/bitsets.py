"""Sets of rows as the bits of an integer: small and quick whether they are ranges or scattered."""

import numpy as np

from collab_core.data.rows import Bools, Ints


def bitset_of(rows: range | Ints) -> int:
    if isinstance(rows, range):
        return ((1 << len(rows)) - 1) << rows.start
    mask = np.zeros(rows.max(initial=0) + 1, dtype=bool)
    mask[rows] = True
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(bitset: int, size: int) -> Bools:
    """Which of the first `size` rows are in the set."""
    data = (bitset & bitset_of(range(size))).to_bytes((size + 7) // 8, "little")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=size, bitorder="little").view(bool)
