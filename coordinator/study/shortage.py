"""Saying, before a run touches a row, that earlier runs have left it too few to test on."""

from collections.abc import Callable, Iterable

from collab_core.algorithms import tuning
from collab_core.base.errors import InputError, listing
from collab_core.protocol.description import Description
from collab_core.protocol.scope import Use
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass
from coordinator.options.settings import Settings

DRAFT_INSTEAD = (
    "Add --draft to train on the rows that are touched already, and then sign off with "
    "`collab-pac certify`, which has the reserve."
)
_GOOD_TESTS = 2  # of a model at half its limit. With fewer rows, a run often falls short.


def check_untouched_rows(
    settings: Settings, sites: Iterable[Description], warn: Callable[[str], None]
) -> None:
    """A table that was too small from the start is left to the run, which says what it needs."""
    alpha, targets = tuning.ATTEMPT_ALPHA_SHARE * settings.delta, settings.targets
    perfect = max((fewest_rows(target, alpha) for target in targets), default=0)
    evidence = evidence_to_pass(alpha)
    good = max((float(rows_to_pass(t.limit / 2, t.limit, evidence)) for t in targets), default=0)
    hopeless, doubtful = [], []
    for site in sites:
        if site.stock is None or site.scope.use is not Use.RUN:
            continue
        stock, left = site.stock, site.test_rows or 0
        had, least = stock.rows - stock.reserve, max(site.block, perfect)
        if stock.untouched < had and left < least <= had:
            hopeless.append(site)
        elif stock.untouched < had and left < _GOOD_TESTS * good <= had:
            doubtful.append(site)
    if hopeless:
        causes = filter(None, (site.why_written_off for site in hopeless))
        advice = f"{DRAFT_INSTEAD} Or wait for a new export."
        if any(site.privacy and not site.spare for site in hopeless):
            advice = (
                "The privacy budget of the other rows is used up. `collab-pac certify` still has "
                "the reserve, and a new export brings its own budget."
            )
        raise InputError(
            "\n".join(
                [
                    f"Too few untouched rows are left to certify any model: {_left(hopeless)}. "
                    f"{advice}",
                    *causes,
                ]
            )
        )
    if doubtful:
        warn(f"Few untouched rows are left to test on: {_left(doubtful)}. {DRAFT_INSTEAD}")


def _left(sites: Iterable[Description]) -> str:
    return listing(f"{site.test_rows:,} at {site.name}" for site in sites)
