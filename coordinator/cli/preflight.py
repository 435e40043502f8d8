"""`collab-pac preflight`: whether each site is there and suits the study. It touches no row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from collab_core.algorithms import tuning
from collab_core.base.errors import CollabError, InputError, UnreachableError, listing
from collab_core.cli.output import show
from collab_core.data.days import Period
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.run.compatibility import other_stated_units, reading_differences
from collab_core.run.listener import Listener
from collab_core.run.state import QUERIES_TO_SUM
from collab_core.stats.estimates import fewest_rows
from coordinator.network.link import Link
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from coordinator.options.settings import Settings
from coordinator.results.caveats import caveat_text
from coordinator.results.course import shown_time
from coordinator.study.preparation import prepare
from coordinator.study.scoping import scopes_to_train, selected


def check_sites(connection: Connection, settings: Settings, listener: Listener) -> int:
    """Prints what it finds, and gives an exit status."""
    with GrpcNetwork(connection, listener) as network:
        outcomes = [attendance.answer for attendance in network.roll_call()]
        sites, unfit = [its for its in outcomes if isinstance(its, Description)], None
        warnings: list[str] = []
        try:
            scopes = scopes_to_train(settings, sites, warnings.append) if sites else {}
            sites = selected(network, "preflight", scopes)
        except InputError as error:
            unfit = error
    for_the_run = {site.name: site for site in sites}
    unsuitable = absent = False
    for client, outcome in zip(network.clients, outcomes, strict=True):
        if isinstance(outcome, UnreachableError):
            absent = True
            show(f"{outcome}: UNREACHABLE within {connection.timeout:g} s")
        elif isinstance(outcome, CollabError):
            unsuitable = True
            show(f"{client}: REFUSED\n  {outcome}")
        else:
            problems = list(_problems(for_the_run[outcome.name], settings))
            problems += filter(None, [connection.codebook_problem(outcome)])
            unsuitable |= bool(problems)
            verdict = "reachable, but UNSUITABLE" if problems else "reachable"
            show("\n  ".join([f"{client}: {verdict}", *_facts(outcome, client.link), *problems]))
    if sites:
        try:
            if unfit:
                raise unfit
            _, task = prepare(settings, sites, "preflight", replace(listener, warn=warnings.append))
            differences = list(reading_differences(sites, task.run.alignment))
            for warning in (warning for warning in warnings if warning not in differences):
                listener.warn(warning)
            if not any(_can_train(site) for site in task.run.sites.values()):
                raise InputError(
                    "No site has rows that may be trained on. Such sites suit only `certify`."
                )
            show(f"\nThe columns and classes agree at the {len(sites)} site(s) that answered.")
            show(_reading_verdict(sites, differences))
            unsuitable |= any(other_stated_units(sites, task.run.alignment))
        except InputError as error:
            unsuitable = True
            show(f"\n{error}")
    show("Not ready." if unsuitable or absent else "Ready. No row was touched.")
    return InputError.exit_status if unsuitable else UnreachableError.exit_status if absent else 0


def _facts(site: Description, link: Link) -> Iterator[str]:
    if identity := link.identity:
        until = identity.certificate.not_valid_after_utc
        yield f"{identity}, certified by {identity.issuer!r} until {until:%Y-%m-%d}"
    else:
        yield "no certificate: the link is plaintext"
    size = "endless" if site.stock is None else f"{site.stock.rows:,}"
    yield f"{size} rows, {len(site.columns)} columns, {site.outcome.summary}"
    if stock := site.stock:
        yield f"left: {stock}"
        if len(stock.cohorts) > 1:
            yield f"{len(stock.cohorts):,} cohorts, the last {shown_time(stock.cohorts[-1].time)}"
        if stock.days:
            yield f"dated from {Period(min(stock.days), max(stock.days))}"
    caps = [(site.limits.release_room, "more rows"), (site.limits.queries_left, "more queries")]
    left = "".join(f", at most {cap:,} {what}" for cap, what in caps if cap is not None)
    yield _reading(site)
    yield from (caveat_text(caveat, rows) for caveat, rows in site.traits.caveats.items())
    if site.on_demand:
        yield "labels on demand" + (": with noise, training needs many" if site.privacy else "")
    noise = ""
    if privacy := site.privacy:
        share = math.floor(100 * privacy.rho_left / privacy.rho)
        spent = ""
        if privacy.spent_rows:
            spent = f"{privacy.spent_rows:,} rows are spent; for the others, "
        noise = f", with noise at dp-epsilon {privacy.dp_epsilon:g} ({spent}{share}% is left)"
    elif site.share is not ShareLevel.ROWS:
        noise = ", with exact sums"
    yield f"shares {site.share}{noise}; tests in steps of {site.block} rows{left}"
    if peering := site.peering:
        others = listing(name for name in peering.keys if name != site.name)
        yield f"masks with {others}; {peering.min_honest} of {len(peering.keys)} assumed honest"


def _reading(site: Description) -> str:
    formats, book = site.traits.formats.values(), site.traits.codebook
    marks = sorted({f"a decimal {found.decimal}" for found in formats if found.decimal})
    orders = sorted({f"{found.dates} dates" for found in formats if found.dates})
    return ", ".join(
        [f"reads by codebook {book[:8]}" if book else "has no codebook", *marks, *orders]
    )


def _reading_verdict(sites: Sequence[Description], differences: Sequence[str]) -> str:
    if differences:
        return "\n  ".join(["The sites do NOT read their columns alike:", *differences])
    if sites[0].traits.codebook:
        return "The sites read their columns alike, by one codebook."
    return (
        "The sites read their columns alike, as far as their kinds show. Only a --codebook can "
        "show that they use the same units and categories."
    )


def _problems(site: Description, settings: Settings) -> Iterator[str]:
    rows = site.capacity - site.spare
    if settings.draft or not (settings.targets or settings.best):  # a sign-off has the reserve too
        rows += site.stock.reserve if site.stock else 0
    alpha = tuning.ATTEMPT_ALPHA_SHARE * settings.delta
    fewest = max((fewest_rows(target, alpha) for target in settings.targets), default=1)
    needed = math.ceil(max(fewest, site.block) / (1 - tuning.CLOSING_SHARE))
    if rows < needed and site.why_written_off:
        yield site.why_written_off
    elif rows < needed and site.privacy and site.privacy.spent_rows:
        yield "Too few rows have privacy left. Its owner can add rows, or raise --dp-epsilon."
    elif rows < needed:
        yield f"Too few rows: even a perfect model needs {needed:,}. Add rows, or ease the targets."
    if site.limits.queries_left is not None and site.limits.queries_left < 2:
        yield "Too few queries are left to test a model. Its owner can raise --max-queries."


def _can_train(site: Description) -> bool:
    limits = site.limits
    if site.share.sums:
        return limits.queries_left is None or limits.queries_left >= QUERIES_TO_SUM
    spent = limits.release_room is not None and limits.reusable + limits.release_room < site.block
    return site.share is ShareLevel.ROWS and not spent
