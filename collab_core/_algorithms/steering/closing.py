"""The end of a run that fell short: honest bounds for the other sites, and advice."""

import math
from collections.abc import Mapping

import numpy as np

from collab_core._algorithms.contract import Advice, Task
from collab_core._algorithms.steering.allowances import CLOSING_ROWS, TRAINING_SHARE, Allowances
from collab_core._models.model import Model
from collab_core._queries import Steps
from collab_core._stats.forecast import (
    SCENARIO_WEIGHTS,
    Belief,
    chance_to_pass,
    evidence_to_pass,
    rows_to_pass,
)
from collab_core._stats.trials import FixedPlan, SequentialPlan

_EASY_TESTS = 6  # a site that may yet pass gets as many rows as this many easy tests would take
_LIKELY = 0.9


def close(
    task: Task, allowances: Allowances, models: Mapping[str, Model], beliefs: Mapping[str, Belief]
) -> Steps[Advice]:
    """Spend the rest of delta on a bound for each site that is not certified."""
    study, certifier, epsilon = task.study, task.certifier, task.certifier.epsilon
    open_sites = [site for site in study.sites if not certifier.is_certified(site, models[site])]
    evidence = evidence_to_pass(certifier.alpha_left / len(open_sites))
    longest = _EASY_TESTS * float(rows_to_pass(epsilon / 2, epsilon, evidence))
    plans: dict[str, SequentialPlan | FixedPlan] = {}
    for site in open_sites:
        available = min(allowances.to_close(site), study.budget_left / len(open_sites))
        rows = study.whole_blocks(site, min(available, max(longest, CLOSING_ROWS)))
        limit = np.array([rows], dtype=float)
        chance = chance_to_pass(beliefs[site].scenarios[None], epsilon, evidence, limit)[0]
        if rows > CLOSING_ROWS and chance > 0.3:
            plans[site] = SequentialPlan(models[site], beliefs[site], rows, rows, CLOSING_ROWS)
        else:
            plans[site] = FixedPlan(models[site], min(rows, CLOSING_ROWS))
    yield from certifier.bound_each(plans, certifier.alpha_left)

    informed = {
        site: beliefs[site].after(finding.tally)
        for site, model in models.items()
        if (finding := certifier.finding(site, model))
    }
    failed = {s: b for s, b in informed.items() if not certifier.is_certified(s, models[s])}
    # A new run starts with the whole of delta.
    evidence = evidence_to_pass(sum(spend.alpha for spend in certifier.spends) / 2)
    return Advice(
        rows_needed=_rows_needed(task, failed, evidence),
        epsilon=_likely_epsilon(task, allowances, informed, evidence),
    )


def _rows_needed(task: Task, beliefs: Mapping[str, Belief], evidence: float) -> dict[str, int]:
    """Table sizes for sites that fail for want of rows, and not for a poor model."""
    epsilon, needed = task.certifier.epsilon, {}
    for site, belief in beliefs.items():
        rows = task.study.sites[site].rows
        hopeless_size = rows is not None and rows < rows_to_pass(0.0, epsilon, evidence)
        might_be_good = (belief.scenarios < epsilon) @ SCENARIO_WEIGHTS > 0.02
        if rows is None or not ((hopeless_size and might_be_good) or belief.mean < 0.9 * epsilon):
            continue
        error = belief.mean if belief.mean < 0.9 * epsilon else epsilon / 2
        # Twice the mean length of a test, so that most runs would pass.
        size = 2 * float(rows_to_pass(error, epsilon, evidence)) / (1 - TRAINING_SHARE)
        if size > rows:
            needed[site] = int(_round_up(size))
    return needed


def _likely_epsilon(
    task: Task, allowances: Allowances, beliefs: Mapping[str, Belief], evidence: float
) -> float | None:
    """The least epsilon at which models like these would probably pass at every site."""
    budget_each = (task.study.budget or math.inf) / len(beliefs)
    limits = np.array([min(0.4 * allowances.sizes[s], 0.7 * budget_each, 4_000) for s in beliefs])
    errors = np.array([belief.scenarios for belief in beliefs.values()])
    epsilon = task.certifier.epsilon
    while (epsilon := _round_up(epsilon * 1.02)) < 1:
        if chance_to_pass(errors, epsilon, evidence, limits).prod() >= _LIKELY:
            return epsilon
    return None


def _round_up(value: float) -> float:
    """To two significant digits."""
    digits = 1 - math.floor(math.log10(value))
    return round(math.ceil(value * 10.0**digits) / 10.0**digits, digits)
