"""The explicit sample sizes behind the paper's O(.) notation."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.stats import binom

_SIZES_TRIED = 20_000


@dataclass(frozen=True)
class Capacity:
    """The size of a hypothesis class. `log_size` is ln |F|, if it is finite."""

    vc_dimension: int
    log_size: float = math.inf

    def rows_to_learn(self, epsilon: float, delta: float) -> int:
        """m(epsilon, delta): every consistent hypothesis then has error at most epsilon.

        The lesser of the union bound for a finite class, and the bound of Shawe-Taylor, Anthony
        and Biggs, "Bounding sample size with the Vapnik-Chervonenkis dimension" (1993).
        """
        d = max(2, self.vc_dimension)  # their bound is for d >= 2
        by_dimension = (2 * d * math.log(6 / epsilon) + math.log(2 / delta)) / (1 - epsilon**0.5)
        return math.ceil(min(by_dimension, self.log_size + math.log(1 / delta)) / epsilon)


def most_mistakes_to_pass(epsilon: float, rows: int) -> int:
    """TEST's cut, at three quarters of epsilon."""
    return math.floor(0.75 * epsilon * rows)


@lru_cache(maxsize=256)
def rows_for_test(epsilon: float, delta: float, block: int) -> int:
    """Whole blocks with which TEST misjudges one player with probability at most delta.

    Binomial tails are not monotone in the size, so each size is checked exactly.
    """
    chernoff = 32 / epsilon * math.log(1 / delta)
    step = block * math.ceil(chernoff / block / _SIZES_TRIED)
    sizes = np.arange(step, chernoff + 2 * step, step, dtype=np.int64)
    cuts = [most_mistakes_to_pass(epsilon, size) for size in sizes.tolist()]
    fails_good, passes_bad = binom.sf(cuts, sizes, epsilon / 2), binom.cdf(cuts, sizes, epsilon)
    return int(sizes[np.maximum(fails_good, passes_bad) <= delta][0])


def lower_bound(k: int, epsilon: float, delta: float) -> float:
    """Theorem 4.1: what any algorithm needs on some instance of VC dimension k."""
    return 3 * k * math.log(9 * k / (10 * delta)) / (20 * epsilon)


def uniform_convergence_bound(k: int, d: int, epsilon: float, delta: float) -> float:
    """Theorem 4.5: what it takes, for some class, to make every consistent hypothesis good."""
    return d * k * (1 - delta) / (4 * epsilon)
