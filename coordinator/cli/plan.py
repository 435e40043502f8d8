"""`collab-pac plan`: the rows that a study needs, from its parameters alone."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.optimize import brentq

from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.needs import needs
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.steering.allowances import CLOSING_ROWS, TRAINING_SHARE
from collab_core.algorithms.steering.planner import ALPHA_SHARE
from collab_core.base.errors import InputError
from collab_core.protocol.metrics import Rate, Target
from collab_core.protocol.policy import BLOCK
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import (
    SCENARIO_WEIGHTS,
    chance_to_pass,
    evidence_to_pass,
    rows_to_pass,
)
from collab_core.stats.sample_sizes import Capacity, lower_bound, uniform_convergence_bound
from coordinator.options.settings import Settings
from coordinator.results.wording import NAMES

_OPTIONS = {
    Rate.ERROR: "--epsilon",
    Rate.MISS: "--max-miss-rate",
    Rate.FALSE_ALARM: "--max-false-alarm-rate",
}
_CONSTRUCTIONS = {
    "naive": naive,
    "paper, personalized (Algorithm 1)": algorithm_1,
    "paper, centralized (Algorithm 2)": algorithm_2,
    "boosting": boosting,
}
_MAX_PLAYERS, _MAX_DIMENSION = 10_000, 10**9
_ALL_PASS = 0.9


def plan(
    k: int,
    settings: Settings,
    d: int | None,
    expected: Sequence[float | None],
    prevalence: float | None,
) -> str:
    """`expected` has a good model's rate of each kind, where one is given."""
    if not 1 <= k <= _MAX_PLAYERS:
        raise InputError(f"--players is {k}. Give a number from 1 to {_MAX_PLAYERS:,}.")
    if d is not None and not 1 <= d <= _MAX_DIMENSION:
        raise InputError(f"--dimension is {d}. Give a number from 1 to {_MAX_DIMENSION:,}.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(f"--prevalence is {prevalence:g}. Give a share between 0 and 1.")
    rates, limits = (
        dict(zip(Rate, expected, strict=True)),
        {t.kind: t.limit for t in settings.targets},
    )
    for kind, rate in rates.items():
        if rate is not None and not 0 <= rate < 0.999 * limits.get(kind, 0):
            raise InputError(
                f"--expected-{kind.replace('_', '-')} is {rate:g}, and only a rate below its "
                f"target can be certified. Raise {_OPTIONS[kind]} above it."
            )
    epsilon, delta = settings.epsilon, settings.delta
    named = [f"{_OPTIONS[t.kind][2:]} {t.limit:g}" for t in settings.targets]
    sections: list[Iterable[str]] = [[f"{k:,} site(s), {', '.join(named)}, delta {delta:g}"]]
    for target in settings.targets:
        tests = k * len(settings.targets)
        sections.append(_certificate(k, tests, target, delta, rates[target.kind], prevalence))
    if len(settings.targets) > 1:
        sections.append(["The same rows serve every target, so a site needs the most of these."])
    if epsilon and not settings.per_class:
        sections += [_proof_budgets(k, epsilon, delta, d), _lower_bounds(k, epsilon, delta, d)]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _certificate(
    k: int, tests: int, target: Target, delta: float, rate: float | None, prevalence: float | None
) -> Iterator[str]:
    alpha, limit, name = ALPHA_SHARE * delta, target.limit, NAMES[target.kind]
    share, rows = 1.0, "rows"
    if target.kind is Rate.ERROR:
        yield "Test rows to certify a model (adaptive, and practical constants). Training is extra."
    else:
        counted = "positive" if target.kind is Rate.MISS else "negative"
        needed = math.ceil(fewest_rows(target, alpha))
        yield f"Test rows to certify the {name}. Only {counted} rows count, and training is extra."
        if prevalence is None:
            rows = f"{counted} rows"
            yield f"  These figures are {rows}. Give --prevalence for all the rows looked at."
        else:
            share = prevalence if target.kind is Rate.MISS else 1 - prevalence
            yield f"  It takes at least {needed:,} {counted} rows a site, at {share:.1%} of all."
    fewest = math.ceil(fewest_rows(target, alpha) / share)
    yield f"  A perfect model: at least {fewest:,} a site, {k * fewest:,} in all."
    if rate is None:
        yield f"  Give --expected-{target.kind.replace('_', '-')} for a model that makes mistakes."
        return
    evidence, rates = evidence_to_pass(alpha), np.full((1, len(SCENARIO_WEIGHTS)), rate)
    mean = math.ceil(rows_to_pass(rate, limit, evidence) / share)

    def surplus(room: float) -> float:
        chance = chance_to_pass(rates, limit, evidence, np.array([room * share]))[0]
        return float(chance**tests - _ALL_PASS)

    room = math.ceil(brentq(surplus, 0, 100 * mean))
    table = math.ceil((room + min(CLOSING_ROWS, room / 4)) / (1 - TRAINING_SHARE))
    yield f"  A model with {name} {rate:g}: about {mean:,} a site, {k * mean:,} in all."
    yield f"  For all to pass {_ALL_PASS:.0%} of the time, each site needs room for {room:,},"
    yield f"  which a table of {table:,} {rows} keeps in reserve."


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
