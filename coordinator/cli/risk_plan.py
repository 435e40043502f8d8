"""`collab-pac plan` for a risk model: whether some sites have the rows to make one."""

import math
from collections.abc import Iterator

from collab_core.algorithms.policies.best import rows_to_test
from collab_core.base.errors import InputError
from collab_core.protocol.policy import DP_DELTA, DP_EPSILON, Protection, ShareLevel
from collab_core.protocol.sums import FEWEST_PEERS
from collab_core.site.release.noise import rho_within
from collab_core.stats.risk_model_size import rows_needed, worth_under_noise
from coordinator.options.planning import RiskModelOptions

_RESERVE = 0.2  # a node's, by default
_CASES_TO_VALIDATE = 100  # the usual least for an AUC and a calibration curve


def risk_plan(
    asked: RiskModelOptions, sizes: list[int], rate: float | None, spend: float
) -> Iterator[str]:
    if rate is None or asked.inputs is None or not 1e-9 < rate < 1 - 1e-9:
        raise InputError(
            "A plan for a risk model needs --inputs, and --prevalence: the share of rows that are "
            "cases, between 0 and 1."
        )
    Protection(dp_epsilon=asked.dp_epsilon).check_protection(ShareLevel.SUMMARIES)
    needs, rarer = rows_needed(rate, asked.inputs, asked.expected_auc), min(rate, 1 - rate)
    needed, dp_epsilon = max(needs.values()), asked.dp_epsilon or DP_EPSILON
    yield f"A risk model: {asked.inputs:,} inputs, {len(sizes):,} site(s), prevalence {rate:.3g}"
    yield "\nTraining rows that it needs, by the criteria of Riley and others (2020)"
    yield from (f"  {rows:>11,}  for {name}" for name, rows in needs.items())
    if asked.expected_auc is None:
        yield "  That assumes that it explains 15% of what could be. Or give --expected-auc."

    tests = [round(rows_to_test((1 - _RESERVE) * size)) for size in sizes]
    reserve, test = round(_RESERVE * sum(sizes)), sum(tests)
    train = sum(sizes) - reserve - test
    yield f"\nWhat `run --best` makes of the sites' {sum(sizes):,} rows"
    yield f"  {reserve:>11,}  stay in the nodes' reserves, for `certify`"
    yield f"  {test:>11,}  test, with about {rarer * test:,.0f} of the rarer class"
    yield f"  {train:>11,}  train"
    yield f"\nAbout what those are worth at dp-epsilon {dp_epsilon:g} and --spend {spend:g}"
    variance, count = 1 / (2 * spend * rho_within(dp_epsilon, DP_DELTA)), len(sizes)
    doses = {"with --peers": count / (count // 2 + 1)} if count >= FEWEST_PEERS else {}
    worth = {
        how: math.floor(worth_under_noise(train, rate, asked.inputs, dose * variance))
        for how, dose in (doses | {"without peers": count}).items()
    }
    yield from (f"  {rows:>11,}  {how}" for how, rows in worth.items())
    yield f"\n{_verdict(needed, train, worth)}"
    if rarer * test < _CASES_TO_VALIDATE:
        yield (
            f"The test will have under {_CASES_TO_VALIDATE} of the rarer class, so its AUC and "
            "calibration will be rough."
        )


def _verdict(needed: int, train: int, worth: dict[str, int]) -> str:
    if enough := [how for how, rows in worth.items() if rows >= needed]:
        how = "" if len(enough) == len(worth) else f", but only {enough[0]}"
        return (
            f"Worth starting{how}: it needs {needed:,} training rows, and has the worth of "
            f"{worth[enough[-1]]:,}."
        )
    if train >= needed:
        return (
            f"Not worth starting under this noise: it needs {needed:,} training rows, and has the "
            f"worth of {max(worth.values()):,}. Without noise it has enough. Raise --spend or "
            "--dp-epsilon, use fewer inputs, or add sites."
        )
    return (
        f"Not worth starting: it needs {needed:,} training rows, and has {train:,} even without "
        "noise. Use fewer inputs, or add sites."
    )
