"""A run's place in its study, in words: which rows it is about, what came before, what is left."""

import math
from collections.abc import Iterator
from datetime import datetime

from collab_core.base.errors import listing
from collab_core.data.days import Period
from collab_core.protocol.usage import RunUsage
from coordinator.options.settings import CERTIFY
from coordinator.results.result import RunResult, Status


def about_rows(result: RunResult) -> Iterator[str]:
    """What narrows the verdict. There is nothing, if it is about whole tables."""
    origin, claim = result.origin, "The estimates are" if result.settings.draft else "The claim is"
    if origin.test_days:
        trained = f"It was trained on {origin.train_days}. " if origin.train_days else ""
        periods: dict[Period, list[str]] = {}
        for site in result.sites:
            if site.test_days:
                periods.setdefault(site.test_days, []).append(site.name)
        has_own_cuts = len({site.supply.scope.test_from for site in result.sites}) > 1
        own = listing(f"{days} at {listing(names)}" for days, names in periods.items())
        yield (
            f"{trained}{claim} about the test period, {origin.test_days}"
            f"{f' ({own})' if has_own_cuts else ''}. `collab-pac monitor` watches what comes after."
        )
    arrived = [
        f"{site.supply.claimed:,} at {site.name}, since {shown_time(site.arrived_since)}"
        for site in result.sites
        if site.arrived_since
    ]
    if arrived:
        yield f"{claim} about the newer rows, which arrived in later exports: {'; '.join(arrived)}."
    if replaced := result.replaces:
        run = f", of run {replaced['run_id']}" if replaced["run_id"] else ""
        yield f"It replaces the model {replaced['model_sha256']}{run}."


def next_steps(result: RunResult) -> Iterator[str]:
    short = [site for site in result.sites if site.status is Status.TOO_FEW_ROWS]
    if result.settings.algorithm == CERTIFY:
        if not result.settings.since and any(site.arrived_since for site in short):
            yield "Wait for more rows, or add older ones with --since DATE or --since all."
    elif any(site.supply.earlier_tests for site in short):
        yield "Earlier runs have used some. Try --draft, and sign off with `collab-pac certify`."


def what_is_left(result: RunResult) -> Iterator[str]:
    """A simulation keeps no ledger, so it uses nothing up."""
    for site in result.sites:
        if site.usage and site.usage.stock and not result.simulated:
            yield f"Left at {site.name}: {left_text(site.usage)}."


def left_text(usage: RunUsage) -> str:
    if usage.privacy is None:
        return str(usage.stock)
    share = math.floor(100 * usage.privacy.share_left)
    return f"{usage.stock}; each row that is not spent has at least {share}% of its privacy budget"


def shown_time(text: str) -> str:
    return f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M} UTC"
