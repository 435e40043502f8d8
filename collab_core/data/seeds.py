"""Independent, repeatable randomness from one seed."""

import hashlib

import numpy as np

from collab_core.data.rows import Fingerprints, Ints


def derive_seed(seed: int, *purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:16])


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def sort_keys(seed: int, size: int) -> Fingerprints:
    # A ledger's positions must outlive upgrades. NumPy keeps PCG64's raw output stable, and makes
    # no such promise for Generator.permutation.
    return np.random.PCG64(seed).random_raw(size)


def shuffled_order(seed: int, size: int) -> Ints:
    return np.argsort(sort_keys(seed, size), kind="stable")
