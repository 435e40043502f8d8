"""What a result means, in words, where the label is a number or the time to an event."""

from collections.abc import Iterator

from collab_core.outcomes.events import Events
from collab_core.outcomes.metrics import ERROR
from collab_core.outcomes.numbers import Intervals, Numbers
from collab_core.stats.agreement import Agreement
from coordinator.results.numerals import amount
from coordinator.results.result import RunResult

# Censored people who take up over the first share of a limit are named as a cause, and a horizon is
# suggested by which they take up under the second.
_TO_BLAME, _BEARABLE = 0.25, 0.1


def meaning(result: RunResult) -> Iterator[str]:
    """What counts as an error."""
    outcome = result.predictor and result.predictor.outcome
    if isinstance(outcome, Intervals):
        limit = result.limits.get(ERROR)
        covers = f", so they cover at least {100 * (1 - limit):.10g}%" if limit else ""
        covers = covers if result.certified else ""
        yield f"An error is a {result.label!r} outside the model's interval{covers}."
    elif isinstance(outcome, Numbers):
        off = f"off by more than {outcome.tolerance:g}"
        yield f"An error is a prediction of {result.label!r} that is {off}."
    elif isinstance(outcome, Events):
        yield (
            f"That is about whether {result.label!r} is {outcome.names[-1]!r} by time "
            f"{outcome.horizon:g}. Anyone who was last seen before then counts against the model. "
            "Competing risks are not modelled."
        )


def estimated(result: RunResult) -> Iterator[str]:
    if (profile := result.profile) is None:
        return
    found, start = profile.figures, f"Estimates, not guarantees, on {profile.rows:,} test rows:"
    if isinstance(profile, Agreement):
        width = f", and intervals of mean width {amount(profile.width)}" if profile.width else ""
        is_cut = profile.noise or profile.counts[[0, -1]].any()
        cut = f" An error over {amount(profile.cuts[-1])} counts as that." if is_cut else ""
        yield f"{start} mean absolute error {amount(found['mae'])}{width}.{cut}"
        return
    ranks = "" if found["c_index"] is None else f" C-index {found['c_index']:.3f},"
    yield (
        f"{start}{ranks} Brier score {found['brier']:.3f}, mean risk "
        f"{found['mean_predicted']:.3f} against {found['observed_rate']:.3f} by Kaplan-Meier. "
        "They assume that who is censored says nothing of their risk. That C-index compares people "
        "across sites too."
    )


def censoring(result: RunResult) -> Iterator[str]:
    """Where it is why a target was missed."""
    limit = min(filter(None, result.limits.values()), default=None)
    if not (limit and result.settings.horizon) or result.certified or result.failure:
        return
    if not (shares := result.censored_by):
        yield "If many people were last seen before the horizon, that alone can miss a target."
    elif (share := shares[max(shares)]) > _TO_BLAME * limit:
        time = max((t for t, its in shares.items() if its <= _BEARABLE * limit), default=None)
        remedy = "No earlier horizon avoids that: ease the target, or follow more people up."
        if time:
            remedy = f"With --horizon {time:.3g}, only about {shares[time]:.1%} would be."
        yield (
            f"Censoring is {'the' if share >= limit else 'a'} cause: about {share:.0%} of people "
            f"were last seen before the horizon, and each counts against the model. {remedy}"
        )
