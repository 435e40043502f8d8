"""Independent, repeatable randomness from one seed."""

import hashlib

import numpy as np

from collab_core._data import Ints


def derive_seed(seed: int, *purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:16])


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def shuffled_order(seed: int, size: int) -> Ints:
    # A ledger's positions must outlive upgrades. NumPy keeps PCG64's raw output stable, and makes
    # no such promise for Generator.permutation.
    return np.argsort(np.random.PCG64(seed).random_raw(size), kind="stable")
