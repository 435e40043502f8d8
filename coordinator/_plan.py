"""`collab-pac plan`: the rows that a study needs, from its parameters alone."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq

from collab_core._algorithms.paper.boosting import boosting
from collab_core._algorithms.paper.centralized import algorithm_2
from collab_core._algorithms.paper.naive import naive
from collab_core._algorithms.paper.needs import needs
from collab_core._algorithms.paper.personalized import algorithm_1
from collab_core._algorithms.steering.allowances import CLOSING_ROWS, TRAINING_SHARE
from collab_core._algorithms.steering.planner import ALPHA_SHARE
from collab_core._errors import InputError
from collab_core._player import BLOCK
from collab_core._stats.forecast import (
    SCENARIO_WEIGHTS,
    chance_to_pass,
    evidence_to_pass,
    rows_to_pass,
)
from collab_core._stats.sample_sizes import Capacity, lower_bound, uniform_convergence_bound

_CONSTRUCTIONS = {
    "naive": naive,
    "paper, personalized (Algorithm 1)": algorithm_1,
    "paper, centralized (Algorithm 2)": algorithm_2,
    "boosting": boosting,
}
_MAX_PLAYERS, _MAX_DIMENSION = 10_000, 10**9
_ALL_PASS = 0.9


def plan(k: int, epsilon: float, delta: float, d: int | None, error: float | None) -> str:
    if not 1 <= k <= _MAX_PLAYERS:
        raise InputError(f"--players is {k}. Give a number from 1 to {_MAX_PLAYERS:,}.")
    if d is not None and not 1 <= d <= _MAX_DIMENSION:
        raise InputError(f"--dimension is {d}. Give a number from 1 to {_MAX_DIMENSION:,}.")
    if error is not None and not 0 <= error < 0.999 * epsilon:
        raise InputError(
            f"--expected-error is {error:g}, and only an error below epsilon can be certified. "
            "Raise --epsilon above it."
        )
    sections = [
        [f"{k:,} site(s), epsilon {epsilon:g}, delta {delta:g}"],
        _certificate(k, epsilon, delta, error),
        _proof_budgets(k, epsilon, delta, d),
        _lower_bounds(k, epsilon, delta, d),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _certificate(k: int, epsilon: float, delta: float, error: float | None) -> Iterator[str]:
    alpha = ALPHA_SHARE * delta
    fewest = math.ceil(math.log(alpha) / math.log1p(-epsilon))
    yield "Test rows to certify a model (adaptive, and practical constants). Training is extra."
    yield f"  A perfect model: at least {fewest:,} a site, {k * fewest:,} in all."
    if error is None:
        yield "  Give --expected-error for a model that makes mistakes."
        return
    evidence, errors = evidence_to_pass(alpha), np.full((1, len(SCENARIO_WEIGHTS)), error)
    mean = math.ceil(rows_to_pass(error, epsilon, evidence))

    def surplus(rows: float) -> float:
        return float(
            chance_to_pass(errors, epsilon, evidence, np.array([rows]))[0] ** k - _ALL_PASS
        )

    room = math.ceil(brentq(surplus, 0, 100 * mean))
    table = math.ceil((room + min(CLOSING_ROWS, room / 4)) / (1 - TRAINING_SHARE))
    yield f"  A model with error {error:g}: about {mean:,} a site, {k * mean:,} in all."
    yield f"  For all to pass {_ALL_PASS:.0%} of the time, each site needs room for {room:,},"
    yield f"  which a table of {table:,} rows keeps in reserve."


def _proof_budgets(k: int, epsilon: float, delta: float, d: int | None) -> Iterator[str]:
    if d is None:
        yield "Give --dimension for the samples that proof constants need."
        return
    size = Capacity(d)
    alone = size.rows_to_learn(epsilon, delta)
    yield f"Samples with proof constants, at VC dimension {d:,}. One site alone needs {alone:,}."
    rows = [("", "if all pass", "at most")]
    for name, construction in _CONSTRUCTIONS.items():
        need = needs(construction, k, epsilon, delta, size, BLOCK)
        rows.append((name, f"{need.luckiest:,}", f"{need.most:,}"))
    width = max(len(cell) for row in rows for cell in row[1:])
    for name, luckiest, most in rows:
        yield f"  {name:33}  {luckiest:>{width}}  {most:>{width}}"


def _lower_bounds(k: int, epsilon: float, delta: float, d: int | None) -> Iterator[str]:
    if max(epsilon, delta) >= 0.1:
        yield "The lower bounds (Theorems 4.1 and 4.5) are stated for epsilon and delta below 0.1."
        return
    yield "Lower bounds, on the hardest instances"
    hardest = math.floor(lower_bound(k, epsilon, delta))
    yield f"  Any algorithm, at VC dimension {k:,} (Theorem 4.1): {hardest:,}"
    if d is not None:
        uniform = math.floor(uniform_convergence_bound(k, d, epsilon, delta))
        yield f"  Uniform convergence, at VC dimension {d:,} (Theorem 4.5): {uniform:,}"
