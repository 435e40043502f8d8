"""`collab-pac plan`: the rows that a study needs, from its parameters alone."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy.optimize import brentq

from collab_core.algorithms import tuning
from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.needs import needs
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.steering import asking
from collab_core.base.errors import InputError
from collab_core.base.options import flag
from collab_core.outcomes.metrics import METRICS, Target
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

_CONSTRUCTIONS = {
    "naive": naive,
    "paper, personalized (Algorithm 1)": algorithm_1,
    "paper, centralized (Algorithm 2)": algorithm_2,
    "boosting": boosting,
}
_MAX_PLAYERS, _MAX_DIMENSION = 10_000, 10**9
_ALL_PASS = 0.9
_FEW_LOOKS_COST = 1.15  # of the rows of a test that may look after every block
_Rates = Mapping[str, float]


def check_players(k: int | None) -> int:
    if k is None or not 1 <= k <= _MAX_PLAYERS:
        given = "missing" if k is None else k
        raise InputError(f"--players is {given}. Give a number from 1 to {_MAX_PLAYERS:,}.")
    return k


def plan_text(
    k: int, settings: Settings, d: int | None, expected: _Rates, prevalence: float | None
) -> str:
    """`expected` has a good model's rates by name, where they are given."""
    if d is not None and not 1 <= d <= _MAX_DIMENSION:
        raise InputError(f"--dimension is {d}. Give a number from 1 to {_MAX_DIMENSION:,}.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(f"--prevalence is {prevalence:g}. Give a share between 0 and 1.")
    limits = {target.metric: target.limit for target in settings.targets}
    for metric in (metric for metric in METRICS if metric.name in expected):
        if not 0 <= (rate := expected[metric.name]) < 0.999 * limits.get(metric, 0):
            raise InputError(
                f"{flag(f'expected_{metric.name}')} is {rate:g}, and only a rate below its "
                f"target can be certified. Raise {flag(metric.option)} above it."
            )
    epsilon, delta, tests = settings.epsilon, settings.delta, k * len(limits)
    named = [f"{flag(metric.option)[2:]} {limit:g}" for metric, limit in limits.items()]
    named = [f"coverage {settings.coverage:g}"] if settings.coverage else named
    sections: list[Iterable[str]] = [[f"{k:,} site(s), {', '.join(named)}, delta {delta:g}"]]
    sections += [_certificate(k, tests, t, delta, expected, prevalence) for t in settings.targets]
    if settings.coverage:
        sections.append(
            ["An error is a number outside its interval. More rows give narrower ones."]
        )
    if settings.tolerance:
        sections.append([f"An error is a prediction that is off by over {settings.tolerance:g}."])
    if settings.horizon:
        sections.append(
            ["Add the share who are last seen before the horizon to each expected rate."]
        )
    if len(settings.targets) > 1:
        sections.append(["The same rows serve every target, so a site needs the most of these."])
    sections.append(_labels_to_train(k, d))
    if epsilon and not (settings.per_class or settings.tolerance or settings.horizon):
        sections += [_proof_budgets(k, epsilon, delta, d), _lower_bounds(k, epsilon, delta, d)]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _certificate(
    k: int, tests: int, target: Target, delta: float, expected: _Rates, prevalence: float | None
) -> Iterator[str]:
    alpha, limit, metric = tuning.ATTEMPT_ALPHA_SHARE * delta, target.limit, target.metric
    name, counted, rows = metric.words, metric.counted_rows, "rows"
    share = perfect_share = 1.0
    if not metric.per_class:
        yield "Test rows to certify a model (adaptive, and practical constants). Training is extra."
    else:
        yield f"Test rows to certify the {name}. Only {counted} count, and training is extra."
        if prevalence is None:
            rows = counted
            yield f"  These figures are {rows}. Give --prevalence for all the rows looked at."
        else:
            share, perfect_share = (metric.counted_share(prevalence, r) for r in (expected, {}))
            needed = math.ceil(fewest_rows(target, alpha))
            yield f"  It takes at least {needed:,} {counted} a site, at {share:.1%} of all."
    fewest = math.ceil(fewest_rows(target, alpha) / perfect_share)
    yield f"  A perfect model: at least {fewest:,} a site, {k * fewest:,} in all."
    if (rate := expected.get(metric.name)) is None:
        yield f"  Give {flag(f'expected_{metric.name}')} for a model that makes mistakes."
        return
    evidence, rates = evidence_to_pass(alpha), np.full((1, len(SCENARIO_WEIGHTS)), rate)
    mean = math.ceil(rows_to_pass(rate, limit, evidence) / share)

    def surplus(longest: float) -> float:
        chance = chance_to_pass(rates, limit, evidence, np.array([longest * share]))[0]
        return float(chance**tests - _ALL_PASS)

    longest = math.ceil(brentq(surplus, 0, 100 * mean))
    table = math.ceil(
        (longest + min(tuning.CLOSING_ROWS, longest / 4)) / (1 - tuning.TRAINING_SHARE)
    )
    yield f"  A model with {name} {rate:g}: about {mean:,} a site, {k * mean:,} in all."
    yield f"  For all to pass {_ALL_PASS:.0%} of the time, each site needs up to {longest:,},"
    yield f"  which a table of {table:,} {rows} keeps for its tests."
    labels = math.ceil(_FEW_LOOKS_COST * mean)
    yield f"  Labels on demand, in few looks: about {labels:,} a site, {k * labels:,} in all."


def _labels_to_train(k: int, d: int | None) -> Iterator[str]:
    first = max(asking.FIRST_LABELS, asking.FIRST_LABELS_A_COLUMN * (d or 0), BLOCK * k)
    growth = 1 + (asking.ASKING_STEP - 1) * (1 + asking.RANDOM_SHARE)
    fewest, most = (round(first * growth**rounds, -1) for rounds in (1, 4))
    yield f"With labels on demand, training asks for {first:,} at first, and typically for"
    yield f"{fewest:,.0f} to {most:,.0f} in all, in 2 to 5 rounds. The tests take about 4 more."
    yield "That is without noise. With it, training asks for thousands in its first round."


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
